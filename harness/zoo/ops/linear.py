"""Matrix products, linear algebra and Fourier transforms."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.ops.cases import case, floats, sampled_case


def batched_matmul() -> ModelHarness:
    """The batch axes broadcast against each other."""
    return case(jnp.matmul, floats(2, 1, 4, 5), floats(3, 5, 6))


def einsum() -> ModelHarness:
    """Two axes are summed, and the batch axis is first on neither side."""
    return case(
        lambda a, b: jnp.einsum("ibjk,kjlb->lbi", a, b), floats(3, 2, 4, 5), floats(5, 4, 6, 2)
    )


def integer_matmul() -> ModelHarness:
    """The sums pass 2**24, where a detour through float32 would lose bits."""
    return sampled_case(
        jnp.matmul, lambda rng: list(rng.integers(-9999, 9999, (2, 6, 6), np.int32))
    )


def attention() -> ModelHarness:
    return case(
        lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=True),
        *(floats(2, 6, 2, 4, seed=seed) for seed in range(3)),
    )


def cholesky() -> ModelHarness:
    return case(lambda a: jnp.linalg.cholesky(a @ a.T + jnp.eye(4)), floats(4, 4))


def solve() -> ModelHarness:
    """A heavy antidiagonal keeps the system well conditioned, and forces pivoting."""
    heavy = 5 * np.eye(4, dtype=np.float32)[::-1]
    return case(lambda a, b: jnp.linalg.solve(a + heavy, b), floats(4, 4), floats(4, 2))


def triangular_solve() -> ModelHarness:
    """The upper triangle holds noise that must be ignored."""
    return case(
        lambda a, b: jax.scipy.linalg.solve_triangular(a + 3 * jnp.eye(4), b, lower=True),
        floats(4, 4),
        floats(4, 2),
    )


def fft() -> ModelHarness:
    """A circular convolution."""
    return case(
        lambda x, y: jnp.fft.ifft(jnp.fft.fft(x) * jnp.fft.fft(y)).real, floats(2, 16), floats(16)
    )


def rfft2() -> ModelHarness:
    def fn(x: jax.Array) -> Any:
        spectrum = jnp.fft.rfft2(x)
        return spectrum.real, spectrum.imag

    return case(fn, floats(2, 4, 8))
