"""Gathers, scatters, slices, padding and reshaping. Indices often lie out of range."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcross.harness.models.model import Dims, ModelHarness
from jaxcross.harness.zoo.ops.cases import case, floats, ints

# For an axis of size 5: in range, negative, and out of range on both sides.
INDICES = ints(7, 3, 0, -1, 5, -6, 3)


def gather_clip() -> ModelHarness:
    return case(lambda x, i: x.at[i].get(mode="clip"), floats(5, 3), INDICES)


def gather_fill() -> ModelHarness:
    def sample(rng: np.random.Generator, dims: Dims) -> list[Any]:
        table, indices = dims.shapes
        rows = table[0]
        return [rng.random(table, np.float32), rng.integers(-rows - 2, rows + 2, indices, np.int32)]

    def fn(x: jax.Array, i: jax.Array) -> Any:
        return jnp.take(x, i, axis=0), x.at[i].get(mode="fill", fill_value=-3)

    return case(fn, floats(5, 3), INDICES, sample=sample)


def gather_wrap() -> ModelHarness:
    return case(lambda x, i: jnp.take(x, i, axis=1, mode="wrap"), floats(3, 5), INDICES)


def gather_batched() -> ModelHarness:
    """Plain indexing clamps what is out of range. `take_along_axis` gives NaN there."""
    return case(
        lambda x, i: (jax.vmap(lambda row, j: row[j])(x, i), jnp.take_along_axis(x, i, axis=1)),
        floats(2, 5),
        ints([4, 0, 9], [-2, 1, 1]),
    )


def scatter_set() -> ModelHarness:
    """No index repeats, since JAX does not say which update would win."""
    return case(lambda x, i, new: x.at[i].set(new), floats(5, 3), ints(3, 8, -1, 0), floats(4, 3))


def scatter_add() -> ModelHarness:
    def fn(x: jax.Array, i: jax.Array, new: jax.Array) -> Any:
        return x.at[i].add(new, mode="drop"), x.at[i].add(new, mode="clip")

    return case(fn, floats(5, 3), INDICES, floats(7, 3))


def scatter_min_max() -> ModelHarness:
    return case(
        lambda x, i, new: (x.at[i].min(new), x.at[i].max(new)), floats(5, 3), INDICES, floats(7, 3)
    )


def dynamic_slice() -> ModelHarness:
    """The first start is too high, and is moved back until the slice fits."""
    return case(lambda x, at: lax.dynamic_slice(x, tuple(at), (3, 2)), floats(5, 6), ints(4, 1))


def dynamic_update_slice() -> ModelHarness:
    return case(
        lambda x, new, at: lax.dynamic_update_slice(x, new, tuple(at)),
        floats(5, 6),
        floats(2, 3),
        ints(1, 5),
    )


def strided_slice() -> ModelHarness:
    return case(lambda x: (x[1::2, ::-1], x[-2:0:-2, 1:5:3], jnp.roll(x, 2, 1)), floats(7, 6))


def pad_negative_interior() -> ModelHarness:
    return case(lambda x: lax.pad(x, x[0, 0], ((-1, 2, 1), (1, -2, 2))), floats(4, 5))


def pad_modes() -> ModelHarness:
    modes = ("edge", "reflect", "symmetric", "wrap")
    return case(
        lambda x: {mode: jnp.pad(x, ((1, 2), (2, 0)), mode) for mode in modes}, floats(4, 5)
    )


def reshape_transpose() -> ModelHarness:
    def fn(x: jax.Array) -> jax.Array:
        batch, length, _ = x.shape
        pairs = x.reshape(batch, length // 2, 2, 2, 3).transpose(0, 4, 2, 1, 3)
        left, right = jnp.split(pairs, 2, axis=2)
        return jnp.concatenate([right, jnp.tile(left, (1, 1, 2, 1, 1))], axis=2).reshape(batch, -1)

    return case(fn, floats(2, 8, 6))
