"""LiteRT's built-in ops, as `TFLiteConverter` reaches them."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from jaxcross.converters.plain_tf.graph.ir import is_static
from jaxcross.converters.plain_tf.kernels import KERNELS, Call, Tensor
from jaxcross.converters.plain_tf.targets import guards
from jaxcross.converters.plain_tf.targets.target import Target, dtypes, table

BOOL = dtypes("bool")
INT = dtypes("int32")
FLOAT = dtypes("float32")
ALL = BOOL | INT | FLOAT


def _log(call: Call, x: Tensor) -> Tensor:
    """XNNPACK gives about 88 for infinity and for NaN, and few right digits close to 1."""
    s = (x - 1.0) / (x + 1.0)
    square = s * s
    series = s * (2.0 + square * (2 / 3 + square * (2 / 5)))
    far = tf.where(x <= np.finfo(np.float32).max, tf.math.log(x), x)
    return tf.where(square < 0.005, series, far)


def _mul(call: Call, *xs: Tensor) -> Tensor:
    """The converter takes anything times 0 for 0, even infinity and NaN."""
    for x, arg, other in zip(xs, call.args, call.args[::-1], strict=True):
        if call.dtype == tf.float32 and other.scalar == 0 and arg.shape == call.op.shape:
            return tf.where(tf.abs(x) <= np.finfo(np.float32).max, 0.0, np.float32(np.nan))
    return KERNELS["mul"](call, *xs)


def _matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    """Between a vector and a computed matrix, the converter drops the reshape to one row."""
    if len(call.op.shape) > 2 or call.op.shape[0] != 1 or call.args[1].const is not None:
        return KERNELS["matmul"](call, a, b)
    axis = int(call["transpose_b"])
    products = tf.reshape(a, (1, -1) if axis else (-1, 1)) * b
    return tf.reshape(tf.reduce_sum(products, axis), (1, -1))


def _rev(call: Call, x: Tensor) -> Tensor:
    """REVERSE_V2 takes several axes only if they are neighbours."""
    for axis in call["dimensions"]:
        x = tf.reverse(x, [int(axis)])
    return x


def _with_shape(call: Call, *xs: Tensor) -> Tensor:
    """The converter forgets all of a result's shape when part of it is computed, and then has no
    convolution for it. It does read the known sizes from a reshape.
    """
    y = KERNELS[call.op.name](call, *xs)
    return y if is_static(call.op.shape) else tf.reshape(y, call.shape)


def _rsqrt(call: Call, x: Tensor) -> Tensor:
    """XNNPACK's RSQRT gives NaN for 0, and the converter turns `1 / sqrt(x)` into it."""
    root = tf.sqrt(x)
    return 2.0 / (root + root)


LITERT = Target(
    name="litert",
    dtypes=ALL,
    interface=dtypes("int8 int16 uint8 complex64"),
    kernels=table(
        ("broadcast reshape transpose concatenate slice slice_at take choose cast", ALL),
        ("and or not reduce_and reduce_or", BOOL),
        ("xor shift_right dim_as_value range floor_div small_mul largest_indices", INT),
        ("floor_mod", INT),
        ("add sub mul neg max min eq ne lt le gt ge bitcast rev pad_edges", INT | FLOAT),
        ("reduce_sum reduce_prod reduce_max reduce_min cumsum sum_rows", INT | FLOAT),
        ("div abs square pow sqrt rsqrt exp log logistic sin cos atan2 tanh", FLOAT),
        ("floor ceil round_even floor_mod first_largest", FLOAT),
        ("matmul conv2d grouped_conv2d depthwise_conv2d conv2d_transpose conv3d", FLOAT),
        ("max_pool avg_pool mean softmax relu relu6 gelu bias_add", FLOAT),
    ),
    overrides={
        "atan2": lambda call, *xs: tf.atan2(*call.broadcast(xs)),
        "matmul": _matmul,
        "mul": _mul,
        "rev": _rev,
        "exp": guards.keep_nan,
        "log": _log,
        "max": guards.keep_nan,
        "min": guards.keep_nan,
        "max_pool": guards.max_pool,
        **dict.fromkeys(
            ("broadcast", "conv2d_transpose", "pad_edges", "slice", "slice_at", "sum_rows"),
            _with_shape,
        ),
        "reduce_max": guards.reduce_extreme,
        "reduce_min": guards.reduce_extreme,
        "rsqrt": _rsqrt,
    },
    max_rank=4,
)
