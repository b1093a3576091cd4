"""The Threefry-2x32 block cipher (Salmon et al., 2011), from which JAX draws its bits."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op, is_static
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_ROUNDS = 20
_MANY_WORDS = 2048


@rule("threefry2x32", Takes.ANY)
def _threefry(op: Op, key0: Array, key1: Array, left: Array, right: Array) -> Any:
    """Enciphers. Many words are worth asking the runtime whether its fast shift can be trusted."""
    left, right = left + key0, right + key1
    rounds = functools.partial(_rounds, key0, key1, left, right)
    if is_static(op.shape) and math.prod(op.shape) < _MANY_WORDS:
        return rounds(by_shift=False)
    trusted = k.call("shifts_exactly", (), bool, left + right)  # The sum depends on every operand.
    return lax.cond(trusted, lambda: rounds(by_shift=True), lambda: rounds(by_shift=False))


def _rounds(key0: Array, key1: Array, left: Array, right: Array, by_shift: bool) -> Any:
    keys = key0, key1, key0 ^ key1 ^ np.uint32(_PARITY)
    for number in range(_ROUNDS):
        bits = _ROTATIONS[number % len(_ROTATIONS)]
        left += right
        right = k.like("rotate_left", right, bits=bits, by_shift=by_shift) ^ left
        if number % 4 == 3:
            injection = number // 4 + 1
            left += keys[injection % 3]
            right += keys[(injection + 1) % 3] + injection
    return left, right


@rule("rotate_left")
def rotate_left(op: Op, x: Array) -> Array:
    """Adds the two halves, which share no bit. That is cheaper than `or` in most targets."""
    bits: int = op["bits"]
    return (x << bits) + lax.shift_right_logical(x, x.dtype.type(32 - bits))


@rule("shifts_exactly")
def _shifts_exactly(op: Op, x: Array) -> Any:
    """A target without this kernel has one way to rotate, so either answer would do."""
    return np.False_


@rule("iota_2x32_shape", Takes.ANY)
def _counters(op: Op) -> tuple[Array, Array]:
    """The high and low words of 0, 1, 2, ..."""
    count = math.prod(op.shape)
    if is_static([count]) and count >= 2**31:
        raise Refused("not for 2**31 numbers or more")
    return k.zeros(op.shape, np.uint32), k.reshape(k.positions(count), op.shape).astype(np.uint32)
