"""Threefry random numbers, which must come out the same in every runtime."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models.model import Dims, ModelHarness
from jaxcross.harness.zoo.ops.cases import case, floats, sampled_case


def _seed(rng: np.random.Generator) -> list[Any]:
    return [rng.integers(2**31, dtype=np.int32)]


def random_split_twice() -> ModelHarness:
    def fn(seed: jax.Array) -> Any:
        key, first = jax.random.split(jax.random.key(seed))
        second, third = jax.random.split(key)
        return [jax.random.uniform(k, (2, 3), jnp.float32) for k in (first, second, third)]

    return sampled_case(fn, _seed)


def random_key_input() -> ModelHarness:
    """Dropout, with a typed key as an argument."""

    def sample(rng: np.random.Generator, dims: Dims) -> list[Any]:
        return [jax.random.key(*_seed(rng)), rng.random(dims.shapes[1], np.float32)]

    def fn(key: jax.Array, x: jax.Array) -> jax.Array:
        return jnp.where(jax.random.bernoulli(key, jnp.float32(0.75), x.shape), x / 0.75, 0)

    return case(fn, jax.random.key(3), floats(2, 16), sample=sample)


def random_normal() -> ModelHarness:
    return sampled_case(
        lambda seed: jax.random.normal(
            jax.random.fold_in(jax.random.key(seed), 7), (3, 5), jnp.float32
        ),
        _seed,
    )


def random_integers() -> ModelHarness:
    def fn(seed: jax.Array) -> Any:
        key = jax.random.key(seed)
        return jax.random.randint(key, (9,), -5, 1000), jax.random.permutation(key, 8)

    return sampled_case(fn, _seed)
