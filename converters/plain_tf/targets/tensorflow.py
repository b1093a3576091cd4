"""TensorFlow itself, on any device, without XLA."""

import tensorflow as tf

from jaxcross.converters.plain_tf.kernels import KERNELS, Call, Tensor
from jaxcross.converters.plain_tf.targets import guards
from jaxcross.converters.plain_tf.targets.target import Target, dtypes, table

BOOL = dtypes("bool")
INTS = dtypes("int32 int64")
FLOATS = dtypes("float32 float64")
COMPLEX = dtypes("complex64 complex128")
ALL = BOOL | INTS | FLOATS | COMPLEX


def _depthwise(call: Call, x: Tensor, kernel: Tensor) -> Tensor:
    """The CPU's op does not dilate. This wrapper rearranges the input instead."""
    strides, dilations = [1, *call["strides"], 1], list(call["dilations"])
    return tf.nn.depthwise_conv2d(x, kernel, strides, call["padding"], dilations=dilations)


def _max_pool(call: Call, x: Tensor) -> Tensor:
    """MaxPool skips NaN. An average, of numbers that cannot cancel, shows where it did."""
    average = KERNELS["avg_pool"](call, x if guards.follows(call, "relu", "relu6") else tf.abs(x))
    return tf.where(tf.math.is_nan(average), average, guards.reach_infinity(call, x))


TENSORFLOW = Target(
    name="tensorflow",
    dtypes=ALL,
    interface=dtypes("int8 int16 uint8 uint16 uint32 uint64 float16 bfloat16"),
    kernels=table(
        ("broadcast reshape transpose rev concatenate slice slice_at pad_edges take", ALL),
        ("set_row choose cast eq ne", ALL),
        ("and or xor not", BOOL | INTS),
        ("reduce_and reduce_or", BOOL),
        ("dim_as_value range floor_div small_mul shift_up shift_right largest_indices", INTS),
        ("add sub mul neg square matmul sum_rows", INTS | FLOATS | COMPLEX),
        ("reduce_sum reduce_prod cumsum cumprod", INTS | FLOATS | COMPLEX),
        ("abs max min lt le gt ge reduce_max reduce_min bitcast", INTS | FLOATS),
        ("div pow sqrt rsqrt exp expm1 log log1p logistic", FLOATS | COMPLEX),
        ("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", FLOATS | COMPLEX),
        ("floor ceil round_even floor_mod is_finite atan2 nextafter complex", FLOATS),
        ("erf erfc erf_inv lgamma psi polygamma zeta bessel_i0e bessel_i1e", FLOATS),
        ("first_largest round_by_cast mean softmax relu relu6 gelu bias_add", FLOATS),
        ("conv2d depthwise_conv2d conv2d_transpose conv3d", FLOATS),
        # No grouped_conv2d: Grappler fuses it with its bias into an op that has no groups.
        ("max_pool avg_pool", dtypes("float32")),
        ("abs real imag conj dft", COMPLEX),
        ("lower_cholesky lower_solve hermitian_eig general_eig singular_values", FLOATS | COMPLEX),
    ),
    overrides={"depthwise_conv2d": _depthwise, "max_pool": _max_pool},
    checks_sizes=True,
)
