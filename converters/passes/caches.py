"""Passes for a model with a cache: writing to it in place, and not attending to its empty part."""

from __future__ import annotations

from jaxcross.converters.ir.graph import INT32, Node, Type, Value, is_static
from jaxcross.converters.passes import axes
from jaxcross.converters.passes.matching import bare
from jaxcross.converters.passes.rewriting import Rewriter, stepping


def _scatter(g: Rewriter, node: Node) -> Value:
    x, update, starts = node.args
    partial = [axis for axis, dim in enumerate(x.shape) if dim != update.shape[axis]]
    lead = update.shape[: partial[-1] + 1]
    columns = []
    for axis, dim in enumerate(lead):
        places = g.call("range", Type((dim,), INT32))
        if axis in partial:
            start = g.call("take", Type((), INT32), starts, g.constant(axis, INT32), axis=0)
            places = g.each("add", places, start)
        along = tuple(dim if other == axis else 1 for other in range(len(lead) + 1))
        columns.append(g.broadcast(g.reshape(places, along), (*lead, 1)))
    whole = Type((*lead, len(lead)), INT32)
    return g.call(
        "set_at", x.type, x, g.call("concatenate", whole, *columns, dimension=len(lead)), update
    )


def _cached(g: Rewriter, node: Node) -> Value | None:
    q, k, v, *bias = node.args
    is_cache = axes.views_before(k)[0].made_by("update_slice") and is_static(k.shape[1:])
    if not (is_cache and bias and bias[0].shape[3:] == k.shape[2:3]):
        return None
    (keys, key_order), (values, value_order) = _as_stored(g, k), _as_stored(g, v)
    params = {"scale": node.op["scale"], "orders": (key_order, value_order)}
    batch, heads, length, depth = q.shape
    if length == 1 and bias[0].shape[1] == 1:  # Heads that share their keys are one's queries.
        q = g.reshape(q, (batch, k.shape[1], heads // k.shape[1], depth))
    out = Type((*q.shape[:3], v.shape[3]), q.dtype)
    y = g.call("cached_attention", out, q, keys, values, *bias, **params)
    return g.reshape(y, node.op.shape)


def _as_stored(g: Rewriter, x: Value) -> tuple[Value, tuple[int, ...]]:
    """The array behind a transposed one, and the permutation.

    A batch of one is put second. If the length is first, ONNX Runtime's products then need no copy.
    """
    node = bare(x).made_by("transpose")
    if node and x.shape[0] == 1 and bare(x).shape == x.shape[1:]:
        first, *rest = node.args[0].shape
        order = (1, *(axis + (axis > 0) for axis in node.op["permutation"]))
        return g.reshape(node.args[0], (first, 1, *rest)), order
    node = x.made_by("transpose")
    return (node.args[0], tuple(node.op["permutation"])) if node else (x, (0, 1, 2, 3))


CACHED = stepping("recognise attention to a cache", {"attention": _cached}, ("update_slice",))
SCATTER = stepping("write slices by their places", {"update_slice": _scatter})
