"""Ops on quantised numbers, which are stored as integer levels of an evenly spaced grid.

An op with an `inner` parameter stands for the float op of that name, and has its parameters too.
The `scales` of weights have the rank of their levels, and vary along one axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Array, Dim, Node, Op, Type
from jaxcross.converters.ir.ops.declaring import OPS, as_stated, declare, require, same

BLOCK = 32  # How many 4-bit weights share a scale.


@dataclass(frozen=True)
class Grid:
    """Affine quantisation parameters: the level `q` stands for `scale * (q - zero)`."""

    scale: float
    zero: int
    dtype: Any

    @staticmethod
    def spanning(low: float, high: float, dtype: Any) -> Grid:
        """The finest grid whose range includes `low`, `high` and 0.

        In int16 it is symmetric, as LiteRT's kernels require.
        """
        low, high, limits = min(low, 0.0), max(high, 0.0), np.iinfo(dtype)
        if dtype == np.int16:
            return Grid(float(np.float32(max(high, -low, 1e-12) / limits.max)), 0, np.dtype(dtype))
        scale = float(np.float32(max(high - low, 1e-12) / (limits.max - limits.min)))
        return Grid(scale, round(-low / scale) + limits.min, np.dtype(dtype))

    @property
    def starts_at_zero(self) -> bool:
        """Whether the lowest level stands for 0, so that quantising also applies a ReLU."""
        return bool(self.zero == np.iinfo(self.dtype).min)

    def levels(self, x: Array) -> Array:
        """Quantises floats to their nearest levels."""
        limits = np.iinfo(self.dtype)
        nearest = np.rint(x / np.float32(self.scale)) + self.zero
        return np.asarray(np.clip(nearest, limits.min, limits.max).astype(self.dtype))

    def numbers(self, levels: Array) -> Array:
        """Dequantises levels to the floats that they stand for."""
        return (levels.astype(FLOAT32) - self.zero) * np.float32(self.scale)


def inner_op(op: Op) -> Op:
    """The float op that a quantised op stands for."""
    return Op(op["inner"], (Type(op.shape, FLOAT32),), op.params)


def inner_node(node: Node, *operands: int) -> Node:
    """The node with its float op, and with only the operands at these indices if any are given."""
    args = tuple(node.args[index] for index in operands) or node.args
    op = Op(node.op["inner"], node.op.outs, node.op.params)
    return Node(op, args, node.source, outs=node.outs, sizes=node.sizes)


def nibbles(offset: int) -> Array:
    """A table of the two 4-bit levels in each byte. A level is stored plus `offset`, modulo 16."""
    halves = np.stack([np.arange(256) % 16, np.arange(256) // 16], -1)
    return np.asarray((halves - offset + 8) % 16 - 8, FLOAT32)


def _inner(op: Op, *arrays: Array) -> Any:
    return OPS[op["inner"]].compute(inner_op(op), *arrays)


def _inner_sizes(op: Op, *operands: Type) -> Sequence[Sequence[Dim]]:
    sizes = OPS[op["inner"]].sizes
    return sizes(inner_op(op), *operands) if sizes else ()


def _on_levels(op: Op, *arrays: Array) -> Any:
    pairs = zip(op["grids"], arrays, strict=True)
    return op["grid"].levels(_inner(op, *(grid.numbers(x) if grid else x for grid, x in pairs)))


def _static_layer(op: Op, x: Array, levels: Array, scales: Array, bias: Array) -> Any:
    added = bias.astype(FLOAT32) * scales.ravel() * np.float32(op["input_grid"].scale)
    y = _inner(op, op["input_grid"].numbers(x), levels * scales, added)
    return op["grid"].levels(y) if op["grid"] else y


def _dynamic_layer(op: Op, x: Array, levels: Array, scales: Array, *bias: Array) -> Any:
    axes = tuple(range(1, x.ndim))
    low, high = x.min(axes, initial=0, keepdims=True), x.max(axes, initial=0, keepdims=True)
    step = np.maximum(high - low, 1e-30) / 255
    first = np.rint(low / step)
    return _inner(op, np.clip(np.rint(x / step), first, first + 255) * step, levels * scales, *bias)


def _int4_dense(op: Op, x: Array, pairs: Array, scales: Array, *bias: Array) -> Any:
    blocks = nibbles(op["offset"])[pairs].reshape(len(pairs), -1, BLOCK) * scales[..., None]
    return _inner(op, x, blocks.reshape(len(pairs), -1)[:, : x.shape[1]], *bias)


def _converted(op: Op, x: Type, *rest: Type) -> Type:
    return Type(x.shape, op.dtype)


def _layer_type(op: Op, x: Type, levels: Type, scales: Type, *bias: Type) -> Type:
    require(len(scales.shape) == len(levels.shape), "the scales do not fit")
    floats = (Type(each.shape, FLOAT32) for each in (x, levels, *bias))
    return Type(OPS[op["inner"]].infer(inner_op(op), *floats).shape, op.dtype)


declare("quantise", "f", _converted, lambda op, x: op["grid"].levels(x))
declare("dequantise", "iu", _converted, lambda op, x: op["grid"].numbers(x))
declare("clamp_levels", "iu", same, lambda op, x: np.clip(x, *op["ends"]))
# Widens weights to float32, from float16 or from levels and scales. Runtimes do it as they load.
declare("unpack", "iuf", _converted, lambda op, x, *scales: x * scales[0] if scales else x)
# `grids` has one for each operand that is levels, and None for the others.
declare("on_levels", "iu", as_stated, _on_levels, _inner_sizes)
declare("static_layer", "iu", _layer_type, _static_layer, _inner_sizes)
declare("dynamic_layer", "f", _layer_type, _dynamic_layer)
declare("int4_dense", "f", as_stated, _int4_dense)  # Its weights are [outputs, blocks, 16] bytes.
# Fake quantisation: the model's own rounding to a grid, clipped to the levels in `ends`.
declare(
    "snap",
    "f",
    same,
    lambda op, x: np.clip(np.rint(x / np.float32(op["scale"])), *op["ends"]) * op["scale"],
    elementwise=True,
)
