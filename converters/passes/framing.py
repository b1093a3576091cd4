"""Recognises a signal that is cut into frames, and copies runs of samples, not single ones."""

from __future__ import annotations

import math

import numpy as np

from jaxcross.converters.ir.graph import INT32, Array, Node, Value, is_static
from jaxcross.converters.lowering.rules.kernel_calls import replaced
from jaxcross.converters.passes.evaluating import evaluated
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op

_SHORTEST_RUN = 8  # Shorter runs are copied no faster than single samples.


def _hop_of(indices: Array) -> int | None:
    """The step from one row to the next, if the rows are evenly spaced runs of neighbours."""
    hop = int(indices[1, 0]) - int(indices[0, 0])
    is_even = (np.diff(indices[:, 0]) == hop).all() and (np.diff(indices) == 1).all()
    return hop if is_even and min(hop, indices.shape[1]) >= _SHORTEST_RUN else None


def _frames(g: Rewriter, x: Value, axis: int, indices: Array, hop: int) -> Value:
    """Cuts the axis into runs, and makes each frame of whole runs. Any excess is sliced off."""
    (count, width), start = indices.shape, int(indices[0, 0])
    run = math.gcd(hop, width) if math.gcd(hop, width) >= _SHORTEST_RUN else hop
    chosen = np.arange(count)[:, None] * (hop // run) + np.arange(-(-width // run))
    runs, used = int(chosen[-1, -1]) + 1, (count - 1) * hop + width
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    signal = g.reshape(g.slice(x, axis, start, start + used), (before, used * after))
    signal = g.pad(signal, ((0, 0), (0, (runs * run - used) * after)))
    y = g.take(g.reshape(signal, (before, runs, run * after)), g.dense(chosen, INT32), 1)
    y = g.reshape(y, (before, count, chosen.shape[1] * run * after))
    return g.reshape(g.slice(y, 2, 0, width * after), replaced(x.shape, axis, count, width))


def _take(g: Rewriter, node: Node) -> Value | None:
    (x, places), axis = node.args, node.op["axis"]
    if len(places.shape) != 2 or 1 in places.shape or not is_static(x.shape[axis:]):
        return None
    if (indices := evaluated(places)) is None:
        return None
    if hop := _hop_of(indices):
        return _frames(g, x, axis, indices, hop)
    if hop := _hop_of(indices.T):  # Each frame is a column, as in librosa.
        order = [*range(axis), axis + 1, axis, *range(axis + 2, len(node.op.shape))]
        return g.transpose(_frames(g, x, axis, indices.T, hop), order)
    return None


def _needless_fill(g: Rewriter, node: Node) -> Value | None:
    """Drops the fill that a gather has for indices out of bounds, if it is known to have none."""
    taken, _, inside = node.args
    if node.source.primitive != "gather" or taken.shape != node.op.shape:
        return None
    known = evaluated(inside)
    return taken if known is not None and known.all() else None


FRAMES = pass_by_op("recognise framing", {"take": _take, "choose": _needless_fill}, ("take",))
