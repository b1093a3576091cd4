"""Writes the ops on a key-value cache as ONNX operators."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jaxcross.converters.exporters.onnx import layers
from jaxcross.converters.exporters.onnx.graph import OnnxGraph
from jaxcross.converters.ir.graph import FLOAT32, Node
from jaxcross.converters.ir.ops.caches import HIDDEN


def _keys_in_use(g: OnnxGraph, bias: str, length: int) -> tuple[str, str]:
    """The number of keys up to the last that any query sees, and the bias for those keys."""
    if ("shown", bias) not in g.tensors:
        least = g.add(
            "Sub", layers.reduced(g, "ReduceMax", bias, [3], True), g.constant(HIDDEN, FLOAT32)
        )
        seen = g.cast(g.add("Not", g.add("Less", bias, least)), FLOAT32)
        places = g.add("Mul", seen, g.constant(np.arange(1, length + 1), FLOAT32))
        last = layers.reduced(g, "ReduceMax", g.add("Reshape", places, g.constant([-1])), [0], True)
        g.tensors["shown", bias] = g.cast(last, np.int64)
    count = g.tensors["shown", bias]
    return count, g.add("Slice", bias, g.constant([0]), count, g.constant([3]))


def _cached_attention(g: OnnxGraph, node: Node, q: str, k: str, v: str, bias: str) -> str:
    """Attends to the keys in use. Heads that share their keys become one head with more queries."""
    (_, heads, length, depth), (k_order, v_order) = node.args[0].shape, node.op["orders"]
    groups, keys = (node.args[1].shape[axis] for axis in k_order[1:3])
    count, bias = _keys_in_use(g, bias, keys)

    def used(x: str, order: tuple[int, ...], *axes: int) -> str:
        part = g.add("Slice", x, g.constant([0]), count, g.constant([order[2]]))
        moved = [order[axis] for axis in axes]
        return part if moved == sorted(moved) else g.add("Transpose", part, perm=moved)

    def shaped(x: str, lead: str, last: str) -> str:
        return g.add("Reshape", x, g.add("Concat", lead, last, axis=0, named=False), named=False)

    grouped = g.constant([0, groups, -1])
    apart = g.constant([0, heads, -1])
    rows = g.add("Mul", q, g.constant(node.op["scale"], FLOAT32))
    rows = rows if groups == heads else shaped(rows, grouped, g.constant([depth]))
    scores = g.add("MatMul", rows, used(k, k_order, 0, 1, 3, 2))
    regroups = groups != heads and (length != 1 or node.args[3].shape[1] != 1)
    scores = shaped(scores, apart, count) if regroups else scores
    scores = g.add("Softmax", layers.masked(g, node.op, scores, bias))
    y = g.add(
        "MatMul",
        shaped(scores, grouped, count) if regroups else scores,
        used(v, v_order, 0, 1, 2, 3),
    )
    return y if groups == heads else shaped(y, apart, g.constant(node.op.shape[3:]))


KERNELS: dict[str, Callable[..., str]] = {
    "set_at": lambda g, node, x, at, update: g.add("ScatterND", x, g.wide(node.args[1]), update),
    "cached_attention": _cached_attention,
}
