"""The second moments of layers' inputs, with which a rounding can compensate for its errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import Array, Node, Op, Value
from jaxcross.converters.ir.ops.layers import windows
from jaxcross.converters.quantising.layers import Layer

_ROWS_AN_UPDATE = 64
_PATCHES_A_BATCH = 2048
# Inputs are taken to be unrelated beyond this many, which bounds the memory and the time.
_WIDEST_MOMENTS = 2304


@dataclass
class Moments:
    """The sums of a layer's rows of inputs, and of their products, in chunks of columns."""

    count: int = 0
    total: Any = 0.0
    products: dict[tuple[int, int], Array] = field(default_factory=dict)
    waiting: list[Array] = field(default_factory=list)

    def add(self, rows: Array) -> None:
        """Adds rows. Small batches are buffered, as each update passes over all the products."""
        self.waiting.append(rows.copy())
        if sum(map(len, self.waiting)) >= _ROWS_AN_UPDATE:
            self.flush()

    def flush(self) -> None:
        """Adds the buffered rows to the sums."""
        if not self.waiting:
            return
        rows, self.waiting = np.concatenate(self.waiting), []
        self.count, self.total = self.count + len(rows), self.total + rows.sum(0, np.float64)
        chunks = math.ceil(rows.shape[1] / _WIDEST_MOMENTS)
        width = 32 * math.ceil(rows.shape[1] / chunks / 32)
        for start in range(0, rows.shape[1], width):
            part = np.ascontiguousarray(rows[:, start : start + width])
            span = start, start + part.shape[1]
            if span in self.products:
                self.products[span] += part.T @ part
            else:
                self.products[span] = part.T @ part


class MomentMeter:
    """Measures the input moments of dense layers and plain convolutions, as batches are run.

    Attributes:
        takers: For each value to watch, the moments that it adds to, with a node that reads it.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.takers: dict[Value, dict[int, tuple[Moments, Node]]] = {}
        self._found: dict[Layer, Moments] = {}
        shared: dict[object, Moments] = {}  # Dense layers with the same input share theirs.
        for layer in layers:
            key = tuple(n.args[0] for n in layer.products) if layer.kind == "matmul" else layer
            self._found[layer] = moments = shared.setdefault(key, Moments())
            for node in layer.products if layer.kind in ("matmul", "conv2d", "conv3d") else ():
                self.takers.setdefault(node.args[0], {})[id(moments)] = moments, node

    def watch(self, value: Value, array: Array) -> None:
        """Takes what a value held in one batch."""
        for moments, node in self.takers.get(value, {}).values():
            if array.size:
                moments.add(array if node.op.name == "matmul" else _patches(node, array))

    def finished(self) -> dict[Layer, Moments]:
        """The moments of each layer. Their count is 0 if none could be measured."""
        for moments in self._found.values():
            moments.flush()
        return self._found


def _patches(node: Node, x: Array) -> Array:
    """Some of the windows that a convolution sees, each as a row of [taps..., channels]."""
    op: Op = node.op
    first = op.name == "channels_first"
    window = node.args[1].shape[2:] if first else node.args[1].shape[:-2]
    views = np.moveaxis(
        windows(op, np.moveaxis(x, 1, -1) if first else x, window, 0), x.ndim - 1, -1
    )
    places = views.shape[: x.ndim - 1]
    chosen = np.unique(np.linspace(0, math.prod(places) - 1, _PATCHES_A_BATCH).astype(int))
    return np.asarray(views[np.unravel_index(chosen, places)].reshape(len(chosen), -1))
