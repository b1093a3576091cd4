"""Passes for a model with a key-value cache: write to it in place, and skip its empty part."""

from __future__ import annotations

from jaxcross.converters.ir.graph import INT32, Dim, Node, Type, Value, is_static
from jaxcross.converters.ir.ops.caches import CachePart
from jaxcross.converters.lowering.rules.kernel_calls import replaced
from jaxcross.converters.passes import axes
from jaxcross.converters.passes.matching import bare
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op
from jaxcross.converters.passes.stacked_caches import box_of, matching_axes

# LiteRT shortens a cache in steps of 64 positions, so a cache below this length gains little.
LONG = 128


def _scatter(g: Rewriter, node: Node) -> Value:
    """Rewrites an `update_slice` as a `set_at`, with the index of every updated row."""
    x, update, starts = node.args
    partial = [axis for axis, dim in enumerate(x.shape) if dim != update.shape[axis]]
    lead = update.shape[: partial[-1] + 1]
    columns = []
    for axis, dim in enumerate(lead):
        places = g.call("range", Type((dim,), INT32))
        if axis in partial:
            start = g.take(starts, g.constant(axis, INT32))
            places = g.each("add", places, start)
        along = tuple(dim if other == axis else 1 for other in range(len(lead) + 1))
        columns.append(g.broadcast(g.reshape(places, along), (*lead, 1)))
    whole = Type((*lead, len(lead)), INT32)
    indices = g.call("concatenate", whole, *columns, dimension=len(lead))
    return g.call("set_at", x.type, x, indices, update, **node.op.params)


def reads_a_cache(q: Value, k: Value, v: Value, *bias: Value) -> bool:
    """Whether attention with these operands reads a cache, under a mask that covers all of it."""
    is_cache = axes.views_before(k)[0].made_by("update_slice") and is_static(k.shape[1:])
    return bool(is_cache and bias and bias[0].shape[3:] == k.shape[2:3])


def _part(g: Rewriter, x: Value, length_axis: int) -> tuple[CachePart, Value, Value, Value] | None:
    """Matches x as one layer of a stacked cache, with some positions updated.

    Returns the layer's place, the whole cache, the new rows, and their first position.
    """
    node = bare(x).made_by("update_slice")
    box = box_of(node.args[0]) if node else None
    if not node or not box or box.sizes == box.whole.shape:
        return None
    old, rows, starts = node.args
    own, axis = ((matching_axes(x.shape, s) or {}).get(length_axis) for s in (old.shape, box.sizes))
    partial = [a for a, dim in enumerate(old.shape) if dim != rows.shape[a]]
    if axis is None or partial != [own] or box.sizes[axis:] != box.whole.shape[axis:]:
        return None
    if not is_static(rows.shape):
        return None
    rows = g.reshape(rows, replaced(x.shape, length_axis, rows.shape[partial[0]]))
    start = g.take(starts, g.constant(partial, INT32))
    return CachePart(box.starts, box.sizes, axis, x.shape), box.whole, rows, start


def _attend(g: Rewriter, node: Node, q: Value, bias: Value, batch_axis: int) -> Value:
    (keys, key_order), (values, value_order) = (
        _as_stored(g, x, batch_axis) for x in node.args[1:3]
    )
    params = {**node.op.params, "orders": (key_order, value_order)}
    out = Type((*q.shape[:3], node.op.shape[3]), q.dtype)
    args = [q, keys, values, bias]
    k, v = _part(g, keys, key_order[2]), _part(g, values, value_order[2])
    if k and v and k[3] is v[3] and k[2].shape[key_order[2]] == v[2].shape[value_order[2]]:
        args, params["parts"] = [q, k[1], v[1], bias, k[2], v[2], k[3]], (k[0], v[0])
    y = g.call("cached_attention", out, *args, **params)
    return g.reshape(y, node.op.shape)


def _grouped(g: Rewriter, x: Value, groups: Dim) -> Value:
    """Reshapes the heads that share their keys into one head with more queries."""
    batch, heads, length, last = x.shape
    return g.reshape(x, (batch, groups, heads // groups * length, last))


def _cached(g: Rewriter, node: Node) -> Value | None:
    """Recognises attention to a cache for ONNX.

    A batch of one becomes the second axis, so ONNX Runtime need not copy a cache whose length is
    its first axis.
    """
    if not reads_a_cache(*node.args):
        return None
    q, k, _, bias = node.args
    if q.shape[2] == 1 and bias.shape[1] == 1:
        q = _grouped(g, q, k.shape[1])
    return _attend(g, node, q, bias, batch_axis=1)


def _long_cache(g: Rewriter, node: Node) -> Value | None:
    """Recognises attention to a long cache for LiteRT: static sizes only, with heads grouped."""
    static = all(is_static(x.shape) for x in node.args)
    if not (static and reads_a_cache(*node.args) and node.args[1].shape[2] >= LONG):
        return None
    q, k, _, bias = node.args
    if q.shape[1] != k.shape[1] and bias.shape[1:3] != (1, 1):
        whole = g.broadcast(bias, (bias.shape[0], *q.shape[1:3], bias.shape[3]))
        bias = _grouped(g, whole, k.shape[1])
    return _attend(g, node, _grouped(g, q, k.shape[1]), bias, batch_axis=0)


def _as_stored(g: Rewriter, x: Value, batch_axis: int) -> tuple[Value, tuple[int, ...]]:
    """The cache before any transpose, and the permutation from it to x.

    If the cache is stored without its batch axis of size 1, that axis is added at `batch_axis`.
    """
    node = bare(x).made_by("transpose")
    if node and x.shape[0] == 1 and bare(x).shape == x.shape[1:]:
        shape = node.args[0].shape
        order = (batch_axis, *(axis + (axis >= batch_axis) for axis in node.op["permutation"]))
        return g.reshape(node.args[0], (*shape[:batch_axis], 1, *shape[batch_axis:])), order
    node = x.made_by("transpose")
    return (node.args[0], tuple(node.op["permutation"])) if node else (x, (0, 1, 2, 3))


CACHED = pass_by_op("recognise attention to a cache", {"attention": _cached}, ("update_slice",))
LONG_CACHES = pass_by_op(
    "recognise attention to a long cache", {"attention": _long_cache}, ("update_slice",)
)
SCATTER = pass_by_op("write slices by their places", {"update_slice": _scatter})
