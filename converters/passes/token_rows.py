"""Passes for a decoder whose batch and length are symbolic, where each reshape is a node to run."""

from __future__ import annotations

import math

from jaxcross.converters.ir.graph import Node, Value, is_static
from jaxcross.converters.ir.ops import ELEMENTWISE
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op

_ALONG_ROWS = (*ELEMENTWISE, "layer_norm", "rms_norm")
DENSE = ("matmul", "dynamic_layer", "int4_dense")


def _as_matrix(g: Rewriter, node: Node) -> Value | None:
    """Computes on `[batch * length, features]`, as the dense layers before and after do."""
    shape = node.op.shape
    if len(shape) != 3 or not is_static(shape[2:]) or node.op.dtype.kind != "f":
        return None
    if any(x.shape[:-1] not in (shape[:-1], (1, 1), ()) for x in node.args):
        return None
    flat = [
        g.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])) if len(x.shape) == 3 else x
        for x in node.args
    ]
    return g.reshape(g.add_node(node.op.changed((shape[0] * shape[1], shape[2])), flat)[0], shape)


def _rotary(g: Rewriter, node: Node) -> Value | None:
    """Rotates each token as a text of its own, whose heads come first without a transpose."""
    (x, *tables), (batch, length, heads, depth) = node.args, node.op.shape
    if node.op["heads_axis"] != 2:
        return None
    rows = g.reshape(x, (batch * length, heads, 1, depth))
    angles = [g.reshape(table, (batch * length, 1, depth // 2)) for table in tables]
    (y,) = g.add_node(node.op.changed(rows.shape, heads_axis=1), [rows, *angles])
    return g.reshape(y, x.shape)


def _rows(g: Rewriter, x: Value, chosen: Value) -> Value:
    """Some rows of x. If nothing else reads x, they come from those rows of its operands."""
    node = x.made_by(*_ALONG_ROWS, *DENSE) if g.readers[x] == 1 else None
    if node is None or node.op.params.get("transpose_a"):
        return g.take(x, chosen)
    if node.op.name in DENSE and any(weights.const is None for weights in node.args[1:]):
        return g.take(x, chosen)
    args = [_rows(g, a, chosen) if a.shape[:-1] == x.shape[:1] else a for a in node.args]
    return g.add_node(node.op.changed((*chosen.shape, x.shape[1])), args)[0]


def _take(g: Rewriter, node: Node) -> Value | None:
    x, chosen = node.args
    fits = (len(x.shape), len(chosen.shape), node.op["axis"]) == (2, 1, 0)
    return _rows(g, x, chosen) if fits and not is_static(x.shape[:1]) else None


AS_MATRICES = pass_by_op(
    "keep tokens as rows",
    {
        **dict.fromkeys(_ALONG_ROWS, _as_matrix),
        "rotary": _rotary,
        "reshape": lambda g, node: g.reshape(node.args[0], node.op.shape),
    },
)
CHOSEN_ROWS = pass_by_op("compute only the rows that are taken", {"take": _take})
