"""Each op of the IR as LiteRT operators: `kernel(subgraph, node, *operands)` gives its result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from jaxcross.converters.exporters.litert.caches import cached_attention
from jaxcross.converters.exporters.litert.graph import Subgraph, tensor_type
from jaxcross.converters.ir.graph import FLOAT32, INT32, Node, Type, Value, is_static

Kernel = Callable[..., int]

_MANY_ELEMENTS = 1024
_MOST_COPIES = 4096  # Each copy along an axis takes an index in the file.

_SAME = {
    **{
        name: name.upper()
        for name in """
            abs atan2 bitcast ceil cos exp floor floor_mod imag log logistic neg pow real
            relu relu6 rsqrt sin sqrt square tanh
        """.split()  # noqa: SIM905 (a list would take a line for each name)
    },
    "and": "LOGICAL_AND",
    "eq": "EQUAL",
    "ge": "GREATER_EQUAL",
    "gt": "GREATER",
    "le": "LESS_EQUAL",
    "lt": "LESS",
    "max": "MAXIMUM",
    "min": "MINIMUM",
    "ne": "NOT_EQUAL",
    "not": "LOGICAL_NOT",
    "or": "LOGICAL_OR",
    "round_even": "ROUND",
    "shift_right": "RIGHT_SHIFT",
    "xor": "BITWISE_XOR",
}


def _plain(op: str, options: Callable[[Node], Any] = lambda node: None) -> Kernel:
    return lambda g, node, *xs: g.add(op, *xs, options=options(node))


def _sized(op: str, options: Callable[[Node], Any] = lambda node: None) -> Kernel:
    return lambda g, node, *xs: g.add(op, *xs, *map(g.read, node.sizes), options=options(node))


def _reduction(op: str) -> Kernel:
    def kernel(g: Subgraph, node: Node, x: int) -> int:
        options = schema.ReducerOptionsT(len(node.op.shape) == len(node.args[0].shape))
        return g.add(op, x, g.constant(node.op["axes"]), options=options)

    return kernel


def _in_shape(g: Subgraph, vector: Value, shape: tuple[int, ...]) -> int:
    if vector.const is not None:
        return g.constant(vector.const.reshape(shape))
    return g.reshape(g.read(vector), shape)


def _reshape(g: Subgraph, node: Node, x: int) -> int:
    (shape,) = node.sizes
    if shape.const is None:
        return g.add("RESHAPE", x, g.read(shape))
    stored = g.table.tensors[x]
    if stored.buffer and stored.quantization is None:  # The GPU delegate reshapes no constant.
        return g.tensor(node.op.outs[0], "constant", buffer=stored.buffer)
    vector = [g.read(shape)] if node.op.shape else []
    return g.add("RESHAPE", x, *vector, options=schema.ReshapeOptionsT(shape.const.tolist()))


def _repeated(g: Subgraph, node: Node, x: int) -> int | None:
    """Broadcasts a large array by GATHER, which copies whole rows where BROADCAST_TO does not."""
    shape, dtype, given = node.op.shape, node.op.dtype, list(node.args[0].shape)
    is_large = is_static(shape) and math.prod(shape) >= _MANY_ELEMENTS
    if not (given and is_large and node.op.params.get("gathers", True)):
        return None
    axes = [axis for axis, dim in enumerate(shape) if dim != given[axis]]
    if not axes or any(shape[axis] > _MOST_COPIES for axis in axes):
        return None
    for axis in reversed(axes):
        given[axis], zeros = shape[axis], g.constant([0] * shape[axis])
        out, options = Type(tuple(given), dtype), schema.GatherOptionsT(axis)
        x = g.add("GATHER", x, zeros, out=out, options=options)
    return x


def _broadcast(g: Subgraph, node: Node, x: int) -> int:
    if not node.op.params.get("tiles"):
        if not node.args[0].shape and node.op.dtype in (FLOAT32, INT32):
            return g.add("FILL", g.read(*node.sizes), x)  # BROADCAST_TO takes 16 ns an element.
        return _repeated(g, node, x) or g.add("BROADCAST_TO", x, g.read(*node.sizes))
    pairs = zip(node.op.shape, node.args[0].shape, strict=True)
    return g.add("TILE", x, g.constant([size // given for size, given in pairs]))


def _pad_edges(g: Subgraph, node: Node, x: int, value: int) -> int:
    widths, known = _in_shape(g, node.sizes[0], (len(node.op.shape), 2)), node.args[1].scalar
    if known is not None and not any(known.tobytes()):
        return g.add("PAD", x, widths)
    return g.add("PADV2", x, widths, value)


def _largest_indices(g: Subgraph, node: Node, x: int) -> int:
    outputs = [g.tensor(node.op.outs[0], "topk_v2") for _ in ("values", "indices")]
    g.connect("TOPK_V2", [x, _in_shape(g, node.sizes[0], ())], outputs, None)
    return outputs[1]


def _max_rows(g: Subgraph, node: Node, rows: int, at: int) -> int:
    flat = g.add("RESHAPE", at, g.constant([-1]), out=Type(node.args[1].shape[:1], INT32))
    (shape,) = node.sizes
    if shape.const is None:
        count = g.add(
            "SLICE", g.read(shape), g.constant([0]), g.constant([1]), out=Type((1,), INT32)
        )
    else:
        count = g.constant(shape.const[:1])
    return g.add("UNSORTED_SEGMENT_MAX", rows, flat, count)


def _rotate_left(g: Subgraph, node: Node, x: int) -> int:
    """Shifts right as uint32, which brings in zeros. ADD takes no such dtype."""
    bits, words = node.op["bits"], Type(node.op.shape, np.dtype(np.uint32))
    amount = g.constant(32 - bits, words.dtype)
    low = g.add("BITCAST", g.add("RIGHT_SHIFT", g.add("BITCAST", x, out=words), amount, out=words))
    high = g.add("MUL", x, g.constant(2**bits), options=schema.MulOptionsT())
    return g.add("ADD", high, low, options=schema.AddOptionsT())


def _require(g: Subgraph, node: Node, holds: int) -> int:
    """Raises through a GATHER out of bounds. LiteRT runs every operator, even an unused one."""
    index = g.add("SUB", g.constant([1]), holds, options=schema.SubOptionsT())
    return g.add("GATHER", g.constant([1]), index, options=schema.GatherOptionsT(0))


def _complex(g: Subgraph, node: Node, *parts: int) -> int:
    """Makes complex numbers by bitcasting pairs of floats, as no operator makes them directly."""
    pairs = Type((*node.op.shape, 2), node.args[0].dtype)
    options = schema.PackOptionsT(2, len(node.op.shape))
    return g.add("BITCAST", g.add("PACK", *parts, out=pairs, options=options))


def _floor_div(g: Subgraph, node: Node, *xs: int) -> int:
    """With `by_div`, rounds towards zero, and leaves the rest to the ops that follow."""
    if node.op.params.get("by_div"):
        return g.add("DIV", *xs, options=schema.DivOptionsT())
    return g.add("FLOOR_DIV", *xs)


def _leaky_relu(g: Subgraph, node: Node, x: int) -> int:
    """Scales the negative elements. That also gives an ELU its factor, which ELU does not take."""
    alpha = node.op["alpha"]
    return x if alpha == 1 else g.add("LEAKY_RELU", x, options=schema.LeakyReluOptionsT(alpha))


KERNELS: dict[str, Kernel] = {
    **{name: _plain(op) for name, op in _SAME.items()},
    "add": _plain("ADD", lambda node: schema.AddOptionsT()),
    "sub": _plain("SUB", lambda node: schema.SubOptionsT()),
    "mul": _plain("MUL", lambda node: schema.MulOptionsT()),
    "small_mul": _plain("MUL", lambda node: schema.MulOptionsT()),
    "div": _plain("DIV", lambda node: schema.DivOptionsT()),
    "floor_div": _floor_div,
    "gelu": _plain("GELU", lambda node: schema.GeluOptionsT(node.op["approximate"])),
    "leaky_relu": _leaky_relu,
    "elu": lambda g, node, x: _leaky_relu(g, node, g.add("ELU", x)),
    "softmax": _plain("SOFTMAX", lambda node: schema.SoftmaxOptionsT(1.0)),
    "choose": lambda g, node, yes, no, condition: g.add("SELECT_V2", condition, yes, no),
    "cast": _plain("CAST"),
    "complex": _complex,
    "reduce_sum": _reduction("SUM"),
    "reduce_prod": _reduction("REDUCE_PROD"),
    "reduce_max": _reduction("REDUCE_MAX"),
    "reduce_min": _reduction("REDUCE_MIN"),
    "reduce_and": _reduction("REDUCE_ALL"),
    "reduce_or": _reduction("REDUCE_ANY"),
    "mean": _reduction("MEAN"),
    "cumsum": lambda g, node, x: g.add(
        "CUMSUM",
        x,
        g.constant(node.op["axis"]),
        options=schema.CumsumOptionsT(reverse=bool(node.op["reverse"])),
    ),
    "first_largest": lambda g, node, x: g.add(
        "ARG_MAX", x, g.constant(node.op["axis"]), options=schema.ArgMaxOptionsT(tensor_type(INT32))
    ),
    "largest_indices": _largest_indices,
    "dim_as_value": lambda g, node: _in_shape(g, node.sizes[0], ()),
    "size_of": lambda g, node, x: g.add(
        "STRIDED_SLICE",
        g.shape_of(x),
        *(g.constant([at]) for at in (node.op["axis"], node.op["axis"] + 1, 1)),
        options=schema.StridedSliceOptionsT(),
    ),
    "range": lambda g, node: g.add(
        "RANGE", g.constant(0), _in_shape(g, node.sizes[0], ()), g.constant(1)
    ),
    "require": _require,
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": lambda g, node, x: g.add("TRANSPOSE", x, g.constant(node.op["permutation"])),
    "rev": lambda g, node, x: g.add("REVERSE_V2", x, g.constant(node.op["dimensions"])),
    "concatenate": _plain(
        "CONCATENATION", lambda node: schema.ConcatenationOptionsT(node.op["dimension"])
    ),
    "slice": _sized("STRIDED_SLICE", lambda node: schema.StridedSliceOptionsT()),
    "slice_at": _sized("SLICE"),
    "pad_edges": _pad_edges,
    "update_slice": _plain("DYNAMIC_UPDATE_SLICE"),
    "cached_attention": cached_attention,
    "take": _plain("GATHER", lambda node: schema.GatherOptionsT(node.op["axis"])),
    "rotate_left": _rotate_left,
    "max_rows": _max_rows,
    "sum_rows": lambda g, node, rows, at: g.add("SCATTER_ND", at, rows, g.read(*node.sizes)),
}
