"""Finds a graph's weights and the nodes that use them, and names them."""

from __future__ import annotations

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, SMALL, Array, Block, Node, Value, operands
from jaxcross.converters.ir.ops.layers import CONVOLUTIONS, LINEAR
from jaxcross.converters.quantising.abilities import kind_of
from jaxcross.converters.quantising.rounding import Rounded, own_blocks, own_grid

# A constant that only passes through these on its way to a product is a weight, and no mask.
_MOVES = ("take", "slice", "slice_at", "reshape", "transpose", "broadcast", "rev", "concatenate")
_PRODUCTS = ("attention", *LINEAR)
_LEAF = re.compile(r"(/(kernel|weight|embedding|value))+$")
# Smaller arrays that no layer multiplies by are not worth an operator that widens them.
FEWEST_STORED = 256


@dataclass(eq=False)
class Layer:
    """One array of weights, with its uses.

    Attributes:
        kind: The op that multiplies by the array. Otherwise `table` if it is only looked up in,
            `stack` if it is sliced or turned on its way to a product, and `array` for the rest.
        nodes: Every node that reads the array.
        order: The permutation of the array's axes to [outputs..., taps..., inputs].
    """

    weights: Value
    kind: str
    nodes: Sequence[Node]
    order: tuple[int, ...]
    name: str = ""

    @property
    def array(self) -> Array:
        """The weights as the graph has them."""
        assert self.weights.const is not None
        return self.weights.const

    @functools.cached_property
    def largest(self) -> float:
        """The largest absolute value among the weights, or NaN if they hold one."""
        return float(np.maximum(self.array.max(), -self.array.min()))

    @property
    def products(self) -> list[Node]:
        """The nodes that multiply by the weights directly."""
        return [n for n in self.nodes if kind_of(n) == self.kind]

    @property
    def is_looked_up(self) -> bool:
        """Whether the weights are an embedding table, which a dense layer may share."""
        return self.kind in ("table", "matmul") and len(self.products) < len(self.nodes)

    @functools.cached_property
    def _ordered_shape(self) -> tuple[int, ...]:
        return tuple(self.weights.shape[axis] for axis in self.order)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of `matrix()`: outputs, and weights per output."""
        outputs = math.prod(self._ordered_shape[: 1 + (self.kind == "depthwise_conv2d")])
        return outputs, self.weights.size // outputs

    @property
    def inputs_per_group(self) -> int:
        """How many input channels each output channel reads."""
        return 1 if self.kind == "depthwise_conv2d" else int(self._ordered_shape[-1])

    def matrix(self) -> Array:
        """The weights as a matrix with one row for each output channel."""
        return self.array.transpose(self.order).reshape(self.shape)

    @functools.cached_property
    def own_int8(self) -> Rounded | None:
        """The weights as 8-bit levels with a scale for each output, if they lie on such a grid."""
        return own_grid(self.matrix(), 127)

    @functools.cached_property
    def own_int4(self) -> Rounded | None:
        """The weights as 4-bit levels with a scale for each block, if they lie on such a grid."""
        return own_blocks(self.matrix())

    def unmatrixed(self, matrix: Array) -> Array:
        """The inverse of `matrix`. A single column becomes an array that broadcasts."""
        outputs = self._ordered_shape[: 1 + (self.kind == "depthwise_conv2d")]
        narrow = (*outputs, *(1,) * (len(self.order) - len(outputs)))
        shape = narrow if matrix.shape[1] == 1 else self._ordered_shape
        return matrix.reshape(shape).transpose(np.argsort(self.order))


def find_layers(block: Block, paths: Sequence[tuple[str, Any]] = ()) -> list[Layer]:
    """Finds the layers, in order of first use. `paths` has the path of each model array."""
    users: dict[Value, list[Node]] = {}
    for node in block.walk():
        for value in dict.fromkeys(operands(node)):
            users.setdefault(value, []).append(node)
    floats = (x for x in users if x.const is not None and x.dtype == FLOAT32 and x.size)
    layers = [layer for x in floats if (layer := _layer_of(x, users))]
    _name(layers, paths)
    return layers


def _layer_of(value: Value, users: dict[Value, list[Node]]) -> Layer | None:
    """Classifies a constant by its uses. Biases and small arrays are no layers."""
    nodes = users[value]
    uses = {_use(node, value) for node in nodes}
    if uses == {("table", (0, 1)), ("matmul", (0, 1))}:
        uses = {("matmul", (0, 1))}
    if len(uses) == 1 and (use := uses.pop()) and (use[0] != "table" or value.size > SMALL):
        return Layer(value, use[0], nodes, use[1])
    if value.size < FEWEST_STORED or any(_is_bias(node, value) for node in nodes):
        return None
    last = len(value.shape) - 1
    kind = "stack" if last > 0 and _reaches_product(value, users) else "array"
    return Layer(value, kind, nodes, (last, *range(last)))


def _use(node: Node, value: Value) -> tuple[str, tuple[int, ...]] | None:
    """The kind and the axis order of a layer that this node's use of the value would make."""
    kind, rank = kind_of(node), len(value.shape)
    places = [index for index, arg in enumerate(node.args) if arg is value]
    if kind == "take" and places == [0] and rank == 2 and node.op["axis"] == 0:
        return "table", (0, 1)
    if places != [1] or node.args[0].const is not None:
        return None
    if kind == "matmul" and rank == 2 and not node.op["transpose_a"]:
        return kind, (0, 1) if node.op["transpose_b"] else (1, 0)
    if kind not in CONVOLUTIONS:
        return None
    if node.op.name == "channels_first":
        outputs = int(kind == "conv2d_transpose")
        return kind, (outputs, *range(2, rank), 1 - outputs)
    special = {"depthwise_conv2d": (2, 3, 0, 1), "conv2d_transpose": (2, 0, 1, 3)}
    return kind, special.get(kind, (rank - 1, *range(rank - 1)))


