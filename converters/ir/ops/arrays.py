"""Ops that make arrays and move their elements. Indices and slices are in bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jaxcross.converters.ir.graph import INT32, Array, Dim, Op, Type, is_static
from jaxcross.converters.ir.ops.declaring import (
    ANY,
    as_stated,
    broadcast_shape,
    declare,
    one_dtype,
    require,
    same,
)

_FAR = 2**30


def _own_shape(op: Op, *operands: Type) -> list[Sequence[Dim]]:
    return [op.shape]


def _broadcast(op: Op, x: Type) -> Type:
    require(op.shape or not x.shape, "the operand has more axes")
    return Type(broadcast_shape(x, op.outs[0]), x.dtype)


def _reshape(op: Op, x: Type) -> Type:
    counts = math.prod(x.shape), math.prod(op.shape)
    require(counts[0] == counts[1] or not is_static(counts), "the number of elements changes")
    return Type(op.shape, x.dtype)


def _new_shape(op: Op, x: Type) -> list[Sequence[Dim]]:
    """A reshape's shape operand. One symbolic size becomes -1, which keeps the shape constant."""
    shape = [dim if is_static([dim]) else -1 for dim in op.shape]
    return [shape if shape.count(-1) <= 1 and 0 not in shape else op.shape]


def _concatenate(op: Op, *xs: Type) -> Type:
    axis = op["dimension"]
    require(len({(x.shape[:axis], x.shape[axis + 1 :]) for x in xs}) == 1, "the shapes differ")
    length = sum(x.shape[axis] for x in xs)
    return Type((*xs[0].shape[:axis], length, *xs[0].shape[axis + 1 :]), one_dtype(*xs))


def slice_bounds(op: Op) -> list[Sequence[Dim]]:
    """The starts, limits and steps of a `slice`."""
    return [op["start_indices"], op["limit_indices"], op["strides"] or (1,) * len(op.shape)]


def _given_bounds(op: Op, x: Type) -> list[Sequence[Dim]]:
    """A slice's bounds operands. Runtimes clamp limits, so `_FAR` stands for a symbolic end."""
    starts, limits, steps = slice_bounds(op)
    pairs = zip(limits, x.shape, strict=True)
    return [starts, [_FAR if at == dim and not is_static([at]) else at for at, dim in pairs], steps]


def _slice(op: Op, x: Type) -> Type:
    shape = [
        -((start - limit) // step) if is_static([start, limit, step]) else dim
        for start, limit, step, dim in zip(*slice_bounds(op), op.shape, strict=True)
    ]
    require(len(shape) == len(x.shape), "the rank changes")
    return Type(tuple(shape), x.dtype)


def _slice_at(op: Op, x: Type, starts: Type) -> Type:
    require(starts == Type((len(x.shape),), INT32), "the starts are no int32 vector of the rank")
    return Type(op.shape, x.dtype)


def _pad_edges(op: Op, x: Type, value: Type) -> Type:
    require(not value.shape, "the value is no scalar")
    shape = [dim + low + high for dim, (low, high) in zip(x.shape, op["widths"], strict=True)]
    return Type(tuple(shape), one_dtype(x, value))


def _take(op: Op, x: Type, indices: Type) -> Type:
    require(indices.dtype == INT32, "the indices are not int32")
    return Type((*x.shape[: op["axis"]], *indices.shape, *x.shape[op["axis"] + 1 :]), x.dtype)


def _set_row(op: Op, x: Array, row: Array, index: Array) -> Array:
    y = x.copy()
    y[index] = row
    return y


def _combine_rows(op: Op, rows: Array, indices: Array, sources: Array | None = None) -> Array:
    lowest = -np.inf if op.dtype.kind == "f" else np.iinfo(INT32).min
    combine, start = (np.add, 0) if op.name == "sum_rows" else (np.maximum, lowest)
    combined = np.full(op.shape, start, op.dtype)
    combine.at(combined, indices[:, 0], rows if sources is None else rows[sources])
    return combined


def _combined_rows(op: Op, rows: Type, *indices: Type) -> Type:
    return Type((op.shape[0], *rows.shape[1:]), rows.dtype)


declare("dim_as_value", "", as_stated, lambda op: op["dim"], lambda op: [[op["dim"]]])
declare("size_of", ANY, lambda op, x: Type((1,), INT32), lambda op, x: [x.shape[op["axis"]]])
# Raises its `message` unless the operand, a vector of one element, is 1 and not 0.
declare("require", "i", same, lambda op, holds: np.ones(1, INT32).reshape(holds))
declare("range", "", as_stated, lambda op: np.arange(op.shape[0]), _own_shape)
declare("broadcast", ANY, _broadcast, lambda op, x: x, _own_shape)
declare("reshape", ANY, _reshape, lambda op, x: x.reshape(op.shape), _new_shape)
declare(
    "transpose",
    ANY,
    lambda op, x: Type(tuple(x.shape[axis] for axis in op["permutation"]), x.dtype),
    lambda op, x: x.transpose(op["permutation"]),
)
declare("rev", ANY, same, lambda op, x: np.flip(x, tuple(op["dimensions"])))
declare("concatenate", ANY, _concatenate, lambda op, *xs: np.concatenate(xs, op["dimension"]))
declare(
    "slice",
    ANY,
    _slice,
    lambda op, x: x[tuple(map(slice, *slice_bounds(op)))],
    _given_bounds,
)
declare(
    "slice_at",
    ANY,
    _slice_at,
    lambda op, x, starts: x[tuple(map(slice, starts, starts + op.shape))],
    _own_shape,
)
declare(
    "pad_edges",
    ANY,
    _pad_edges,
    lambda op, x, value: np.pad(x, op["widths"], constant_values=value),
    lambda op, *_: [[size for pair in op["widths"] for size in pair]],
)
declare("take", ANY, _take, lambda op, x, indices: np.take(x, indices, op["axis"]))
declare("set_row", ANY, same, _set_row)
# Segment sums and maxima. A third operand says which of the rows are given, as in a `take`.
declare("sum_rows", "ifc", _combined_rows, _combine_rows, _own_shape)
# Of float32 or int32. A kernel may skip NaN, and give the lowest finite float for minus infinity.
declare("max_rows", "if", _combined_rows, _combine_rows, _own_shape)
