"""Splits long sums into stages, as XLA does.

Runtimes add one element after another to a float32 total, which loses a digit for each tenfold
length: the variance of a photo comes out 3e-4 off. No stage here adds more than about a thousand.
"""

from __future__ import annotations

import math

import jax

from jaxcross.converters.ir.graph import FLOAT32, INT32, Dim, Node, Type, Value, is_static
from jaxcross.converters.jax_compat import surely
from jaxcross.converters.lowering.rules.kernel_calls import replaced
from jaxcross.converters.passes.matching import bare
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op

_SHORT = 2048  # A sum of up to this many elements stays one op.
_STAGE = 1024  # The most that one stage of a longer sum adds, where sizes are fixed.
_BLOCK = 256  # The length at which the blocks of a long axis are aimed.


def _is_within(count: Dim, most: int) -> bool:
    return surely(lambda: count <= most)


def _blocks(g: Rewriter, x: Value, axis: int) -> Value:
    """Reshapes x to [before, blocks, length, after], padding the last block with zeros."""
    size = x.shape[axis]
    if is_static([size]):
        lengths = sorted(
            range(_BLOCK // 4, _STAGE + 1), key=lambda n: (size % n > 0, abs(n - _BLOCK))
        )
        count, length = -(-size // lengths[0]), lengths[0]
    else:  # A short axis is one block, so that padding never makes it much longer.
        count = jax.core.min_dim(size // _BLOCK + 1, _SHORT)
        length = (size + count - 1) // count
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    if count * length != size:
        x = g.pad(g.reshape(x, (before, size, after)), ((0, 0), (0, count * length - size), (0, 0)))
    return g.reshape(x, (before, count, length, after))


def _reduced(g: Rewriter, name: str, x: Value, axis: int) -> Value:
    """Reduces one axis. A stage after another is negated, or OpenVINO would merge the two."""
    out = Type(replaced(x.shape, axis, 1), FLOAT32)
    if not bare(x).made_by("reduce_sum", "mean"):
        return g.call(name, out, x, axes=(axis,))
    return g.each("neg", g.call(name, out, g.each("neg", x), axes=(axis,)))


def _in_blocks(g: Rewriter, x: Value, axis: int) -> Value:
    """The sum along one long axis, which keeps a size of 1."""
    sums = _reduced(g, "reduce_sum", _blocks(g, x, axis), 2)
    is_long = is_static(sums.shape[1:2]) and sums.shape[1] > _STAGE
    total = _in_blocks(g, sums, 1) if is_long else _reduced(g, "reduce_sum", sums, 1)
    return g.reshape(total, replaced(x.shape, axis, 1))


def _sum(g: Rewriter, node: Node) -> Value | None:
    op, (x,) = node.op, node.args
    sizes = [x.shape[axis] for axis in op["axes"]]
    if op.dtype != FLOAT32 or 0 in x.shape or _is_within(math.prod(sizes), _SHORT):
        return None
    # The sides of an image are short enough, and cutting them up would cost it its layout.
    is_image = len(x.shape) >= 4 and sum(not is_static([size]) for size in sizes) > 1
    for axis in sorted(op["axes"]):
        size = x.shape[axis]
        if _is_within(size, _STAGE) or (is_image and not is_static([size])):
            x = _reduced(g, op.name, x, axis)
            continue
        x = _in_blocks(g, x, axis)
        if op.name == "mean":
            count = g.call("dim_as_value", Type((), INT32), dim=size)
            x = g.each("div", x, g.each("cast", count, dtype=FLOAT32))
    return g.reshape(x, op.shape)


def _cumulative(g: Rewriter, node: Node) -> Value | None:
    """Splits a long cumulative sum of fixed size into blocks, and adds each block's offset."""
    op, (x,), axis = node.op, node.args, node.op["axis"]
    size = x.shape[axis]
    if op.dtype != FLOAT32 or 0 in x.shape or not is_static([size]) or size <= 4 * _SHORT:
        return None
    blocks, reverse = _blocks(g, x, axis), op["reverse"]
    before, count, length, after = blocks.shape
    within = g.call("cumsum", blocks.type, blocks, axis=2, reverse=reverse)
    end, first = (0, 1) if reverse else (length - 1, 0)
    totals = g.slice(g.slice(within, 2, end, end + 1), 1, first, first + count - 1)
    running = g.call("cumsum", totals.type, totals, axis=1, reverse=reverse)
    if running.node and (staged := _cumulative(g, running.node)):
        running = staged
    widths = ((0, 0), (0, 1) if reverse else (1, 0), (0, 0), (0, 0))
    y = g.each("add", within, g.pad(running, widths))
    return g.reshape(g.slice(g.reshape(y, (before, count * length, after)), 1, 0, size), op.shape)


STAGES = pass_by_op(
    "add long sums in stages", {"reduce_sum": _sum, "mean": _sum, "cumsum": _cumulative}
)
