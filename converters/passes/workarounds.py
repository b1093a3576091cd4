"""Workarounds for faults that several runtimes share. Each target lists those that it needs."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jaxcross.converters.ir.graph import BOOL, FLOAT32, Node, Op, Type, Value
from jaxcross.converters.ir.ops.layers import LINEAR, may_skip_elements, padding_of
from jaxcross.converters.passes.channels import padded
from jaxcross.converters.passes.rewriting import Rewriter

_MOST_BROADCAST_AXES = 4


def keep_nan(g: Rewriter, node: Node) -> Value:
    """Restores NaN after an element-wise kernel that turns NaN into a number."""
    y = node.outs[0]
    for x in node.args:
        if x.dtype.kind == "f" and (x.const is None or np.isnan(x.const).any()):
            y = g.each("choose", y, x, g.each("eq", x, x))
    return y


def maker(x: Value) -> Node | None:
    """The node that computed x's elements, before any reshape, transpose or padding with -inf."""
    while node := x.made_by("reshape", "transpose", "pad_edges"):
        if node.op.name == "pad_edges" and node.args[1].scalar != -math.inf:
            break
        x = node.args[0]
    return x.node


def is_rectified(x: Value) -> bool:
    """Whether x comes from a ReLU, apart from padding with minus infinity."""
    node = maker(x)
    return bool(node and (node.op.name in ("relu", "relu6") or node.op.params.get("activation")))


def reach_infinity(g: Rewriter, node: Node) -> Value:
    """Restores infinity in a maximum or minimum that starts from the largest finite float.

    The kernel runs on halved numbers. It then returns its start value only if all elements are
    infinite, and doubling that value overflows to infinity.
    """
    if node.op.dtype != FLOAT32 or is_rectified(node.args[0]):
        return node.outs[0]
    (half,) = g.apply(node.op, [g.each("mul", node.args[0], 0.5)])
    return g.each("add", half, half)


def max_pool(g: Rewriter, node: Node) -> Value | None:
    """Restores NaN and minus infinity in a max pool that loses both.

    A pool after a layer is left alone: XNNPACK's layers do not keep NaN apart from infinity anyway.
    """
    (x,) = node.args
    source = maker(x)
    if is_rectified(x) or (source and source.op.name in LINEAR):
        return None
    (nans,) = g.apply(node.op, [g.each("cast", g.each("ne", x, x), dtype=FLOAT32)])
    return g.each("choose", math.nan, reach_infinity(g, node), g.each("gt", nans, 0))


def reduce_extreme(g: Rewriter, node: Node) -> Value | None:
    """Restores NaN and infinity in a `reduce_max` or `reduce_min` that loses both."""
    op, (x,) = node.op, node.args
    if op.dtype.kind != "f":
        return None
    numbers = g.call("reduce_and", Type(op.shape, BOOL), g.each("eq", x, x), axes=op["axes"])
    return g.each("choose", reach_infinity(g, node), math.nan, numbers)


def same_padding_apart(g: Rewriter, node: Node, pad: Callable[..., Value] = padded) -> Value | None:
    """Pads explicitly where a stride exceeds the window: old XNNPACK's SAME gives zeros there."""
    op, (x, kernel, *bias) = node.op, node.args
    window = kernel.shape[:-2]
    if op["padding"] == "VALID" or not may_skip_elements(op, window):
        return None
    x = pad(g, x, padding_of(op, x.shape[1:-1], window), 0)
    return g.apply(op.changed(padding="VALID"), [x, kernel, *bias])[0]


def pad_by_selecting(g: Rewriter, node: Node) -> Value:
    """Pads with zeros and then selects the fill there, for a kernel that mishandles the fill."""
    x, value = node.args
    zero, ones = g.constant(0, x.dtype), g.broadcast(g.constant(1, x.dtype), x.shape)
    with_zeros, inside = (g.apply(node.op, [each, zero])[0] for each in (x, ones))
    return g.each("choose", with_zeros, value, g.each("gt", inside, 0))


def broadcast_first(g: Rewriter, node: Node) -> Value:
    """Broadcasts the operands of an element-wise kernel that cannot do so itself."""
    return g.add_node(node.op, [g.broadcast(x, node.op.shape) for x in node.args])[0]


def broadcast_by_axis(g: Rewriter, node: Node) -> Value | None:
    """Broadcasts one axis at a time, for a kernel that takes no more than four axes."""
    (x,), shape = node.args, node.op.shape
    if len(shape) <= _MOST_BROADCAST_AXES:
        return None
    given = x.shape or (1,) * len(shape)

    def added(name: str, *dims: object) -> Value:  # Simplifying would undo this.
        return g.add_node(Op(name, (Type(dims, x.dtype),)), [x])[0]

    for axis, dim in enumerate(shape):
        if given[axis] != dim:
            before, after = math.prod(shape[:axis]), math.prod(given[axis + 1 :])
            x = added("reshape", before, 1, after)
            x = added("broadcast", before, dim, after)
    return added("reshape", *shape)
