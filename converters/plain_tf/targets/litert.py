"""LiteRT's built-in ops, as `TFLiteConverter` reaches them."""

from __future__ import annotations

from jaxcross.converters.plain_tf.targets.target import Target, dtypes, table

BOOL = dtypes("bool")
INT = dtypes("int32")
FLOAT = dtypes("float32")
ALL = BOOL | INT | FLOAT

LITERT = Target(
    name="litert",
    dtypes=ALL,
    interface=dtypes("int8 int16 uint8 complex64"),
    kernels=table(
        ("broadcast reshape transpose concatenate slice slice_at take choose cast", ALL),
        ("and or not reduce_and reduce_or", BOOL),
        ("xor shift_right dim_as_value range floor_div small_mul largest_indices", INT),
        ("add sub mul neg max min eq ne lt le gt ge bitcast rev pad_edges", INT | FLOAT),
        ("reduce_sum reduce_prod reduce_max reduce_min cumsum sum_rows", INT | FLOAT),
        ("div abs square pow sqrt rsqrt exp log logistic sin cos atan2 tanh", FLOAT),
        ("floor ceil round_even floor_mod first_largest", FLOAT),
        ("matmul conv2d grouped_conv2d depthwise_conv2d conv2d_transpose conv3d", FLOAT),
        ("max_pool avg_pool mean softmax relu relu6 gelu bias_add", FLOAT),
    ),
    max_rank=4,
)
