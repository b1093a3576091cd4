"""Writes the ops on a key-value cache as ONNX operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcross.converters.exporters.onnx import layers
from jaxcross.converters.exporters.onnx.graph import OnnxGraph
from jaxcross.converters.ir.graph import BOOL, FLOAT32, INT32, Node
from jaxcross.converters.ir.ops.caches import HIDDEN, CachePart


def _keys_in_use(g: OnnxGraph, bias: str, length: int) -> str:
    """The number of keys up to the last that any query sees."""
    if ("shown", bias) not in g.tensors:
        least = g.add(
            "Sub", layers.reduced(g, "ReduceMax", bias, [3], True), g.constant(HIDDEN, FLOAT32)
        )
        seen = g.cast(g.add("Not", g.add("Less", bias, least)), FLOAT32)
        places = g.add("Mul", seen, g.constant(np.arange(1, length + 1), FLOAT32))
        last = layers.reduced(g, "ReduceMax", g.add("Reshape", places, g.constant([-1])), [0], True)
        g.tensors["shown", bias] = g.cast(last, np.int64)
    return g.tensors["shown", bias]


def _start_of_part(
    g: OnnxGraph, whole: str, part: CachePart, axis: int, count: str, *new: str
) -> str:
    """The first `count` positions of a layer's part, with the `new` rows, their start and end."""
    along = np.arange(len(part.sizes)) == part.axis

    def bound(others: Any, position: str) -> str:
        return g.add("Where", g.constant(along, BOOL), position, g.constant(others))

    def between(start: str, end: str) -> str:
        bounds = bound(part.starts, start), bound(np.add(part.starts, part.sizes), end)
        shape = g.constant([-1 if a == axis else size for a, size in enumerate(part.shape)])
        return g.add("Reshape", g.add("Slice", whole, *bounds), shape)

    rows, start, end = new
    return g.add("Concat", between(g.constant([0]), start), rows, between(end, count), axis=axis)


def _with_filled_keys(
    g: OnnxGraph, scores: str, count: str, keys: int, fill: float
) -> tuple[str, str]:
    """Puts the skipped keys' scores back if some query has none far above theirs, the fill.

    Returns the scores, and the number of keys that they cover.
    """
    lowest = g.add("ReduceMin", layers.reduced(g, "ReduceMax", scores, [3], True), keepdims=0)
    is_above = g.add("Greater", lowest, g.constant(fill / 2, FLOAT32))
    needed = g.add("Where", is_above, count, g.constant([keys]))
    widths = g.add("Concat", g.constant([0] * 7), g.add("Sub", needed, count), axis=0)
    return g.add("Pad", scores, widths, g.constant(fill, FLOAT32)), needed


def _cached_attention(
    g: OnnxGraph, node: Node, q: str, k: str, v: str, bias: str, *new: str
) -> str:
    """Attends to the keys in use. Heads that share their keys become one head with more queries."""
    (_, heads, length, depth), orders = node.args[0].shape, node.op["orders"]
    stored = node.op["parts"][0].shape if new else node.args[1].shape
    groups, keys = (stored[axis] for axis in orders[0][1:3])
    count = _keys_in_use(g, bias, keys)
    if new:
        start = g.wide(node.args[6])
        span = start, g.add("Add", start, g.constant([node.args[4].shape[orders[0][2]]]))
        count = g.add("Max", count, span[1])
    bias = g.add("Slice", bias, g.constant([0]), count, g.constant([3]))

    def used(index: int, count: str, *axes: int) -> str:
        x, order = (k, v)[index], orders[index]
        if new:
            x = _start_of_part(g, x, node.op["parts"][index], order[2], count, new[index], *span)
        else:
            x = g.add("Slice", x, g.constant([0]), count, g.constant([order[2]]))
        moved = [order[axis] for axis in axes]
        return x if moved == sorted(moved) else g.add("Transpose", x, perm=moved)

    def shaped(x: str, lead: str, last: str) -> str:
        return g.add("Reshape", x, g.add("Concat", lead, last, axis=0, named=False), named=False)

    grouped = g.constant([0, groups, -1])
    apart = g.constant([0, heads, -1])
    rows = g.add("Mul", q, g.constant(node.op["scale"], FLOAT32))
    rows = rows if groups == heads else shaped(rows, grouped, g.constant([depth]))
    scores = g.add("MatMul", rows, used(0, count, 0, 1, 3, 2))
    regroups = groups != heads and (length != 1 or node.args[3].shape[1] != 1)
    scores = shaped(scores, apart, count) if regroups else scores
    scores = layers.masked(g, node.op, scores, bias)
    if "fill" in node.op.params:
        scores, count = _with_filled_keys(g, scores, count, keys, node.op["fill"])
    scores = g.add("Softmax", scores)
    y = g.add(
        "MatMul",
        shaped(scores, grouped, count) if regroups else scores,
        used(1, count, 0, 1, 2, 3),
    )
    return y if groups == heads else shaped(y, apart, g.constant(node.op.shape[3:]))


def grouped_query_attention(g: OnnxGraph, node: Node, *operands: str) -> list[str]:
    """Writes GroupQueryAttention. All texts count as equally long, and the bias hides padding."""
    *new, past_keys, past_values, bias = operands
    q, k, v = new if len(new) == 3 else (*new, "", "")
    if (key := ("lengths", bias)) not in g.tensors:
        total = g.cast(g.add("Shape", bias, start=3), INT32)
        last = g.add("Sub", total, g.constant(1, INT32))
        g.tensors[key] = g.add("Expand", last, g.add("Shape", q, end=1))
        g.tensors[key, "total"] = g.add("Squeeze", total)
    inputs = q, k, v, past_keys, past_values, g.tensors[key], g.tensors[key, "total"], "", "", ""
    attributes = {
        "domain": "com.microsoft",
        "num_heads": node.op["heads"],
        "kv_num_heads": node.args[-2].shape[1],
        "scale": node.op["scale"],
    }
    return g.add_many("GroupQueryAttention", [*inputs, bias], 3, attributes)


KERNELS: dict[str, Callable[..., str]] = {
    "set_at": lambda g, node, x, at, update: g.add("ScatterND", x, g.wide(node.args[1]), update),
    "cached_attention": _cached_attention,
}
