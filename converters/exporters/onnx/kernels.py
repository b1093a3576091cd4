"""Each op of the IR as ONNX operators: `kernel(graph, node, *operands)` gives its result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcross.converters.exporters.onnx import bits, caches, layers, scatter, size_checks
from jaxcross.converters.exporters.onnx.graph import OnnxGraph
from jaxcross.converters.ir.graph import BOOL, INT32, Node, is_static

Kernel = Callable[..., str]

_MANY_ELEMENTS = 512

_SAME = {
    **{
        name: name.capitalize()
        for name in """
            abs acos acosh add asin asinh atan atanh ceil cos cosh div erf exp floor log max min
            mul neg not pow relu sin sinh softmax sqrt sub tan tanh
        """.split()  # noqa: SIM905 (a list would take a line for each name)
    },
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
    "round_even": "Round",
    "small_mul": "Mul",
}


def _plain(op: str) -> Kernel:
    return lambda g, node, *xs: g.add(op, *xs)


def _bitwise(op: str) -> Kernel:
    return lambda g, node, *xs: g.add(op if node.op.dtype == BOOL else f"Bitwise{op}", *xs)


def _floor_div(g: OnnxGraph, node: Node, x: str, y: str) -> str:
    divisor, by_sign = node.args[1].const, node.op.params.get("by_sign")
    if (
        g.opset >= 18
        and not by_sign
        and divisor is not None
        and ((divisor > 0) & (divisor & divisor - 1 == 0)).all()
    ):
        # Half a word at a time, since OpenVINO 2026.5 divides and shifts integers as float32.
        masks = (g.constant(-divisor & half, divisor.dtype) for half in (0xFFFF, ~0xFFFF))
        return g.add("Add", *(g.add("Div", g.add("BitwiseAnd", x, mask), y) for mask in masks))
    towards_zero = g.add("Div", x, y)
    rest = g.add("Sub", x, g.add("Mul", towards_zero, y))
    if by_sign:
        too_high = g.add("Less", rest, g.constant(0, node.op.dtype))
    else:
        too_high = g.add("Not", g.add("Equal", rest, g.add("Mod", x, y)))
    return g.add("Sub", towards_zero, g.cast(too_high, node.op.dtype))


def _reduced(g: OnnxGraph, node: Node, op: str, x: str) -> str:
    return layers.reduced(g, op, x, node.op["axes"], len(node.op.shape) == len(node.args[0].shape))


def _reduction(op: str) -> Kernel:
    return lambda g, node, x: _reduced(g, node, op, x)


def _sum(g: OnnxGraph, node: Node, x: str) -> str:
    """Sums int32 in int64, since ONNX Runtime 1.32 saturates an int32 sum where JAX wraps."""
    if node.op.dtype != INT32:
        return _reduced(g, node, "ReduceSum", x)
    return g.cast(_reduced(g, node, "ReduceSum", g.cast(x, np.int64)), INT32)


def _logical_reduction(op: str) -> Kernel:
    return lambda g, node, x: g.add(
        "Greater", _reduced(g, node, op, g.cast(x, INT32)), g.constant(0, INT32)
    )


def _reshape(g: OnnxGraph, node: Node, x: str) -> str:
    """Reshapes, with `allowzero` if a size may be 0. Otherwise 0 would copy the operand's size."""
    (shape,) = node.sizes
    zeros: dict[str, Any] = {"allowzero": 1} if shape.const is None or 0 in shape.const else {}
    return g.add("Reshape", x, g.wide(shape), **zeros)


def _scalar(g: OnnxGraph, vector: str) -> str:
    return g.add("Reshape", vector, g.constant([]))


def _range(g: OnnxGraph, node: Node) -> str:
    return g.add(
        "Range", g.constant(0, INT32), _scalar(g, g.read(*node.sizes)), g.constant(1, INT32)
    )


def _largest_indices(g: OnnxGraph, node: Node, x: str) -> str:
    """Adds zeros that are computed from TopK's values, which must have a reader: see `unread`."""
    values, indices = g.add_many("TopK", [x, g.wide(*node.sizes)], 2, {})
    return g.add("Add", g.cast(indices, INT32), g.cast(g.add("Less", values, values), INT32))


def _size_of(g: OnnxGraph, node: Node, x: str) -> str:
    return g.cast(g.add("Shape", x, start=node.op["axis"], end=node.op["axis"] + 1), INT32)


def _rev(g: OnnxGraph, node: Node, x: str) -> str:
    axes = list(node.op["dimensions"])
    last, before_first = g.constant([-1] * len(axes)), g.constant([-(2**63)] * len(axes))
    return g.add("Slice", x, last, before_first, g.constant(axes), last)


def _slice(g: OnnxGraph, node: Node, x: str) -> str:
    starts, limits, steps = map(g.wide, node.sizes)
    return g.add("Slice", x, starts, limits, g.constant(range(len(node.op.shape))), steps)


def _pad_edges(g: OnnxGraph, node: Node, x: str, value: str) -> str:
    (widths,) = node.sizes
    order = np.arange(widths.shape[0]).reshape(-1, 2).T.ravel()
    if widths.const is not None:
        return g.add("Pad", x, g.constant(widths.const[order]), value)
    return g.add("Pad", x, g.add("Gather", g.wide(widths), g.constant(order)), value)


