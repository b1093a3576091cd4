"""Seeded weights for the zoo, drawn by NumPy because a real `init` takes seconds to compile.

An initialiser also leaves biases at zero and scales at one, which would hide a converter
that drops them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from numpy.typing import NDArray

from jaxcross.harness.models.model import Dims, ModelHarness

# A ReLU halves the energy of its input, so a plain stack of them needs this gain to keep it.
RELU_GAIN = math.sqrt(2)


def random_weights(shapes: Any, gain: float = 1.0) -> Any:
    """Fills a pytree of shapes, each leaf according to its Flax name."""
    rng = np.random.default_rng(0)

    def fill(path: Sequence[Any], leaf: jax.ShapeDtypeStruct) -> jax.Array:
        names = [key.key for key in path if isinstance(key, jax.tree_util.DictKey)]
        return jax.numpy.asarray(_draw(rng, names, leaf.shape, gain), leaf.dtype)

    return jax.tree.map_with_path(fill, shapes)


def with_random_weights(
    module: nn.Module, inputs: Sequence[Any], gain: float = 1.0, **options: Any
) -> ModelHarness:
    """A Linen module as a model. `options` are those of `ModelHarness`."""
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs))
    return ModelHarness(module.apply, random_weights(shapes, gain), inputs, **options)


def with_sampled_inputs(
    module: nn.Module,
    sample: Callable[[np.random.Generator, Dims], Sequence[Any]],
    *shapes: tuple[int, ...],
    gain: float = 1.0,
) -> ModelHarness:
    """A Linen module whose example inputs, of these shapes, come from its own `sample`."""
    inputs = sample(np.random.default_rng(1), Dims({}, shapes))
    return with_random_weights(module, inputs, gain, sample=sample)


def random_images(*shape: int, low: float = 0.0, high: float = 1.0) -> NDArray[np.float32]:
    """Noise to stand for a batch of images."""
    return np.random.default_rng(1).uniform(low, high, shape).astype(np.float32)


def _draw(
    rng: np.random.Generator, names: Sequence[Any], shape: tuple[int, ...], gain: float
) -> NDArray[Any]:
    *_, layer, role = ["", *names]
    if role in ("scale", "var"):
        return rng.uniform(0.7, 1.3, shape)
    values = rng.standard_normal(shape, dtype=np.float32)
    if role == "kernel":
        # Attention's projections are (features, heads, size): only their first axis is summed.
        fan_in = shape[0] if layer in ("query", "key", "value") else math.prod(shape[:-1])
        values *= gain / math.sqrt(fan_in)
    elif role != "embedding":
        values *= 0.1
    return values
