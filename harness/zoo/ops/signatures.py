"""Inputs and outputs that are easy to mix up or to lose."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.ops.cases import case, floats, ints


def outputs_of_one_shape() -> ModelHarness:
    """More than ten, so that sorting their names as text puts 10 before 2."""
    return case(lambda x: [jnp.sin(x + i) for i in range(12)], floats(2, 3))


def inputs_of_one_shape() -> ModelHarness:
    return case(lambda *xs: jnp.stack(xs[::-1]), *(floats(3, seed=seed) for seed in range(12)))


def nested_dict_inputs() -> ModelHarness:
    def fn(batch: Any, bias: jax.Array) -> Any:
        left, right = batch["views"]
        difference = jnp.where(batch["extra"]["mask"], left - 2 * right, bias)
        return {"sum": difference.sum(axis=1), "parts": {"scaled": left * batch["extra"]["count"]}}

    extra = {"mask": np.array([True, False, True]), "count": ints([2], [5])}
    return case(fn, {"views": (floats(2, 3), floats(2, 3, seed=1)), "extra": extra}, floats(3))


def scalars() -> ModelHarness:
    """Inputs and outputs of rank 0."""
    return case(
        lambda x, n, flag: (jnp.where(flag, x * n, x), n + 1, x > 0),
        np.float32(0.75),
        np.int32(3),
        np.True_,
    )


def unused_input() -> ModelHarness:
    """An input is not read, another is returned as it is, and an output comes twice."""

    def fn(_: jax.Array, x: jax.Array) -> Any:
        doubled = 2 * x
        return doubled, x, doubled

    return case(fn, floats(4), floats(4, seed=1))


def size_as_value() -> ModelHarness:
    """Shows a converter that bakes in the example's size."""
    return case(lambda x: (x * x.shape[0] + jnp.arange(x.shape[1]), x.mean(axis=1)), floats(2, 4))
