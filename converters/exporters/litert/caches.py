"""Writes attention to a cache as LiteRT operators that read only the cache's unmasked start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from jaxcross.converters.exporters.litert.graph import Subgraph
from jaxcross.converters.ir.graph import BOOL, FLOAT32, INT32, Node, Type
from jaxcross.converters.ir.ops.caches import HIDDEN
from jaxcross.converters.ir.ops.layers import ABSORBING, Masking

# The length grows in steps of this, since LiteRT plans its memory anew whenever a size changes.
_STRIDE = 64


def _keys_in_use(g: Subgraph, bias: int) -> int:
    """The number of keys that covers all that any query sees, as a vector of one element."""
    if ("shown", bias) not in g.tensors:
        shape = g.types[bias].shape

        def largest(x: int, axes: Sequence[int]) -> int:
            kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
            out, options = Type(kept, g.types[x].dtype), schema.ReducerOptionsT(True)
            return g.add("REDUCE_MAX", x, g.constant(axes), out=out, options=options)

        gap = g.add(
            "SUB", largest(bias, [3]), bias, out=g.types[bias], options=schema.SubOptionsT()
        )
        hidden = g.add("GREATER", gap, g.constant(HIDDEN, FLOAT32), out=Type(shape, BOOL))
        ends = g.constant(np.minimum((np.arange(shape[3]) // _STRIDE + 1) * _STRIDE, shape[3]))
        needed = g.add("SELECT_V2", hidden, g.constant(1), ends, out=Type(shape, INT32))
        g.tensors["shown", bias] = g.reshape(largest(needed, range(4)), (1,))
    return g.tensors["shown", bias]


def _add(g: Subgraph, op: str, *xs: int, sizes: Sequence[int], options: Any = None) -> int:
    """Adds an operator whose result has a dynamic size, -1 in `sizes`: the keys in use."""
    out = Type(tuple(_STRIDE if size < 0 else size for size in sizes), FLOAT32)
    y = g.add(op, *xs, out=out, options=options)
    g.table.tensors[y].shapeSignature = list(sizes)
    return y


def _start_of(g: Subgraph, x: int, axis: int, count: int) -> int:
    """The first `count` elements of x along an axis. Layers share equal slices and sizes."""
    sizes = tuple(-1 if other == axis else size for other, size in enumerate(g.types[x].shape))
    if (sizes, count) not in g.tensors:
        each = [count if size < 0 else g.constant([size]) for size in sizes]
        out, options = Type((4,), INT32), schema.ConcatenationOptionsT(0)
        g.tensors[sizes, count] = g.add("CONCATENATION", *each, out=out, options=options)
    if (key := ("start", x, axis, count)) not in g.tensors:
        vectors = g.constant([0] * 4), g.tensors[sizes, count]
        g.tensors[key] = _add(g, "SLICE", x, *vectors, sizes=sizes)
    return g.tensors[key]


def cached_attention(g: Subgraph, node: Node, q: int, k: int, v: int, bias: int) -> int:
    """Writes `cached_attention`, for static sizes and as many query heads as key heads."""
    count = _keys_in_use(g, bias)

    def used(x: int, order: Sequence[int]) -> int:
        part = _start_of(g, x, order[2], count)
        if list(order) == sorted(order):
            return part
        sizes = [g.table.tensors[part].shapeSignature[axis] for axis in order]
        return _add(g, "TRANSPOSE", part, g.constant(order), sizes=sizes)

    k, v = map(used, (k, v), node.op["orders"])
    scale, sizes = g.constant(node.op["scale"], FLOAT32), (*node.op.shape[:3], -1)
    q = g.add("MUL", q, scale, out=g.types[q], options=schema.MulOptionsT())
    y = _add(g, "BATCH_MATMUL", q, k, sizes=sizes, options=schema.BatchMatMulOptionsT(False, True))
    part = _start_of(g, bias, 3, count)
    if node.op["masking"] is not Masking.REPLACES:
        y = _add(g, "ADD", y, part, sizes=sizes, options=schema.AddOptionsT())
    if node.op["masking"] is not Masking.ADDS:
        if ("hidden", part) not in g.tensors:
            lowest, out = g.constant(ABSORBING, FLOAT32), Type(g.types[part].shape, BOOL)
            g.tensors["hidden", part] = hidden = g.add("LESS_EQUAL", part, lowest, out=out)
            g.table.tensors[hidden].shapeSignature = g.table.tensors[part].shapeSignature
        y = _add(g, "SELECT_V2", g.tensors["hidden", part], part, y, sizes=sizes)
    y = _add(g, "SOFTMAX", y, sizes=sizes, options=schema.SoftmaxOptionsT(1.0))
    return g.add("BATCH_MATMUL", y, v, options=schema.BatchMatMulOptionsT())
