"""Special functions in float32, from series and from polynomials that are fitted to SciPy's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # type: ignore[import-untyped, unused-ignore]  # It loads `special` at its first use.
from jax import Array, lax
from numpy.polynomial import chebyshev

from jaxcross.converters.ir.graph import Op
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import rule
from jaxcross.converters.lowering.rules.transcendental import horner, signed

# The asymptotic series of the gamma family reach float32's precision from here on.
_SHIFT = 6
_ZETA_TERMS = 10


def _fitted(
    function: Callable[[Any], Any], low: float, high: float, degree: int, x: Array
) -> Array:
    """Evaluates at x the polynomial that fits `function` at the Chebyshev points of [low, high]."""
    _need_float32(x)
    middle, radius = (high + low) / 2, (high - low) / 2
    series = chebyshev.chebinterpolate(lambda t: function(middle + radius * t), degree)
    return horner(chebyshev.cheb2poly(series).tolist(), (x - middle) * (1 / radius))


def _need_float32(x: Array) -> None:
    if x.dtype != np.float32:
        raise Refused(f"not for {x.dtype}")


def _small_erf(x: Array) -> Array:
    return x * _fitted(lambda s: scipy.special.erf(np.sqrt(s)) / np.sqrt(s), 0, 1, 6, x * x)


def _tail(x: Array) -> Array:
    """The complementary error function, for x of at least 0."""
    t = 2 / (2 + x)
    return jnp.exp(-(x * x)) * (
        t * _fitted(lambda t: scipy.special.erfcx(2 / t - 2) / t, 0.15, 1, 9, t)
    )


@rule("erf")
def _erf(op: Op, x: Array) -> Array:
    return k.choose(abs(x) < 1, _small_erf(x), signed(1 - _tail(abs(x)), x))


@rule("erfc")
def _erfc(op: Op, x: Array) -> Array:
    tail = _tail(abs(x))
    return k.choose(x < 0, 2 - tail, tail)


@rule("erf_inv")
def _erf_inv(op: Op, x: Array) -> Array:
    def ratio(w: Any) -> Any:
        point = np.sqrt(-np.expm1(-w))
        return scipy.special.erfinv(point) / point

    # w = -log(1 - x * x) is below 16, and one polynomial in 1 / (8 + w) covers the tails too.
    t = 1 / (8 - jnp.log((1 - x) * (1 + x)))
    fitted = _fitted(lambda t: ratio(1 / t - 8), 1 / 24, 1 / 8, 12, t)
    return x * k.choose(abs(x) == 1, math.inf, fitted)


@rule("bessel_i1e")
def _bessel_i1e(op: Op, x: Array) -> Array:
    root = jnp.sqrt(abs(x))
    near = _fitted(lambda s: scipy.special.i1(np.sqrt(s)) / np.sqrt(s), 0, 16, 7, x * x)
    far = _fitted(lambda t: scipy.special.i1e(1 / t) / np.sqrt(t), 0, 0.25, 9, 1 / abs(x))
    return k.choose(abs(x) < 4, x * near * jnp.exp(-abs(x)), signed(far / root, x))


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == jnp.floor(x))


@rule("lgamma")
def _lgamma(op: Op, x: Array) -> Array:
    z = k.choose(x < 0, 1 - x, x)
    # Below the shift, step to [1, 2], where the zeros at both ends are factored out.
    near, factor = k.choose(z < 1, z + 1, z), k.choose(z < 1, 1 / z, 1)
    for _ in range(_SHIFT - 2):
        factor, near = (
            k.choose(near > 2, factor * (near - 1), factor),
            k.choose(near > 2, near - 1, near),
        )
    core = _fitted(lambda t: scipy.special.gammaln(t) / ((t - 1) * (t - 2)), 1, 2, 9, near)
    stirling = horner([1 / 12, -1 / 360, 1 / 1260], 1 / (z * z)) / z + math.log(2 * math.pi) / 2
    far = (z - 0.5) * (jnp.log(z) - 1) + (stirling - 0.5)
    y = k.choose(z < _SHIFT, core * (near - 1) * (near - 2) + jnp.log(factor), far)
    gap = abs(x - jnp.round(x))  # Some runtimes' sine is 0 for a tiny angle.
    reflected = -jnp.log(k.choose(gap < 1e-4, gap, jnp.sin(math.pi * gap) / math.pi)) - y
    return k.choose(_is_pole(x) | (abs(x) == math.inf), math.inf, k.choose(x < 0, reflected, y))


@rule("digamma")
def _digamma(op: Op, x: Array) -> Array:
    """Digamma, with what this JAX gives at 0.0 and -0.0: NaN in 0.10, and infinities in 0.12."""
    with jax.ensure_compile_time_eval():
        above, below = np.asarray(lax.digamma(np.array([0.0, -0.0], x.dtype)))
    return k.choose(x == 0, k.choose(1 / x > 0, above, below), k.like("psi", x))


@rule("psi")
def _psi(op: Op, x: Array) -> Array:
    _need_float32(x)
    z = k.choose(x < 0, 1 - x, x)
    far = z + _SHIFT
    y = jnp.log(far) - 0.5 / far - horner([0, 1 / 12, -1 / 120, 1 / 252], 1 / (far * far))
    for step in reversed(range(_SHIFT)):
        y -= 1 / (z + step)
    reflected = y - math.pi / jnp.tan(math.pi * (x - jnp.round(x)))
    return k.choose(_is_pole(x), math.nan, k.choose(x < 0, reflected, y))


@rule("zeta")
def _zeta(op: Op, s: Array, q: Array) -> Array:
    """The Hurwitz zeta function: the first terms of its sum, and the rest by Euler-Maclaurin."""
    _need_float32(s)
    a = q + _ZETA_TERMS
    corrections = jnp.zeros_like(a)
    for n in range(_ZETA_TERMS - 1, 0, -1):
        weight = float(scipy.special.bernoulli(2 * n)[-1]) / math.factorial(2 * n)
        corrections = weight + corrections * ((s + (2 * n - 1)) * (s + 2 * n) / (a * a))
    last = a**-s
    y = k.choose(last == 0, 0, last * (a / (s - 1) + 0.5 + s / a * corrections))
    for step in reversed(range(_ZETA_TERMS)):
        y += (q + step) ** -s
    y = k.choose((s < 1) | ((q <= 0) & (s != jnp.floor(s))), math.nan, y)
    at_pole = k.choose(s == 2 * jnp.floor(s / 2), np.float32(math.inf), math.nan)
    return k.choose(s == 1, math.inf, k.choose(_is_pole(q), at_pole, y))


@rule("polygamma")
def _polygamma(op: Op, n: Array, x: Array) -> Array:
    sign = 2 * (n - 2 * jnp.floor(n / 2)) - 1
    y = sign * jnp.exp(lax.lgamma(n + 1)) * lax.zeta(n + 1, x)
    return k.choose((n < 0) | (n != jnp.floor(n)), math.nan, k.choose(n == 0, lax.digamma(x), y))
