"""Arithmetic, comparisons, rounding and casts, with JAX's results in the edge cases."""

from __future__ import annotations

import math
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule

# A double holds the product of any int32 and a factor below this.
_SMALL_FACTOR = 2**22


def need(op: Op, x: Array, kinds: str) -> None:
    """Refuses an operand whose kind of dtype a rule is not written for."""
    if x.dtype.kind not in kinds:
        raise Refused(f"needs {op.name} for {x.dtype}")


@rule("add_any", Takes.ANY)
def _add_any(op: Op, x: Array, y: Array) -> Array:
    return x + y


@rule("add")
def _add(op: Op, x: Array, y: Array) -> Array:
    need(op, x, "b")
    return x | y


@rule("mul", Takes.COMPLEX)
def _mul(op: Op, x: Array, y: Array) -> Array:
    if x.dtype != op.dtype or y.dtype != op.dtype:
        return x.astype(op.dtype) * y.astype(op.dtype)
    if x.dtype == bool:
        return x & y
    need(op, x, "i")
    if any(known is not None and abs(int(known)) < _SMALL_FACTOR for known in op.scalars):
        return k.elementwise("small_mul", x, y)
    high = y >> 16
    return k.elementwise("small_mul", x, y - (high << 16)) + (
        k.elementwise("small_mul", x, high) << 16
    )


@rule("neg")
def _neg(op: Op, x: Array) -> Array:
    need(op, x, "i")
    return 0 - x


@rule("abs")
def _abs(op: Op, x: Array) -> Array:
    need(op, x, "i")
    return jnp.maximum(x, -x)


@rule("sign", Takes.COMPLEX)
def _sign(op: Op, x: Array) -> Array:
    if x.dtype.kind == "c":
        return k.choose(x == 0, x, lax.complex(x.real / abs(x), x.imag / abs(x)))
    return k.choose(x > 0, 1, k.choose(x < 0, -1, x))


@rule("square", Takes.COMPLEX)
def _square(op: Op, x: Array) -> Array:
    return x * x


@rule("integer_pow", Takes.COMPLEX)
def integer_pow(op: Op, x: Array) -> Array:
    """Raises to a constant integer power by repeated squaring."""
    result, remaining = None, abs(op["y"])
    while remaining:
        if remaining % 2:
            result = x if result is None else result * x
        if remaining := remaining // 2:
            x = x * x
    if result is None:
        return jnp.ones_like(x)
    return 1 / result if op["y"] < 0 else result


@rule("pow", Takes.COMPLEX)
def _pow(op: Op, x: Array, y: Array) -> Array:
    if y.dtype != x.dtype:
        return lax.pow(x, y.astype(x.dtype))
    need(op, x, "f")
    size = k.choose((y == 0) | (abs(x) == 1), 1, jnp.exp(y * jnp.log(abs(x))))
    is_whole = jnp.floor(y) == y
    signed = k.choose(is_whole & (jnp.floor(y * 0.5) != y * 0.5), -size, size)
    return k.choose(x < 0, k.choose(is_whole | (x == -math.inf), signed, np.nan), size)


def _truncated_quotient(x: Array, y: Array) -> Array:
    """Divides integers as JAX does: x / 0 is -1, and the lowest integer / -1 is itself."""
    lowest = y == jnp.iinfo(y.dtype).min
    safe = k.choose((y == 0) | (y == -1) | lowest, 1, y)
    floor = k.elementwise("floor_div", x, safe)
    inexact = k.elementwise("small_mul", floor, safe) != x
    quotient = floor + (inexact & (floor < 0)).astype(x.dtype)
    quotient = k.choose(lowest, (x == y).astype(x.dtype), quotient)
    return k.choose(y == 0, -1, k.choose(y == -1, -x, quotient))


@rule("div")
def _div(op: Op, x: Array, y: Array) -> Array:
    need(op, x, "i")
    return _truncated_quotient(x, y)


@rule("rem")
def _rem(op: Op, x: Array, y: Array) -> Array:
    if x.dtype.kind == "i":
        return x - k.elementwise("small_mul", _truncated_quotient(x, y), y)
    size = k.choose(abs(x) < abs(y), abs(x), k.elementwise("floor_mod", abs(x), abs(y)))
    return k.choose(x < 0, -size, size)


@rule("max min", Takes.COMPLEX)
def _extreme(op: Op, x: Array, y: Array) -> Array:
    if x.dtype == bool:
        return x | y if op.name == "max" else x & y
    need(op, x, "c")
    greater = k.choose(x.real == y.real, x.imag > y.imag, x.real > y.real)
    return k.choose(greater, x, y) if op.name == "max" else k.choose(greater, y, x)


@rule("clamp", Takes.ANY)
def _clamp(op: Op, low: Array, x: Array, high: Array) -> Array:
    return lax.min(lax.max(x, low), high)


@rule("eq ne lt le gt ge")
def _compare(op: Op, x: Array, y: Array) -> Any:
    need(op, x, "b")
    return getattr(operator, op.name)(x.astype(np.int32), y.astype(np.int32))


@rule("select_n", Takes.ANY)
def _select_n(op: Op, which: Array, *cases: Array) -> Array:
    if which.dtype == bool:
        return k.choose(which, cases[-1], cases[0])
    result = cases[0]
    for index, case in enumerate(cases[1:], 1):
        result = k.choose(which >= index, case, result)
    return result


@rule("round")
def _round(op: Op, x: Array) -> Array:
    if op["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return k.like("round_even", x)
    whole = jnp.floor(abs(x))
    size = k.choose(abs(x) - whole >= 0.5, whole + 1, whole)
    return k.choose(x < 0, -size, k.choose(x == 0, x, size))


@rule("round_even")
def _round_even(op: Op, x: Array) -> Array:
    low = jnp.floor(x)
    odd = low != 2 * jnp.floor(low * 0.5)
    return k.choose((x - low > 0.5) | ((x - low == 0.5) & odd), jnp.ceil(x), low)


@rule("is_finite")
def _is_finite(op: Op, x: Array) -> Array:
    return abs(x) < math.inf


@rule("convert_element_type", Takes.COMPLEX)
def _convert(op: Op, x: Array) -> Array:
    dtype = op.dtype
    if x.dtype == dtype:
        return x
    if dtype.kind == "c":
        part = jnp.finfo(dtype).dtype
        imaginary = x.imag.astype(part) if x.dtype.kind == "c" else k.zeros(x.shape, part)
        return lax.complex(x.real.astype(part), imaginary)
    if x.dtype.kind == "c":
        return x.real.astype(dtype)
    if dtype.kind == "b":
        return x != 0
    if x.dtype.kind == "f" and dtype.kind == "i":  # JAX saturates, and takes NaN to 0.
        info = jnp.iinfo(dtype)
        edge = -float(info.min)
        inside = k.call("cast", x.shape, dtype, k.choose(abs(x) < edge, x, 0))
        return k.choose(x >= edge, info.max, k.choose(x <= -edge, info.min, inside))
    return k.call("cast", x.shape, dtype, x)


@rule("fmuladd", Takes.COMPLEX)
def _multiply_add(op: Op, x: Array, y: Array, z: Array) -> Array:
    """Multiplies and adds. Unlike `fma`, this primitive allows the product to be rounded."""
    return x * y + z
