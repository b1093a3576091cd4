"""TensorFlow.js 4.22, on its cpu and wasm back ends.

What the table leaves out for bool, and `log1p` and `erf`, is wrong or inexact on one of the two.
BitwiseAnd is listed by the converter, but the graph executor cannot find its operands.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from jaxcross.converters.plain_tf.kernels import KERNELS, Call, Tensor
from jaxcross.converters.plain_tf.targets import guards
from jaxcross.converters.plain_tf.targets.target import Target, dtypes, table

BOOL = dtypes("bool")
INT = dtypes("int32")
FLOAT = dtypes("float32")
ALL = BOOL | INT | FLOAT

# float32 holds every integer up to this one.
_EXACT_IN_FLOAT = 2**24


def _floor_div(call: Call, x: Tensor, y: Tensor) -> Tensor:
    """wasm divides integers as float32, but its remainder is exact."""
    multiple, known = x - tf.math.floormod(x, y), call.args[1].const
    if known is not None and np.all((known >= 2**31 // _EXACT_IN_FLOAT) & (known & known - 1 == 0)):
        return tf.math.floordiv(multiple, y)
    guess = tf.math.floordiv(x, y)
    return guess + tf.math.floordiv(multiple - guess * y, y)


def _pow(call: Call, x: Tensor, y: Tensor) -> Tensor:
    """JavaScript takes 1 to the power NaN, and 1 or -1 to an infinite power, as NaN."""
    power, (base, exponent) = tf.pow(x, y), (arg.scalar for arg in call.args)
    if (exponent is not None and np.isfinite(exponent)) or (base is not None and abs(base) != 1):
        return power
    return tf.where(tf.equal(tf.where(tf.equal(tf.abs(y), np.inf), tf.abs(x), x), 1.0), 1.0, power)


def _slice(call: Call, x: Tensor) -> Tensor:
    """wasm's StridedSlice takes every tensor for float32 once it has to step."""
    if call.dtype == tf.float32 or all(step == 1 for step in call["strides"] or ()):
        return KERNELS["slice"](call, x)
    bounds = zip(call["start_indices"], call["limit_indices"], call["strides"], strict=True)
    for axis, (start, limit, step) in enumerate(bounds):
        if call.op.shape[axis] != call.args[0].shape[axis]:
            places = tf.range(*map(call.sizes.size, (start, limit, step)))
            x = tf.raw_ops.GatherV2(params=x, indices=places, axis=axis)
    return x


def _pad_edges(call: Call, x: Tensor, value: Tensor) -> Tensor:
    """wasm passes the value through float32."""
    known = call.args[1].scalar
    if call.dtype != tf.int32 or (known is not None and abs(int(known)) <= _EXACT_IN_FLOAT):
        return KERNELS["pad_edges"](call, x, value)
    return KERNELS["pad_edges"](call, x - value, tf.constant(0)) + value


TFJS = Target(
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
        ("mean softmax relu relu6 bias_add complex", FLOAT),
    ),
    overrides={
        "floor_div": _floor_div,
        "max": guards.keep_nan,
        "max_pool": guards.max_pool,
        "min": guards.keep_nan,
        "pad_edges": _pad_edges,
        "pow": _pow,
        "slice": _slice,
    },
)
