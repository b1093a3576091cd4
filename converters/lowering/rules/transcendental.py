"""Elementary functions from exp, log, sin, cos and atan2, to within a few units of rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule

# Beyond this, `x * x + 1` rounds to `x * x`, even in float64.
_HUGE = 2.0**28


def horner(coefficients: Sequence[float], x: Array) -> Array:
    """Evaluates a polynomial whose coefficients are given from the constant term up."""
    result = x * float(coefficients[-1]) + float(coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        result = result * x + float(coefficient)
    return result


def signed(size: Array, x: Array) -> Array:
    """Extends an odd function from the positive numbers."""
    return k.choose(x < 0, -size, size)


def _terms(x: Array, for_float32: int) -> range:
    return range(for_float32 if x.dtype == np.float32 else 2 * for_float32 + 2)


@rule("expm1")
def _expm1(op: Op, x: Array) -> Array:
    series = x * horner([1 / math.factorial(n + 1) for n in _terms(x, 8)], x)
    return k.choose(abs(x) < 0.5, series, jnp.exp(x) - 1)


@rule("log1p")
def _log1p(op: Op, x: Array) -> Array:
    s = x / (2 + x)
    series = s * horner([2 / (2 * n + 1) for n in _terms(x, 7)], s * s)
    return k.choose(abs(x) < 0.5, series, jnp.log(1 + x))


@rule("exp2", Takes.COMPLEX)
def _exp2(op: Op, x: Array) -> Array:
    return lax.pow(np.asarray(2, x.dtype), x)


@rule("log2", Takes.COMPLEX)
def _log2(op: Op, x: Array) -> Array:
    y = jnp.log(x) * (1 / math.log(2))
    if x.dtype.kind == "c":
        return y
    return k.choose(jnp.exp2(jnp.round(y)) == x, jnp.round(y), y)


@rule("cbrt")
def _cbrt(op: Op, x: Array) -> Array:
    root = abs(x) ** (1 / 3)
    refined = root + (abs(x) / (root * root) - root) / 3
    return signed(k.choose((root > 0) & (root < math.inf), refined, root), x)


@rule("tan")
def _tan(op: Op, x: Array) -> Array:
    return jnp.sin(x) / jnp.cos(x)


@rule("atan")
def _atan(op: Op, x: Array) -> Array:
    return jnp.arctan2(x, jnp.ones_like(x))


@rule("atan2")
def _atan2(op: Op, y: Array, x: Array) -> Array:
    ratio = k.choose(abs(x) == abs(y), (y != 0).astype(x.dtype), abs(y) / abs(x))
    angle = k.choose((x < 0) | (1 / x < 0), math.pi - jnp.arctan(ratio), jnp.arctan(ratio))
    return k.choose((y < 0) | (1 / y < 0), -angle, angle)


@rule("asin acos")
def _arc(op: Op, x: Array) -> Array:
    other = jnp.sqrt((1 - x) * (1 + x))
    return jnp.arctan2(x, other) if op.name == "asin" else jnp.arctan2(other, x)


@rule("sinh cosh")
def _hyperbolic(op: Op, x: Array) -> Array:
    root = jnp.exp(abs(x) * 0.5)  # exp(x) itself overflows before its half does.
    rising, falling = (root * 0.5) * root, 0.5 / (root * root)
    if op.name == "cosh":
        return rising + falling
    series = x * horner([1 / math.factorial(2 * n + 1) for n in _terms(x, 5)], x * x)
    return k.choose(abs(x) < 1, series, signed(rising - falling, x))


@rule("asinh")
def _asinh(op: Op, x: Array) -> Array:
    moderate = jnp.log1p(abs(x) + x * x / (1 + jnp.sqrt(1 + x * x)))
    return signed(k.choose(abs(x) > _HUGE, jnp.log(abs(x)) + math.log(2), moderate), x)


@rule("acosh")
def _acosh(op: Op, x: Array) -> Array:
    moderate = jnp.log1p((x - 1) + jnp.sqrt(x - 1) * jnp.sqrt(x + 1))
    return k.choose(x > _HUGE, jnp.log(x) + math.log(2), moderate)


@rule("atanh")
def _atanh(op: Op, x: Array) -> Array:
    return (jnp.log1p(x) - jnp.log1p(-x)) * 0.5
