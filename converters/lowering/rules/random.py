"""The Threefry-2x32 block cipher (Salmon et al., 2011), from which JAX draws its bits."""

from __future__ import annotations

import math

import numpy as np
from jax import Array

from jaxcross.converters.ir.graph import Op, is_static
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_ROUNDS = 20


@rule("threefry2x32", Takes.ANY)
def _threefry(op: Op, key0: Array, key1: Array, left: Array, right: Array) -> tuple[Array, Array]:
    keys = key0, key1, key0 ^ key1 ^ np.uint32(_PARITY)
    left, right = left + key0, right + key1
    for number in range(_ROUNDS):
        bits = _ROTATIONS[number % len(_ROTATIONS)]
        left += right
        # The halves of a rotation share no bit, and adding is cheaper than `or` in most targets.
        right = ((right << bits) + (right >> (32 - bits))) ^ left
        if number % 4 == 3:
            injection = number // 4 + 1
            left += keys[injection % 3]
            right += keys[(injection + 1) % 3] + injection
    return left, right


@rule("iota_2x32_shape", Takes.ANY)
def _counters(op: Op) -> tuple[Array, Array]:
    """The high and low words of 0, 1, 2, ..."""
    count = math.prod(op.shape)
    if is_static([count]) and count >= 2**31:
        raise Refused("not for 2**31 numbers or more")
    return k.zeros(op.shape, np.uint32), k.reshape(k.positions(count), op.shape).astype(np.uint32)
