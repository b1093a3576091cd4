"""Reductions, running totals and sorting. Floats are floored where a case needs ties."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.ops.cases import case, floats


def reduce() -> ModelHarness:
    def fn(x: jax.Array) -> Any:
        moments = x.sum(axis=(0, 2)), x.prod(axis=0), x.var(axis=1, keepdims=True)
        return *moments, x.max(), x.min(axis=-1), (x > 0.5).any(axis=1), (x > -0.5).all(axis=0)

    return case(fn, floats(3, 4, 5))


def argmax_ties() -> ModelHarness:
    """The first of equal values wins."""
    return case(lambda x: (jnp.floor(x).argmax(1), jnp.floor(x).argmin(0)), floats(6, 7, high=2))


def masked_softmax() -> ModelHarness:
    """Logits this large overflow unless their maximum is subtracted first."""

    def fn(x: jax.Array) -> Any:
        masked = jnp.where(jnp.tri(5, dtype=bool), x, -1e9)
        return jax.nn.softmax(masked), jax.nn.log_softmax(masked), jax.nn.logsumexp(masked, axis=1)

    return case(fn, floats(5, 5, low=95, high=100))


def cumulative() -> ModelHarness:
    def fn(x: jax.Array) -> Any:
        return lax.cumsum(x, 0), lax.cumprod(x, 1), lax.cummax(x, 1), lax.cumlogsumexp(x, 1)

    return case(fn, floats(4, 6, low=-2, high=2))


def cumsum_reverse() -> ModelHarness:
    return case(lambda x: lax.cumsum(x, axis=1, reverse=True), floats(2, 6))


def cumsum_reverse_grad() -> ModelHarness:
    return case(jax.grad(lambda x: jnp.sin(lax.cumsum(x, 1, reverse=True)).sum()), floats(2, 6))


def sort_stable() -> ModelHarness:
    return case(lambda x: (jnp.sort(x, axis=0), jnp.argsort(jnp.floor(x))), floats(3, 20, high=2))


def sort_two_keys() -> ModelHarness:
    return case(
        lambda a, b: lax.sort((jnp.floor(a), b, a), num_keys=2),
        floats(12, high=2),
        floats(12, seed=1),
    )


def top_k() -> ModelHarness:
    """Among equal values the lower index comes first."""
    return case(lambda x: (lax.top_k(x, 3), lax.top_k(jnp.floor(x), 4)), floats(3, 10, high=2))
