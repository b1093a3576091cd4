"""Passes for a model with a key-value cache: write to it in place, and skip its empty part."""

from __future__ import annotations

from jaxcross.converters.ir.graph import INT32, Dim, Node, Type, Value, is_static
from jaxcross.converters.passes import axes
from jaxcross.converters.passes.matching import bare
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op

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
    return g.call(
        "set_at", x.type, x, g.call("concatenate", whole, *columns, dimension=len(lead)), update
    )


def _reads_a_cache(node: Node) -> bool:
    _, k, _, *bias = node.args
    is_cache = axes.views_before(k)[0].made_by("update_slice") and is_static(k.shape[1:])
    return bool(is_cache and bias and bias[0].shape[3:] == k.shape[2:3])


def _attend(g: Rewriter, node: Node, q: Value, bias: Value, batch_axis: int) -> Value:
    (keys, key_order), (values, value_order) = (
        _as_stored(g, x, batch_axis) for x in node.args[1:3]
    )
    params = {**node.op.params, "orders": (key_order, value_order)}
    out = Type((*q.shape[:3], node.op.shape[3]), q.dtype)
    y = g.call("cached_attention", out, q, keys, values, bias, **params)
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
    if not _reads_a_cache(node):
        return None
    q, k, _, bias = node.args
    if q.shape[2] == 1 and bias.shape[1] == 1:
        q = _grouped(g, q, k.shape[1])
    return _attend(g, node, q, bias, batch_axis=1)


def _long_cache(g: Rewriter, node: Node) -> Value | None:
    """Recognises attention to a long cache for LiteRT: static sizes only, with heads grouped."""
    static = all(is_static(x.shape) for x in node.args)
    if not (static and _reads_a_cache(node) and node.args[1].shape[2] >= LONG):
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
