"""TensorFlow.js 4.22, on its cpu and wasm back ends."""

from __future__ import annotations

import tensorflow as tf

from jaxcross.converters.plain_tf.kernels import KERNELS, Call, Tensor
from jaxcross.converters.plain_tf.targets.target import Target, dtypes, table

BOOL = dtypes("bool")
INT = dtypes("int32")
FLOAT = dtypes("float32")
ALL = BOOL | INT | FLOAT


def _and(call: Call, x: Tensor, y: Tensor) -> Tensor:
    """BitwiseAnd does not broadcast."""
    if call.dtype != tf.bool:
        x, y = (
            tensor if arg.shape == call.op.shape else tf.broadcast_to(tensor, call.shape)
            for tensor, arg in zip((x, y), call.args, strict=True)
        )
    return KERNELS["and"](call, x, y)


TFJS = Target(
    name="tfjs",
    dtypes=ALL,
    interface=dtypes("complex64"),
    kernels=table(
        ("broadcast reshape transpose rev concatenate slice slice_at pad_edges take", ALL),
        ("choose cast eq ne", ALL),
        ("and or not reduce_and reduce_or", BOOL),
        # Integer Mul is computed in doubles, so it is exact only as `small_mul`.
        ("and dim_as_value range floor_div small_mul largest_indices", INT),
        ("add sub max min lt le gt ge reduce_sum reduce_max reduce_min", INT | FLOAT),
        ("cumsum sum_rows", INT | FLOAT),
        ("mul div neg abs square pow sqrt rsqrt exp expm1 log log1p logistic", FLOAT),
        ("sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh", FLOAT),
        ("floor ceil round_even floor_mod reduce_prod cumprod first_largest", FLOAT),
        ("matmul conv2d depthwise_conv2d conv2d_transpose conv3d max_pool avg_pool", FLOAT),
        ("mean softmax relu relu6 bias_add", FLOAT),
    ),
    overrides={"and": _and},
)
