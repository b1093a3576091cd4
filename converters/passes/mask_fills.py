"""Workarounds for masks' huge fill values, which GPU kernels and float16 cannot represent."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Block, Node, Op, Value
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.passes import workarounds
from jaxcross.converters.passes.rewriting import Pass, Rewriter, Step, rewrite_nodes

# Divided by this, every finite float32 is within 2**13, and no number beyond that underflows.
_SHRINKING = 2.0**115
_LOWEST_HALF = float(np.finfo(np.float16).min)
_HALF_FILL = -3 * 2.0**13  # float16 holds the sum of two masks and a score.


def _showing_in(values: Iterable[Value]) -> set[Value]:
    """These values and the floats that they come from, back to those of ordinary magnitude.

    The result of a layer or of a bounded function is taken to be of ordinary magnitude.
    """
    waiting, found = list(values), set()
    while waiting:
        x = waiting.pop()
        ordinary = x.dtype.kind != "f" or x.made_by(*LINEAR, "logistic", "softmax", "tanh")
        if not (ordinary or x in found):
            found.add(x)
            waiting.extend(x.node.args if x.node else ())
    return found


def may_reach(x: Value, limit: float) -> bool:
    """Whether x may be as large as `limit`: it comes from an input, a log or such a constant."""

    def is_large(value: Value) -> bool:
        if value.const is not None:
            return bool((np.abs(value.const.astype(float)) >= limit).any())
        return value.node is None or bool(value.node.blocks or value.made_by("log"))

    return any(map(is_large, _showing_in([x])))


def extreme(g: Rewriter, op: Op, x: Value, limit: float) -> Value:
    """Computes a maximum or minimum with a kernel that starts from `limit`, not from infinity.

    Where the kernel returns its start value, a second run on scaled-down numbers gives the result.
    Infinities come back because the start value overflows when it is scaled up again. In float16,
    if that cannot hold the limit, the second result is never chosen.
    """
    (near,), (far,) = (g.apply(op, [each]) for each in (x, g.each("mul", x, 1 / _SHRINKING)))
    beyond = ("gt", near, 0.99 * limit) if op.name == "reduce_min" else ("lt", near, -0.99 * limit)
    return g.each("choose", g.each("mul", far, _SHRINKING), near, g.each(*beyond))


def past(limit: float) -> Step:
    """Makes the step for a `reduce_max`, `reduce_min` or `max_pool` that starts from `limit`."""

    def step(g: Rewriter, node: Node) -> Value | None:
        op, (x,) = node.op, node.args
        if op.dtype != FLOAT32 or (op.name != "reduce_min" and workarounds.is_rectified(x)):
            return None
        pad = x.made_by("pad_edges") if op.name == "max_pool" else None
        elements = pad.args[0] if pad else x  # A window's padding is no mask.
        return extreme(g, op, x, limit) if may_reach(elements, limit) else None

    return step


def _with_half_fills(g: Rewriter, node: Node) -> Value | None:
    def raised(x: Value) -> Value:
        if x.const is None or x.dtype != FLOAT32 or not (low := x.const < _LOWEST_HALF).any():
            return x
        return g.constant(np.where(low, _HALF_FILL, x.const), FLOAT32)

    args = tuple(map(raised, node.args))
    return None if args == node.args else g.apply(node.op, args)[0]


def _half_masks(block: Block) -> Block:
    """Raises the constants that mask a softmax's scores to a fill value that float16 holds."""
    scores = _showing_in(node.args[0] for node in block.walk() if node.op.name == "reduce_max")
    makers = {x.node for x in scores if x.node and not x.node.blocks and len(x.node.outs) == 1}
    return rewrite_nodes(block, makers, _with_half_fills)


HALF_MASKS = Pass("fill masks with what float16 holds", _half_masks)
