"""The ops and dtypes that TensorFlow has without XLA, and the workarounds for its faults."""

from __future__ import annotations

from jaxcross.converters.ir.graph import Node, Op, Value
from jaxcross.converters.lowering.target import Target, dtypes, table
from jaxcross.converters.passes import workarounds
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op

BOOL = dtypes("bool")
INTS = dtypes("int32 int64")
FLOATS = dtypes("float32 float64")
COMPLEX = dtypes("complex64 complex128")
ALL = BOOL | INTS | FLOATS | COMPLEX

TARGET = Target(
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
        ("first_largest round_by_cast mean softmax relu relu6 gelu", FLOATS),
        ("conv2d depthwise_conv2d conv2d_transpose conv3d", FLOATS),
        # No grouped_conv2d: Grappler fuses it with its bias into an op that has no groups.
        ("max_pool avg_pool", dtypes("float32")),
        ("abs real imag conj dft", COMPLEX),
        ("lower_cholesky lower_solve hermitian_eig general_eig singular_values", FLOATS | COMPLEX),
    ),
)


def _max_pool(g: Rewriter, node: Node) -> Value:
    """Puts back the NaN that MaxPool skips, found by an average pool of the absolute values."""
    (x,) = node.args
    sizes = x if workarounds.is_rectified(x) else g.each("abs", x)
    (average,) = g.apply(Op("avg_pool", node.op.outs, node.op.params), [sizes])
    return g.each(
        "choose", workarounds.reach_infinity(g, node), average, g.each("eq", average, average)
    )


_WORKAROUNDS = {"broadcast": workarounds.broadcast_by_axis, "max_pool": _max_pool}

PIPELINE = Pipeline(TARGET, pass_by_op("work around TensorFlow", _WORKAROUNDS))
