"""Kernels that work element by element, and reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from jaxcross.converters.exporters.tensorflow.call import Kernel, KernelCall, Tensor, plain

_SAME_NAME = """
    abs acos acosh asin asinh atan atan2 atanh ceil conj cos cosh erf erfc exp expm1 floor
    imag is_finite lgamma log log1p pow real rsqrt sin sinh sqrt square tan tanh
"""


def _bitwise(logical: Callable[..., Any], bitwise: Callable[..., Any]) -> Kernel:
    return lambda call, *xs: (logical if call.dtype == tf.bool else bitwise)(*xs)


def _reduction(function: Callable[..., Any]) -> Kernel:
    def kernel(call: KernelCall, x: Tensor) -> Tensor:
        axes = [int(axis) for axis in call["axes"]]
        return function(x, axes, keepdims=len(call.op.shape) == x.shape.rank)

    return kernel


def _cumulative(function: Callable[..., Any]) -> Kernel:
    return lambda call, x: function(x, int(call["axis"]), reverse=bool(call["reverse"]))


KERNELS: dict[str, Kernel] = {
    **{name: plain(getattr(tf.math, name)) for name in _SAME_NAME.split()},
    "add": plain(tf.add),
    "sub": plain(tf.subtract),
    "mul": plain(tf.multiply),
    "small_mul": plain(tf.multiply),
    "div": plain(tf.realdiv),
    "neg": plain(tf.negative),
    "max": plain(tf.maximum),
    "min": plain(tf.minimum),
    "floor_div": plain(tf.math.floordiv),
    "floor_mod": plain(tf.math.floormod),
    "round_even": plain(tf.round),
    "logistic": plain(tf.sigmoid),
    "erf_inv": plain(tf.math.erfinv),
    "bessel_i0e": plain(tf.math.bessel_i0e),
    "bessel_i1e": plain(tf.math.bessel_i1e),
    "psi": plain(tf.math.digamma),
    "polygamma": plain(tf.math.polygamma),
    "zeta": plain(tf.math.zeta),
    "nextafter": plain(tf.math.nextafter),
    "complex": plain(tf.complex),
    "eq": plain(tf.equal),
    "ne": plain(tf.not_equal),
    "lt": plain(tf.less),
    "le": plain(tf.less_equal),
    "gt": plain(tf.greater),
    "ge": plain(tf.greater_equal),
    "and": _bitwise(tf.logical_and, tf.bitwise.bitwise_and),
    "or": _bitwise(tf.logical_or, tf.bitwise.bitwise_or),
    "xor": _bitwise(tf.not_equal, tf.bitwise.bitwise_xor),
    "not": _bitwise(tf.logical_not, tf.bitwise.invert),
    "shift_up": plain(tf.bitwise.left_shift),
    "shift_right": plain(tf.bitwise.right_shift),
    "choose": lambda call, yes, no, condition: tf.where(condition, yes, no),
    "cast": lambda call, x: tf.cast(x, call.dtype),
    "bitcast": lambda call, x: tf.bitcast(x, call.dtype),
    "round_by_cast": lambda call, x: tf.cast(tf.cast(x, tf.as_dtype(call["to"])), x.dtype),
    "reduce_sum": _reduction(tf.reduce_sum),
    "reduce_prod": _reduction(tf.reduce_prod),
    "reduce_max": _reduction(tf.reduce_max),
    "reduce_min": _reduction(tf.reduce_min),
    "reduce_and": _reduction(tf.reduce_all),
    "reduce_or": _reduction(tf.reduce_any),
    "mean": _reduction(tf.reduce_mean),
    "cumsum": _cumulative(tf.math.cumsum),
    "cumprod": _cumulative(tf.math.cumprod),
    "first_largest": lambda call, x: tf.argmax(x, int(call["axis"]), output_type=tf.int32),
    "largest_indices": lambda call, x: tf.math.top_k(x, call.sizes[0][0])[1],
}
