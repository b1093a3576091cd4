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


def follows_relu(call: Call) -> bool:
    """Whether the operand is the result of a ReLU, so that none of it is negative."""
    node = call.args[0].made_by("reshape")
    return (node.args[0] if node else call.args[0]).made_by("relu", "relu6") is not None


def _reach_infinity(call: Call, x: Tensor) -> Tensor:
    """For a maximum or minimum that starts from the last finite number, not from infinity.

    No halved number is that one, so it is the result only of infinities, and doubles to one.
    """
    kernel = KERNELS[call.op.name]
    if call.dtype != tf.float32 or follows_relu(call):
        return kernel(call, x)
    half = kernel(call, x * 0.5)
    return half + half


def max_pool(call: Call, x: Tensor) -> Tensor:
    """For a pooling that skips NaN and does not reach infinity.

    After a ReLU it is left alone: XNNPACK's convolutions and ReLUs have lost any NaN by then.
    """
    y = _reach_infinity(call, x)
    if follows_relu(call):
        return y
    nans = KERNELS["max_pool"](call, tf.where(tf.equal(x, x), 0.0, 1.0))
    return tf.where(nans > 0, np.float32(np.nan), y)


def reduce_extreme(call: Call, x: Tensor) -> Tensor:
    """For a `reduce_max` or `reduce_min` that skips NaN and does not reach infinity."""
    y = _reach_infinity(call, x)
    if call.dtype != tf.float32:
        return y
    return tf.where(KERNELS["reduce_and"](call, tf.equal(x, x)), y, np.float32(np.nan))
