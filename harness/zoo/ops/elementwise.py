"""Element-wise functions, and dtypes other than float32."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.ops.cases import case, floats, ints, sampled_case


def transcendental() -> ModelHarness:
    def fn(x: jax.Array, y: jax.Array) -> Any:
        return jnp.expm1(x), jnp.log1p(y), jnp.sin(x), jnp.arctan2(x, y - 1), y**x, lax.rsqrt(y)

    return case(fn, floats(3, 5, low=-3, high=3), floats(3, 5, low=0.1, high=2, seed=1))


def special_functions() -> ModelHarness:
    def fn(x: jax.Array, y: jax.Array) -> Any:
        return lax.erf(x), lax.erfc(x), lax.erf_inv(x), lax.lgamma(y), lax.digamma(y)

    return case(fn, floats(16, low=-0.95, high=0.95), floats(16, low=0.5, high=8, seed=1))


def activations() -> ModelHarness:
    def fn(x: jax.Array) -> Any:
        smooth = jax.nn.gelu(x, approximate=False), jax.nn.silu(x), jax.nn.softplus(x)
        return *smooth, jax.nn.elu(x), jax.nn.relu6(x), jax.nn.leaky_relu(x)

    return case(fn, floats(4, 8, low=-8, high=8))


def rounding() -> ModelHarness:
    """Half of the values are ties, which `jnp.round` takes to even and `lax.round` from zero."""

    def fn(x: jax.Array) -> Any:
        halves = jnp.floor(2 * x) / 2
        return jnp.round(halves), lax.round(halves), jnp.ceil(halves), jnp.sign(halves)

    return case(fn, floats(32, low=-5, high=5))


def integer_division() -> ModelHarness:
    """With negative operands, `//` and `%` round down while `lax` rounds towards zero."""
    return sampled_case(
        lambda a, b: (a // b, a % b, lax.div(a, b), lax.rem(a, b)),
        lambda rng: [rng.integers(-50, 50, 24, np.int32), rng.choice(ints(-7, -2, 3, 5), 24)],
    )


def bitwise() -> ModelHarness:
    def fn(a: jax.Array, b: jax.Array) -> Any:
        by = b & 31
        return a & b, a | b, a ^ b, ~a, a << by, a >> by, lax.shift_right_logical(a, by)

    return sampled_case(fn, lambda rng: list(rng.integers(-(2**31), 2**31, (2, 12), np.int32)))


def casts() -> ModelHarness:
    """A cast to an integer rounds towards zero."""

    def fn(x: jax.Array) -> Any:
        whole = x.astype(jnp.int32)
        return whole, whole.astype(bool), (x > 0).astype(x.dtype) + whole.astype(x.dtype)

    return case(fn, floats(24, low=-3, high=3))


def nan_and_infinity() -> ModelHarness:
    def fn(x: jax.Array) -> Any:
        y = jnp.where(x > 0.5, jnp.inf, jnp.log(x))
        return y, jnp.isnan(y), jnp.isfinite(y), jnp.maximum(y, -1), y < 0

    return case(fn, floats(24))


def bfloat16() -> ModelHarness:
    x, w = floats(4, 8).astype(jnp.bfloat16), floats(8, 3).astype(jnp.bfloat16)
    return case(lambda x, w: jnp.tanh(x @ w), x, w)


def float16() -> ModelHarness:
    return case(lambda x: jax.nn.sigmoid(x) * x, floats(4, 8).astype(np.float16))


def uint8_image() -> ModelHarness:
    """Sums of uint8 wrap around."""
    return sampled_case(
        lambda image: (image / 127.5 - 1, image + image),
        lambda rng: [rng.integers(0, 256, (1, 4, 4, 3), np.uint8)],
    )


def complex_numbers() -> ModelHarness:
    def fn(real: jax.Array, imaginary: jax.Array) -> Any:
        z = lax.complex(real, imaginary)
        w = jnp.exp(z) * jnp.conj(z) / (z + 3)
        return w.real, w.imag, jnp.abs(w)

    return case(fn, floats(8), floats(8, seed=1))
