"""Overrides that mend what several runtimes get wrong about NaN and infinity."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from jaxcross.converters.plain_tf.graph.ir import Value
from jaxcross.converters.plain_tf.kernels import KERNELS, Call, Tensor


def _may_be_nan(value: Value) -> bool:
    return value.dtype.kind == "f" and (value.const is None or bool(np.isnan(value.const).any()))


def keep_nan(call: Call, *xs: Tensor) -> Tensor:
    """For an element-wise kernel that turns NaN into a number."""
    y = KERNELS[call.op.name](call, *xs)
    for x, value in zip(xs, call.args, strict=True):
        if _may_be_nan(value):
            y = tf.where(tf.equal(x, x), y, x)
    return y


def follows(call: Call, *kernels: str) -> bool:
    """Whether the operand is the result of one of these kernels."""
    node = call.args[0].made_by("reshape")
    return (node.args[0] if node else call.args[0]).made_by(*kernels) is not None


def reach_infinity(call: Call, x: Tensor) -> Tensor:
    """For a maximum or minimum that starts from the last finite number, not from infinity.

    No halved number is that one, so it is the result only of infinities, and doubles to one.
    """
    kernel = KERNELS[call.op.name]
    if call.dtype != tf.float32 or follows(call, "relu", "relu6"):
        return kernel(call, x)
    half = kernel(call, x * 0.5)
    return half + half


def max_pool(call: Call, x: Tensor) -> Tensor:
    """For a pooling that skips NaN and does not reach infinity.

    After a layer it is left alone: XNNPACK's layers do not keep NaN apart from infinity anyway.
    """
    if follows(call, "relu", "relu6", "bias_add", "conv2d", "depthwise_conv2d"):
        return KERNELS["max_pool"](call, x)
    nans = KERNELS["max_pool"](call, tf.cast(tf.not_equal(x, x), tf.float32))
    return tf.where(nans > 0, np.float32(np.nan), reach_infinity(call, x))


def reduce_extreme(call: Call, x: Tensor) -> Tensor:
    """For a `reduce_max` or `reduce_min` that skips NaN and does not reach infinity."""
    y = reach_infinity(call, x)
    if call.dtype != tf.float32:
        return y
    return tf.where(KERNELS["reduce_and"](call, tf.equal(x, x)), y, np.float32(np.nan))
