"""Decomposes the layers that passes recognise, in the cheapest way, for targets that lack them."""

from __future__ import annotations

from jax import Array

from jaxcross.converters.ir.graph import Op
from jaxcross.converters.ir.ops.layers import ABSORBING, Masking
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import rule


def _row_means(x: Array) -> Array:
    return k.call("mean", (*x.shape[:-1], 1), x.dtype, x, axes=(x.ndim - 1,))


@rule("rms_norm")
def _rms_norm(op: Op, x: Array, scale: Array) -> Array:
    # `positive` tells a target that it need not guard against zero.
    inverse = k.like("rsqrt", _row_means(x * x) + op["epsilon"], positive=op["epsilon"] > 1e-37)
    return x * inverse * scale


@rule("layer_norm")
def _layer_norm(op: Op, x: Array, scale: Array, bias: Array) -> Array:
    y = _rms_norm(op, x - _row_means(x), scale)
    return y if op.scalars[2] == 0 else y + bias


@rule("attention")
def _attention(op: Op, q: Array, keys: Array, values: Array, *bias: Array) -> Array:
    """Decomposes attention. Heads that share their keys become one head with more queries."""
    batch, heads, length, _ = q.shape
    stack = batch, keys.shape[1], heads // keys.shape[1] * length

    def product(a: Array, b: Array) -> Array:
        a = k.reshape(a, (*stack, a.shape[3]))
        flags = {"transpose_a": False, "transpose_b": False}
        y = k.call("matmul", (*stack, b.shape[3]), a.dtype, a, b, **flags)
        return k.reshape(y, (batch, heads, length, b.shape[3]))

    scores = product(q * op["scale"], k.transpose(keys, (0, 1, 3, 2)))
    if bias and op["masking"] is not Masking.REPLACES:
        scores = scores + bias[0]
    if op["masking"] is not Masking.ADDS:
        scores = k.choose(bias[0] <= ABSORBING, op.params.get("fill", bias[0]), scores)
    return product(k.like("softmax", scores), values)
