"""Finds the layers in JAX's primitives, so that runtimes can use their fused kernels.

Patterns are matched on the arithmetic, never on a function's name.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcross.converters.plain_tf.graph.ir import Op, Type, Value

if TYPE_CHECKING:
    from jaxcross.converters.plain_tf.graph.builder import Builder

_LINEAR = ("matmul", "conv2d", "grouped_conv2d", "depthwise_conv2d", "conv2d_transpose", "conv3d")

# A number, X for the pattern's one variable, or (op name, patterns of its operands...).
Pattern = Any
X = object()

_CUBIC = ("add", X, ("mul", 0.044715, ("mul", X, ("mul", X, X))))
_TANH_CDF = ("mul", 0.5, ("add", 1.0, ("tanh", ("mul", math.sqrt(2 / math.pi), _CUBIC))))
_TANH_GELU = ("mul", X, _TANH_CDF)
_EXACT_GELU = ("mul", ("mul", 0.5, X), ("erfc", ("mul", ("neg", X), math.sqrt(0.5))))


def fuse(builder: Builder, op: Op, args: Sequence[Value]) -> Value | None:
    """The op's result by way of a fused kernel that the target has, if one fits."""
    if op.name not in _FUSIONS or op.dtype != np.float32 or len(args) != 2:
        return None
    for kernel, attempt in _FUSIONS[op.name]:
        if builder.target.has(kernel, op.dtype):
            for x, y in _orders(op, args):
                if x.shape == op.shape and (value := attempt(builder, op, x, y)):
                    return value
    return None


def _orders(op: Op, args: Sequence[Value]) -> list[Sequence[Value]]:
    return [args, args[::-1]] if op.name in ("add", "mul", "max", "min") else [args]


def _origins(value: Value, name: str) -> Iterator[tuple[Op, Sequence[Value]]]:
    for op, args in value.origins:
        if op.name == name:
            yield from ((op, order) for order in _orders(op, args))


def _matches(pattern: Pattern, value: Value, x: Value) -> bool:
    if pattern is X:
        return value is x
    if isinstance(pattern, float):
        return value.scalar is not None and bool(value.scalar == np.float32(pattern))
    return any(
        all(_matches(part, arg, x) for part, arg in zip(pattern[1:], args, strict=True))
        for _, args in _origins(value, pattern[0])
    )


def _under_reshape(x: Value, *names: str) -> Value | None:
    """The result of one of these kernels, of which x is at most a reshape."""
    node = x.made_by("reshape")
    inner = node.args[0] if node else x
    return inner if inner.made_by(*names) else None


def _per_channel(x: Value, inner: Value, y: Value) -> Value | None:
    """y before its broadcast, if it varies along the last axis of `inner` and no other."""
    y = y.unbroadcast
    tail = y.shape[next((a for a, dim in enumerate(y.shape) if dim != 1), len(y.shape)) :]
    fits = tail == x.shape[len(x.shape) - len(tail) :] and math.prod(tail) == inner.shape[-1]
    return y if fits else None


def _bias(builder: Builder, op: Op, x: Value, y: Value) -> Value | None:
    inner = _under_reshape(x, *_LINEAR)
    if inner is None or (bias := _per_channel(x, inner, y)) is None:
        return None
    bias = builder.reshape(bias, inner.shape[-1:])
    return builder.reshape(builder.call("bias_add", inner.type, inner, bias), op.shape)


def _relu(builder: Builder, op: Op, x: Value, y: Value) -> Value | None:
    if y.scalar != 0 or x.made_by("transpose", "broadcast"):
        return None
    if (pool := x.made_by("max_pool")) and pool.args[0].made_by("bias_add", *_LINEAR):
        # The two commute, and the ReLU costs nothing as part of the layer.
        rectified = builder.call("relu", pool.args[0].type, *pool.args)
        return builder.apply(pool.op, [rectified])[0]
    inner = _under_reshape(x, "bias_add", *_LINEAR) or x
    return builder.reshape(builder.call("relu", inner.type, inner), op.shape)


def _relu6(builder: Builder, op: Op, x: Value, y: Value) -> Value | None:
    inner = _under_reshape(x, "relu")
    if y.scalar != 6 or inner is None or inner.node is None:
        return None
    return builder.reshape(builder.call("relu6", inner.type, *inner.node.args), op.shape)


def _tanh_gelu(builder: Builder, op: Op, x: Value, y: Value) -> Value | None:
    if _matches(_TANH_GELU[2], y, x):
        return builder.call("gelu", x.type, x, approximate=True)
    return None


def _exact_gelu(builder: Builder, op: Op, half: Value, y: Value) -> Value | None:
    for _, (x, _) in _origins(half, "mul"):
        if _matches(_EXACT_GELU[1], half, x) and _matches(_EXACT_GELU[2], y, x):
            return builder.call("gelu", x.type, x, approximate=False)
    return None


def _reduced_last_axis(value: Value, name: str, of: Value) -> bool:
    """Whether `value` is that reduction of `of` over its last axis, with the axis kept."""
    value = value.unbroadcast
    if value.shape != (*of.shape[:-1], 1) or not (node := value.made_by("reshape")):
        return False
    return any(
        args[0] is of and tuple(op["axes"]) == (len(of.shape) - 1,)
        for op, args in _origins(node.args[0], name)
    )


def _softmax(builder: Builder, op: Op, exps: Value, total: Value) -> Value | None:
    if _reduced_last_axis(total, "reduce_sum", exps):
        for _, (shifted,) in _origins(exps, "exp"):
            for _, (x, top) in _origins(shifted, "sub"):
                if x.shape == op.shape and _reduced_last_axis(top, "reduce_max", x):
                    return builder.call("softmax", x.type, x)
    return None


def _mean(builder: Builder, op: Op, total: Value, count: Value) -> Value | None:
    inner = _under_reshape(total, "reduce_sum")
    if inner is None or inner.node is None or count.scalar is None:
        return None
    x, axes = inner.node.args[0], inner.node.op["axes"]
    if math.prod(x.shape[axis] for axis in axes) != float(count.scalar):
        return None
    kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
    shape = kept if kept == op.shape else inner.shape
    return builder.reshape(builder.call("mean", Type(shape, x.dtype), x, axes=axes), op.shape)


def _average_pool(builder: Builder, op: Op, total: Value, count: Value) -> Value | None:
    for summing, (x,) in _origins(total, "reduce_window_sum"):
        if count.scalar is not None and math.prod(summing["window_dimensions"]) == float(
            count.scalar
        ):
            return builder.call("reduce_window_mean", total.type, x, **summing.params)
    return None


_FUSIONS: dict[str, list[tuple[str, Callable[[Builder, Op, Value, Value], Value | None]]]] = {
    "add": [("bias_add", _bias)],
    "max": [("relu", _relu)],
    "min": [("relu6", _relu6)],
    "mul": [("gelu", _tanh_gelu), ("gelu", _exact_gelu)],
    "div": [("softmax", _softmax), ("mean", _mean), ("avg_pool", _average_pool)],
}