def _set_row(g: OnnxGraph, node: Node, x: str, row: str, index: str) -> str:
    place = g.add("Reshape", g.wide(node.args[2]), g.constant([1, 1]))
    return g.add("ScatterND", x, place, g.add("Unsqueeze", row, g.constant([0])))


def _take(g: OnnxGraph, node: Node, x: str, indices: str) -> str:
    table, places = node.args
    if len(table.shape) == 1 and (not is_static(places.shape) or places.size >= _MANY_ELEMENTS):
        return g.picked(x, indices)
    return g.add("Gather", x, indices, axis=node.op["axis"])


def _cumsum(g: OnnxGraph, node: Node, x: str) -> str:
    return g.add("CumSum", x, g.constant(node.op["axis"]), reverse=int(node.op["reverse"]))


def _number(g: OnnxGraph, node: Node, value: Any) -> str:
    return g.constant(value, node.op.dtype)


def _logistic(g: OnnxGraph, node: Node, x: str) -> str:
    """Writes Sigmoid, or exp where digits matter. Quantised, it is always Sigmoid: a table."""
    if not node.op.params.get("by_exp") or "grid" in node.op.params:
        return g.add("Sigmoid", x)
    return g.add("Reciprocal", g.add("Add", g.add("Exp", g.add("Neg", x)), _number(g, node, 1)))


def _gelu(g: OnnxGraph, node: Node, x: str) -> str:
    """Writes Gelu or, before opset 20, the decomposition that ONNX Runtime fuses."""
    if g.opset >= 20:
        return g.add("Gelu", x, approximate="tanh" if node.op["approximate"] else "none")
    if node.op["approximate"]:
        cubic = g.add("Mul", g.add("Pow", x, _number(g, node, 3)), _number(g, node, 0.044715))
        inner = g.add("Mul", g.add("Add", x, cubic), _number(g, node, math.sqrt(2 / math.pi)))
        odd = g.add("Tanh", inner)
    else:
        odd = g.add("Erf", g.add("Div", x, _number(g, node, math.sqrt(2))))
    half = g.add("Mul", x, _number(g, node, 0.5))
    return g.add("Mul", half, g.add("Add", odd, _number(g, node, 1)))


def _leaky_relu(g: OnnxGraph, node: Node, x: str) -> str:
    return x if node.op["alpha"] == 1 else g.add("LeakyRelu", x, alpha=node.op["alpha"])


def _elu(g: OnnxGraph, node: Node, x: str) -> str:
    """Avoids Elu if digits near 0 matter. Below 0, expm1(x) is 2 softsign(tanh(x / 2))."""
    if node.op.params.get("by_kernel"):
        return g.add("Elu", x, alpha=float(node.op["alpha"]))
    half = g.add("Mul", x, _number(g, node, 0.5))
    y = g.add("Max", half, g.add("Softsign", g.add("Tanh", half)))
    return _leaky_relu(g, node, g.add("Add", y, y))


KERNELS: dict[str, Kernel] = {
    **{name: _plain(op) for name, op in _SAME.items()},
    **{name: _bitwise(name.capitalize()) for name in ("and", "or", "xor")},
    **bits.KERNELS,
    **layers.KERNELS,
    **caches.KERNELS,
    "ne": lambda g, node, x, y: g.add("Not", g.add("Equal", x, y)),
    "rsqrt": lambda g, node, x: g.add("Reciprocal", g.add("Sqrt", x)),
    "relu6": lambda g, node, x: layers.activated(g, "relu6", x),
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "gelu": _gelu,
    "logistic": _logistic,
    "floor_div": _floor_div,
    # The lowering takes the remainder this way only of floats that are not negative.
    "floor_mod": lambda g, node, x, y: g.add("Mod", x, y, fmod=1),
    "choose": lambda g, node, yes, no, condition: g.add("Where", condition, yes, no),
    "cast": lambda g, node, x: g.cast(x, node.op.dtype),
    "reduce_sum": _sum,
    "reduce_prod": _reduction("ReduceProd"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_and": _logical_reduction("ReduceMin"),
    "reduce_or": _logical_reduction("ReduceMax"),
    "mean": _reduction("ReduceMean"),
    "cumsum": _cumsum,
    "first_largest": lambda g, node, x: g.cast(
        g.add("ArgMax", x, axis=node.op["axis"], keepdims=0), INT32
    ),
    "largest_indices": _largest_indices,
    "dim_as_value": lambda g, node: g.cast(_scalar(g, g.read(*node.sizes)), node.op.dtype),
    "size_of": _size_of,
    "range": _range,
    "require": size_checks.require,
    "broadcast": lambda g, node, x: g.add("Expand", x, g.wide(*node.sizes)),
    "reshape": _reshape,
    "transpose": lambda g, node, x: g.add("Transpose", x, perm=list(node.op["permutation"])),
    "rev": _rev,
    "concatenate": lambda g, node, *xs: g.add("Concat", *xs, axis=node.op["dimension"]),
    "slice": _slice,
    "slice_at": lambda g, node, x, at: g.add("Slice", x, at, g.add("Add", at, g.read(*node.sizes))),
    "pad_edges": _pad_edges,
    "take": _take,
    "set_row": _set_row,
    "sum_rows": scatter.combined_rows,
    "max_rows": scatter.combined_rows,
}