def _is_bias(node: Node, value: Value) -> bool:
    """Whether the value is the node's bias. XNNPACK fails to load one that must be widened."""
    return kind_of(node) in LINEAR and value in node.args[2:]


def _reaches_product(value: Value, users: dict[Value, list[Node]]) -> bool:
    return any(
        value in node.args[:2]
        if kind_of(node) in _PRODUCTS
        else node.op.name in _MOVES and _reaches_product(node.outs[0], users)
        for node in users.get(value, ())
    )


def _name(layers: Sequence[Layer], paths: Sequence[tuple[str, Any]]) -> None:
    """Names each layer by its module if that is unique, or else by its path in the variables."""
    places = {np.asarray(x).ctypes.data: path for path, x in paths if x.dtype == FLOAT32}
    scopes = Counter(layer.nodes[0].source.scope for layer in layers if layer.kind != "array")
    for layer in layers:
        scope = layer.nodes[0].source.scope
        path = _path_of(layer.weights, places)
        if layer.kind == "array":
            layer.name = path or f"{scope}/constant".lstrip("/")
        else:
            layer.name = scope if scope and scopes[scope] == 1 else _LEAF.sub("", path) or scope
        layer.name = layer.name if re.search(r"[^\d/]", layer.name) else layer.kind
    counts, seen = Counter(layer.name for layer in layers), Counter[str]()
    for layer in layers:
        seen[layer.name] += 1
        layer.name += f"#{seen[layer.name]}" if counts[layer.name] > 1 else ""


def _path_of(weights: Value, places: dict[int, str]) -> str:
    """The path in the variables, such as `params/head/kernel`, found by the array's address."""
    path = next(filter(None, (places.get(x.ctypes.data) for x in _origins(weights))), "")
    return "/".join(re.findall(r"[^\[\]'\".]+(?:\.[^\[\]'\".]+(?=[^\[\]]*'))*", path)[1:])


def _origins(value: Value) -> Iterator[Array]:
    """A constant, and those of its size that it was folded from."""
    if value.const is not None:
        yield value.const
        for _, args in value.origins[:1]:
            for arg in args:
                yield from _origins(arg) if arg.size == value.size else ()
