"""Writes attention to a cache as LiteRT operators that read only the cache's unmasked start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from jaxcross.converters.exporters.litert.graph import Subgraph
from jaxcross.converters.ir.graph import BOOL, FLOAT32, INT32, Node, Type
from jaxcross.converters.ir.ops.caches import HIDDEN, CachePart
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


def _add(
    g: Subgraph, op: str, *xs: int, sizes: Sequence[int], options: Any = None, dtype: Any = FLOAT32
) -> int:
    """Adds an operator whose result has a dynamic size, -1 in `sizes`: the keys in use."""
    out = Type(tuple(_STRIDE if size < 0 else size for size in sizes), dtype)
    y = g.add(op, *xs, out=out, options=options)
    g.table.tensors[y].shapeSignature = list(sizes)
    return y


def _start_of(g: Subgraph, x: int, axis: int, count: int) -> int:
    """The first `count` elements of x along an axis. Layers share equal slices and sizes."""
    sizes = tuple(-1 if other == axis else size for other, size in enumerate(g.types[x].shape))
    if (sizes, count) not in g.tensors:
        each = [count if size < 0 else g.constant([size]) for size in sizes]
        out, options = Type((len(sizes),), INT32), schema.ConcatenationOptionsT(0)
        g.tensors[sizes, count] = g.add("CONCATENATION", *each, out=out, options=options)
    if (key := ("start", x, axis, count)) not in g.tensors:
        vectors = g.constant([0] * len(sizes)), g.tensors[sizes, count]
        g.tensors[key] = _add(g, "SLICE", x, *vectors, sizes=sizes, dtype=g.types[x].dtype)
    return g.tensors[key]


def _vector(g: Subgraph, op: str, *xs: int, options: Any = None, size: int = 1) -> int:
    return g.add(op, *xs, out=Type((size,), INT32), options=options)


def _start_of_part(
    g: Subgraph, whole: int, part: CachePart, axis: int, count: int, *new: int
) -> int:
    """The first `count` positions of a layer's part, with the `new` rows at their start.

    The rows are gathered, since SLICE takes at most five axes and RESHAPE would copy the whole.
    """
    if (key := ("part", whole, part, count, *new)) in g.tensors:
        return g.tensors[key]
    lead, trail = part.sizes[: part.axis + 1], part.sizes[part.axis + 1 :]
    table = np.moveaxis(np.indices(lead), 0, -1).reshape(-1, lead[-1], len(lead))
    places, sizes = _start_of(g, g.constant(table), 1, count), (len(table), -1, len(lead))
    offset, adding = g.constant(part.starts[: len(lead)]), schema.AddOptionsT()
    places = _add(g, "ADD", places, offset, sizes=sizes, options=adding, dtype=INT32)
    x = _add(g, "GATHER_ND", whole, places, sizes=(len(table), -1, *trail))
    shape = [-1 if other == axis else size for other, size in enumerate(part.shape)]
    x = _add(g, "RESHAPE", x, g.constant(shape), sizes=shape)
    along = g.constant(np.arange(4) == axis)
    starts = _vector(g, "MUL", along, new[1], options=schema.MulOptionsT(), size=4)
    g.tensors[key] = _add(g, "DYNAMIC_UPDATE_SLICE", x, new[0], starts, sizes=shape)
    return g.tensors[key]


def _with_filled_keys(g: Subgraph, node: Node, scores: int, count: int) -> tuple[int, int]:
    """Puts the skipped keys' scores back if some query has none far above theirs, the fill.

    Returns the scores, and the number of keys that they cover.
    """
    fill, rows, dropping = node.op["fill"], node.op.shape[:3], schema.ReducerOptionsT(False)
    top = g.add("REDUCE_MAX", scores, g.constant([3]), out=Type(rows, FLOAT32), options=dropping)
    low = g.add("REDUCE_MIN", top, g.constant([0, 1, 2]), out=Type((), FLOAT32), options=dropping)
    is_above = g.add("GREATER", low, g.constant([fill / 2], FLOAT32), out=Type((1,), BOOL))
    needed = _vector(g, "SELECT_V2", is_above, count, g.constant(node.args[3].shape[3:]))
    more = _vector(g, "SUB", needed, count, options=schema.SubOptionsT())
    at_end, out = g.constant(np.arange(8).reshape(4, 2) == 7), Type((4, 2), INT32)
    widths = g.add("MUL", at_end, more, out=out, options=schema.MulOptionsT())
    return _add(g, "PADV2", scores, widths, g.constant(fill, FLOAT32), sizes=(*rows, -1)), needed


def cached_attention(g: Subgraph, node: Node, q: int, k: int, v: int, bias: int, *new: int) -> int:
    """Writes `cached_attention`, for static sizes and as many query heads as key heads."""
    count, orders = _keys_in_use(g, bias), node.op["orders"]
    if new:
        if (key := ("written", count, new[2], node.args[4].shape[orders[0][2]])) not in g.tensors:
            end = _vector(g, "ADD", new[2], g.constant(key[3:]), options=schema.AddOptionsT())
            g.tensors[key] = _vector(g, "MAXIMUM", count, end)
        count = g.tensors[key]

    def used(index: int, count: int) -> int:
        x, order = (k, v)[index], orders[index]
        if new:
            x = _start_of_part(g, x, node.op["parts"][index], order[2], count, new[index], new[2])
        else:
            x = _start_of(g, x, order[2], count)
        if list(order) == sorted(order):
            return x
        sizes = [g.table.tensors[x].shapeSignature[axis] for axis in order]
        return _add(g, "TRANSPOSE", x, g.constant(order), sizes=sizes)

    keys, values = used(0, count), None if "fill" in node.op.params else used(1, count)
    scale, sizes = g.constant(node.op["scale"], FLOAT32), (*node.op.shape[:3], -1)
    q = g.add("MUL", q, scale, out=g.types[q], options=schema.MulOptionsT())
    y = _add(
        g, "BATCH_MATMUL", q, keys, sizes=sizes, options=schema.BatchMatMulOptionsT(False, True)
    )
    part = _start_of(g, bias, 3, count)
    if node.op["masking"] is not Masking.REPLACES:
        y = _add(g, "ADD", y, part, sizes=sizes, options=schema.AddOptionsT())
    if node.op["masking"] is not Masking.ADDS:
        if ("hidden", part) not in g.tensors:
            lowest, out = g.constant(ABSORBING, FLOAT32), Type(g.types[part].shape, BOOL)
            g.tensors["hidden", part] = hidden = g.add("LESS_EQUAL", part, lowest, out=out)
            g.table.tensors[hidden].shapeSignature = g.table.tensors[part].shapeSignature
        fill = g.constant(node.op["fill"], FLOAT32) if "fill" in node.op.params else part
        y = _add(g, "SELECT_V2", g.tensors["hidden", part], fill, y, sizes=sizes)
    if values is None:
        y, count = _with_filled_keys(g, node, y, count)
        values = used(1, count)
    y = _add(g, "SOFTMAX", y, sizes=sizes, options=schema.SoftmaxOptionsT(1.0))
    return g.add("BATCH_MATMUL", y, values, options=schema.BatchMatMulOptionsT())
