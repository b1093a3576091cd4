"""Recognises resizing, which is a product with a banded matrix along each axis of an image.

The axis is brought to the front by rotating the axes, which is the transpose of a matrix and so
the only kind that is fast with three channels. The zeros outside the band are skipped only if the
image is known to be finite: in JAX they spread a NaN or an infinity along the whole axis.
"""

from __future__ import annotations

import math

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, INT32, Array, Node, Type, Value
from jaxcross.converters.passes import axes
from jaxcross.converters.passes.evaluating import evaluated
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op

_BLOCK = 16  # This many outputs share one window of the input.
_MOVES = ("reshape", "transpose", "slice", "take", "rev", "broadcast")


def _bound(x: Value, depth: int = 24) -> float:
    """A number that no element exceeds in size. It is infinite or NaN if none is known."""
    if x.dtype.kind in "biu":
        return float(256**x.dtype.itemsize)
    if x.const is not None:
        return float(np.abs(x.const).max(initial=0))
    node = x.made_by(*_MOVES, "cast", "add", "sub", "mul", "div", "matmul") if depth else None
    if node is None or not (first := _bound(node.args[0], depth - 1)) < math.inf:
        return math.inf
    bound = first if node.op.name in (*_MOVES, "cast") else _bound_of(node, first, depth)
    return bound if bound < 1e37 else math.inf


def _bound_of(node: Node, first: float, depth: int) -> float:
    """The bound of an op with two operands, of which the second must be quick to bound."""
    name, other = node.op.name, node.args[1]
    if name == "matmul":
        inner = other.shape[-1 if node.op["transpose_b"] else -2]
        return first * _bound(other, depth - 1) * inner if isinstance(inner, int) else math.inf
    if other.const is None or not other.const.all():
        return math.inf
    if name == "div":
        return first / float(np.abs(other.const).min(initial=math.inf))
    return first * _bound(other) if name == "mul" else first + _bound(other)


def _band(matrix: Array) -> tuple[Array, Array] | None:
    """For each row, the first column that is not zero and the one after the last, if few apart."""
    inputs = matrix.shape[1]
    if not matrix.size or 2 * np.count_nonzero(matrix[0]) > inputs:
        return None
    used = matrix != 0
    low, high = used.argmax(1), inputs - used[:, ::-1].argmax(1)
    return (low, high) if 2 * (high - low).max() <= inputs else None


def _product(g: Rewriter, stack: Value, x: Value) -> Value:
    out = Type((*stack.shape[:2], x.shape[2]), FLOAT32)
    y = g.call("matmul", out, stack, x, transpose_a=False, transpose_b=False)
    return g.reshape(y, (out.shape[0] * out.shape[1], out.shape[2]))


def _banded(g: Rewriter, matrix: Array, band: tuple[Array, Array], x: Value) -> Value | None:
    """Computes `matrix @ x` by blocks of rows, each with only the window of x that it reads."""
    outputs, inputs = matrix.shape
    rows = np.arange(-(-outputs // _BLOCK) * _BLOCK).clip(max=outputs - 1).reshape(-1, _BLOCK)
    starts = band[0][rows].min(1)
    length = int((band[1][rows].max(1) - starts).max())
    if 2 * length > inputs:
        return None
    windows = starts.clip(max=inputs - length)[:, None] + np.arange(length)
    blocks = g.dense(matrix[rows[:, :, None], windows[:, None]], FLOAT32)
    return g.slice(_product(g, blocks, g.take(x, g.dense(windows, INT32))), 0, 0, outputs)


def _along_axis(g: Rewriter, node: Node, side: int) -> Value | None:
    """Rewrites a product whose operand number `side` is a banded matrix."""
    weights, operand = node.args[side], node.args[1 - side]
    # For each operand, whether the axis that is summed over is its first.
    sums_first = node.op["transpose_a"], not node.op["transpose_b"]
    matrix = evaluated(weights)
    if matrix is None or not (band := _band(matrix := matrix.T if sums_first[side] else matrix)):
        return None
    image, views = axes.views_before(operand)
    start = axes.axes_of(image.shape)
    summed, free = axes.after(start, views)[:: 1 if sums_first[1 - side] else -1]
    order, summed = axes.sub_axes(*start), axes.sub_axes(summed)
    at = order.index(summed[0])
    others = [part for part in order[at:] + order[:at] if part not in summed]
    x = axes.arranged(g, image, start, [summed, others])
    y = _banded(g, matrix, band, x) if _bound(image) < math.inf else None
    if y is None:
        if order[-1] in summed:  # The product is in the best layout already.
            return None
        weights = g.transpose(weights, (1, 0)) if sums_first[side] else weights
        y = _product(g, g.reshape(weights, (1, *matrix.shape)), g.reshape(x, (1, *x.shape)))
    (resized,) = axes.axes_of(matrix.shape[:1])
    return axes.arranged(g, y, [resized, others], [free, resized] if side else [resized, free])


def _matmul(g: Rewriter, node: Node) -> Value | None:
    if len(node.op.shape) != 2 or node.op.dtype != FLOAT32 or len(node.args) != 2:
        return None
    try:
        return _along_axis(g, node, 1) or _along_axis(g, node, 0)
    except axes.CrossingReshapeError:
        return None


RESIZES = pass_by_op("recognise resizing", {"matmul": _matmul})
