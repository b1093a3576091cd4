"""Speeds up mixtures of experts, in which each row is multiplied by one of several matrices."""

from __future__ import annotations

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, INT32, Node, Type, Value, is_static
from jaxcross.converters.passes.matching import bare
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op

# Copying a matrix for a row takes about as long as multiplying the row by this many matrices.
_MOST_EXPERTS = 32
_FEWEST_ROWS = 8


def _in_rounds(g: Rewriter, node: Node) -> Value | None:
    """Gives a `grouped_matmul` the capacity of one round: twice an even share of the rows.

    The weights must be finite, since JAX's masked product spreads a NaN to the other groups.
    """
    x, weights, _ = node.args
    if weights.const is None or not is_static(x.shape) or not np.isfinite(weights.const).all():
        return None
    capacity = max(_FEWEST_ROWS, 2 * x.shape[0] // weights.shape[0])
    if 2 * capacity > x.shape[0]:
        return None
    return g.add_node(node.op.changed(capacity=capacity), node.args)[0]


def _gathered_weights(g: Rewriter, node: Node) -> Value | None:
    """Turns `row @ weights[expert]` into a product with all experts, of which one is then kept."""
    op, (x, matrices, *_) = node.op, node.args
    take = bare(matrices).made_by("take")
    if take is None or len(op.shape) != 3 or op.shape[1] != 1 or op.dtype != FLOAT32:
        return None
    (table, chosen), (rows, _, outputs) = take.args, op.shape
    if table.const is None or take.op["axis"] or table.shape[1:] != matrices.shape[1:]:
        return None
    experts = table.shape[0]
    if not is_static([rows]) or experts > min(rows, _MOST_EXPERTS):
        return None
    turned = g.transpose(table, (2, 0, 1) if op["transpose_b"] else (1, 0, 2))
    operands = (
        g.reshape(x, (rows, turned.shape[0])),
        g.reshape(turned, (turned.shape[0], experts * outputs)),
    )
    flags = {"transpose_a": False, "transpose_b": False}
    every = g.call("matmul", Type((rows, experts * outputs), FLOAT32), *operands, **flags)
    firsts = g.each("small_mul", g.call("range", Type((rows,), INT32)), experts)
    places = g.each("add", firsts, g.reshape(chosen, (rows,)))
    return g.reshape(g.take(g.reshape(every, (rows * experts, outputs)), places), op.shape)


EXPERTS = pass_by_op(
    "recognise mixtures of experts",
    {"grouped_matmul": _in_rounds, "matmul": _gathered_weights},
    ("grouped_matmul", "take"),
)
