"""The ops that TensorFlow.js 4.22 computes exactly on cpu and wasm, and workarounds.

What the table leaves out for bool, and `log1p` and `erf`, is wrong or inexact on one of the two.
BitwiseAnd is listed by the converter, but the graph executor cannot find its operands.
"""

from __future__ import annotations

import math

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, INT32, Node, Type, Value
from jaxcross.converters.ir.ops.arrays import slice_bounds
from jaxcross.converters.ir.ops.layers import WINDOWS
from jaxcross.converters.lowering.target import Target, dtypes, table
from jaxcross.converters.passes import workarounds
from jaxcross.converters.passes.empty_arrays import never_empty
from jaxcross.converters.passes.nan_guards import LosesNan
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op
from jaxcross.converters.passes.shaders import EXACT_IN_FLOAT

BOOL = dtypes("bool")
INT = dtypes("int32")
FLOAT = dtypes("float32")
ALL = BOOL | INT | FLOAT


def _floor_div(g: Rewriter, node: Node) -> Value:
    """Corrects wasm's integer division, which goes through float32, with its exact remainder."""
    x, y = node.args
    multiple, known = g.each("sub", x, g.each("floor_mod", x, y)), y.const
    if known is not None and np.all((known >= 2**31 // EXACT_IN_FLOAT) & (known & known - 1 == 0)):
        return g.each("floor_div", multiple, y)
    short = g.each("sub", multiple, g.each("small_mul", node.outs[0], y))
    return g.each("add", node.outs[0], g.each("floor_div", short, y))


def _pow(g: Rewriter, node: Node) -> Value | None:
    """Corrects 1 to the power NaN, and 1 or -1 to an infinite power: NaN in JavaScript."""
    x, y = node.args
    if (y.scalar is not None and np.isfinite(y.scalar)) or (
        x.scalar is not None and abs(x.scalar) != 1
    ):
        return None
    base = g.each("choose", g.each("abs", x), x, g.each("eq", g.each("abs", y), math.inf))
    return g.each("choose", 1, node.outs[0], g.each("eq", base, 1))


def _sin(g: Rewriter, node: Node) -> Value:
    """Takes the sine of |x|, as wasm adds a turn to a negative angle and so loses digits."""
    (x,) = node.args
    y = g.each("sin", g.each("abs", x))
    return g.each("choose", g.each("neg", y), y, g.each("lt", x, 0))


def _slice(g: Rewriter, node: Node) -> Value | None:
    """Gathers a strided slice of non-floats, which wasm's StridedSlice would read as float32."""
    op, (x,) = node.op, node.args
    if op.dtype == FLOAT32 or all(step == 1 for step in op["strides"] or ()):
        return None
    starts, _, steps = slice_bounds(op)
    for axis, (start, step, count) in enumerate(zip(starts, steps, op.shape, strict=True)):
        if count != x.shape[axis]:
            first, stride = (
                g.call("dim_as_value", Type((), INT32), dim=d) if not isinstance(d, int) else d
                for d in (start, step)
            )
            places = g.each(
                "add", g.each("small_mul", g.call("range", Type((count,), INT32)), stride), first
            )
            x = g.take(x, places, axis)
    return x


def _pad_edges(g: Rewriter, node: Node) -> Value | None:
    """Pads integers with 0 and adds the fill, since wasm passes a fill through float32."""
    x, value = node.args
    if x.dtype != INT32 or (value.scalar is not None and abs(int(value.scalar)) <= EXACT_IN_FLOAT):
        return None
    (padded,) = g.apply(node.op, [g.each("sub", x, value), g.constant(0, INT32)])
    return g.each("add", padded, value)


TARGET = Target(
    name="tfjs",
    dtypes=ALL,
    interface=dtypes("complex64"),
    kernels=table(
        ("broadcast reshape transpose concatenate slice slice_at take cast", ALL),
        ("and or not reduce_and reduce_or", BOOL),
        # On cpu, integer Mul is computed in doubles, so it is exact only as `small_mul`.
        ("dim_as_value range floor_div floor_mod small_mul largest_indices", INT),
        ("add sub max min eq ne lt le gt ge reduce_sum reduce_max reduce_min", INT | FLOAT),
        ("choose rev pad_edges cumsum sum_rows", INT | FLOAT),
        ("mul div neg abs square pow sqrt rsqrt exp expm1 log logistic", FLOAT),
        ("sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh", FLOAT),
        ("floor ceil round_even floor_mod reduce_prod cumprod first_largest", FLOAT),
        ("matmul conv2d depthwise_conv2d conv2d_transpose conv3d max_pool avg_pool", FLOAT),
        ("mean softmax relu relu6 complex", FLOAT),
    ),
)

WORKAROUNDS = {
    "broadcast": workarounds.broadcast_by_axis,
    **dict.fromkeys(("conv2d", "depthwise_conv2d", "conv3d"), workarounds.same_padding_apart),
    "floor_div": _floor_div,
    "max": workarounds.keep_nan,
    "max_pool": workarounds.max_pool,
    "min": workarounds.keep_nan,
    "pad_edges": _pad_edges,
    "pow": _pow,
    "sin": _sin,
    "slice": _slice,
}

_NEVER_EMPTY = never_empty(
    *("broadcast", "choose", "slice", "take", "transpose", "rev", "sum_rows", "matmul", "softmax"),
    *("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "mean"),
    *("cumsum", "cumprod", "first_largest", "largest_indices", *WINDOWS),
)

# XNNPACK clamps what these give, and the clamp of NaN is a number on some processors.
LOSES_NAN = LosesNan(("relu", "relu6", "max_pool", "avg_pool"))

PIPELINE = Pipeline(
    TARGET,
    pass_by_op("work around TensorFlow.js", WORKAROUNDS),
    (_NEVER_EMPTY,),
    closed=True,
    loses_nan=LOSES_NAN,
)
