"""Bitwise ops on int32 and int64, built from arithmetic for targets that lack them."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.elementwise import need
from jaxcross.converters.lowering.rules.registry import Takes, rule

_DIGIT_BITS = 7


def _width(x: Array) -> int:
    return 8 * x.dtype.itemsize


def _power_of_two(n: Array) -> Array:
    return k.lookup(np.ones((), n.dtype) << np.arange(_width(n), dtype=n.dtype), n)


@rule("not")
def _not(op: Op, x: Array) -> Array:
    need(op, x, "i")
    return jnp.subtract(-1, x)


@rule("xor")
def _xor(op: Op, x: Array, y: Array) -> Array:
    return (x | y) & ~(x & y) if x.dtype == bool else xor_by_table(x, y)


def xor_by_table(x: Array, y: Array) -> Array:
    """Looks the xor up digit by digit, with the digits along a new axis."""
    shifts = np.arange(0, _width(x), _DIGIT_BITS, dtype=x.dtype)
    base = 2**_DIGIT_BITS

    def digits(word: Array) -> Any:
        word = word[..., None]
        return k.concatenate([word, word >> shifts[1:]], word.ndim - 1) & (base - 1)

    found = k.lookup(_xor_table(x.dtype), digits(x) * base + digits(y))
    return k.elementwise("small_mul", found, jnp.asarray(1 << shifts)).sum(-1, dtype=x.dtype)


@functools.cache
def _xor_table(dtype: np.dtype[Any]) -> Array:
    """The xor of every pair of digits. The array is cached, so that a model stores it once."""
    digits = np.arange(2**_DIGIT_BITS, dtype=dtype)
    with jax.ensure_compile_time_eval():
        return jnp.asarray(np.bitwise_xor.outer(digits, digits).ravel())


@rule("floor_mod")
def _floor_mod(op: Op, x: Array, y: Array) -> Array:
    need(op, x, "i")
    return x - k.elementwise("small_mul", k.elementwise("floor_div", x, y), y)


@rule("or")
def _or(op: Op, x: Array, y: Array) -> Array:
    need(op, x, "i")
    return x + (y - (x & y))


@rule("and")
def _and(op: Op, x: Array, y: Array) -> Array:
    need(op, x, "i")
    for value, mask in ((x, op.scalars[1]), (y, op.scalars[0])):
        if mask is not None and 0 <= mask < 2**30 and (int(mask) + 1).bit_count() == 1:
            return k.elementwise("floor_mod", value, int(mask) + 1)
    # A sum is the xor plus twice the and. That may lose the and's top bit, which the signs tell.
    half = (x + y - (x ^ y)) >> 1
    is_right = ((x < 0) & (y < 0)) == (half < 0)
    return k.choose(is_right, half, half + jnp.iinfo(x.dtype).min)


@rule("shift_left shift_right_arithmetic shift_right_logical")
def _shift(op: Op, x: Array, n: Array) -> Array:
    """Shifts as JAX does: an amount beyond the width, or below zero, shifts every bit out."""
    last = _width(x) - 1
    valid = (n >= 0) & (n <= last)
    n = k.choose(valid, n, last)
    if op.name == "shift_left":
        return k.choose(valid, k.elementwise("shift_up", x, n), 0)
    shifted = k.elementwise("shift_right", x, n)
    if op.name == "shift_right_arithmetic":
        return shifted
    copied_signs = k.elementwise("shift_up", 2, last - n)
    # A product, since ONNX Runtime's Where is thirty times slower on signs that it cannot predict.
    cleared = shifted + k.elementwise("small_mul", (x < 0).astype(x.dtype), copied_signs)
    return k.choose(valid, cleared, 0)


@rule("shift_up")
def _shift_up(op: Op, x: Array, n: Array) -> Array:
    return k.elementwise("small_mul", x, _power_of_two(n))


@rule("shift_right")
def _shift_right(op: Op, x: Array, n: Array) -> Array:
    """Divides by a power of two, in two steps because the highest power overflows."""
    first = jnp.minimum(n, _width(x) - 2)
    x = k.elementwise("floor_div", x, _power_of_two(first))
    return k.elementwise("floor_div", x, 1 + n - first)


@rule("population_count")
def _population_count(op: Op, x: Array) -> Array:
    table = np.array([byte.bit_count() for byte in range(256)], x.dtype)
    counts = [k.lookup(table, (x >> shift) & 255) for shift in range(0, _width(x), 8)]
    return sum(counts[1:], counts[0])


@rule("clz")
def _count_leading_zeros(op: Op, x: Array) -> Array:
    powers = np.ones((), x.dtype) << np.arange(_width(x) - 1, dtype=x.dtype)
    used = (x[..., None] >= powers).sum(-1, dtype=x.dtype)
    return k.choose(x < 0, 0, _width(x) - used)


@rule("mulhi", Takes.ANY)
def _high_product(op: Op, x: Array, y: Array) -> Array:
    """Long multiplication on half words."""
    half = jnp.iinfo(x.dtype).bits // 2
    mask = (1 << half) - 1
    x_low, x_high, y_low, y_high = x & mask, x >> half, y & mask, y >> half
    middle = x_high * y_low + lax.shift_right_logical(x_low * y_low, np.asarray(half, x.dtype))
    return x_high * y_high + (middle >> half) + ((x_low * y_high + (middle & mask)) >> half)
