"""What tf2onnx 1.17 converts and ONNX Runtime runs.

A few kernels are exact only with the rules of `converters/onnx/exact_ops.py` in place of tf2onnx's.
"""

from dataclasses import replace

import tensorflow as tf

from jaxcross.converters.plain_tf.kernels import KERNELS, Call, Tensor
from jaxcross.converters.plain_tf.targets import guards
from jaxcross.converters.plain_tf.targets.target import Target, dtypes, table

BOOL = dtypes("bool")
INTS = dtypes("int32 int64")
FLOAT = dtypes("float32")
FLOATS = dtypes("float32 float64")
ALL = BOOL | INTS | FLOATS


def _sum_rows(call: Call, rows: Tensor, indices: Tensor) -> Tensor:
    """ONNX's ScatterND adds up repeated indices only when it is asked to."""
    return tf.tensor_scatter_nd_add(tf.zeros(call.shape, call.dtype), indices, rows)


def _convolution(call: Call, x: Tensor, kernel: Tensor) -> Tensor:
    """ONNX Runtime cannot work out SAME padding for a dilated kernel and a symbolic size."""
    dilations = call["dilations"]
    if call["padding"] == "SAME" and max(dilations) > 1 and max(call["strides"]) == 1:
        totals = [int(d) * (size - 1) for d, size in zip(dilations, kernel.shape, strict=False)]
        x = tf.pad(x, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)])
        call = replace(call, op=replace(call.op, params={**call.op.params, "padding": "VALID"}))
    return KERNELS[call.op.name](call, x, kernel)


ONNX = Target(
    name="onnx",
    dtypes=ALL,
    interface=dtypes("int8 int16 uint8 uint16 uint32 uint64 float16"),
    kernels=table(
        ("broadcast reshape transpose concatenate slice slice_at take cast eq ne", ALL),
        ("rev pad_edges choose set_row", INTS | FLOATS),
        ("and or not reduce_and reduce_or", BOOL),
        ("and or xor dim_as_value range floor_div small_mul largest_indices", INTS),
        ("add sub mul neg abs max min lt le gt ge matmul", INTS | FLOATS),
        ("reduce_sum reduce_max reduce_min cumsum sum_rows", INTS | FLOATS),
        (
            "div pow sqrt rsqrt exp log logistic tanh sin cos floor ceil round_even floor_mod",
            FLOATS,
        ),
        ("tan asin acos atan sinh cosh asinh acosh atanh erf reduce_prod", FLOAT),
        ("first_largest mean softmax relu relu6 bias_add max_pool avg_pool", FLOAT),
        ("conv2d grouped_conv2d depthwise_conv2d conv2d_transpose conv3d", FLOAT),
    ),
    overrides={
        **dict.fromkeys(["conv2d", "grouped_conv2d", "depthwise_conv2d", "conv3d"], _convolution),
        "max_pool": guards.max_pool,
        "reduce_max": guards.reduce_extreme,
        "reduce_min": guards.reduce_extreme,
        "sum_rows": _sum_rows,
    },
)
