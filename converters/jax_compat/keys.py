"""The functions behind typed random keys."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.extend import random

from jaxcross.converters.jax_compat.features import Feature, needed_for


@functools.cache
def key_generator(dtype: Any) -> Any:
    """The generator behind a key dtype: `key_shape`, `seed`, `split`, `fold_in`, `random_bits`."""
    for generator in (random.threefry_prng_impl, random.rbg_prng_impl, random.unsafe_rbg_prng_impl):
        if jax.random.key_dtype(generator.name) == dtype:
            return generator
    with needed_for(Feature.CUSTOM_KEYS):
        return dtype._impl


def threefry_partitionable(equation: Any) -> bool:
    """The value of `jax.threefry_partitionable` when the equation was traced."""
    with needed_for(Feature.RANDOM_BITS), equation.ctx.manager:
        return bool(jax.threefry_partitionable.value)


def bit_source(dtype: Any, name: str, params: Mapping[str, Any]) -> Callable[[Any], Any]:
    """The function by which the primitive `random_bits` or `raw_bits` draws from a key's words."""
    generator = key_generator(dtype)
    prng: Any = inspect.getmodule(type(dtype))
    with needed_for(Feature.RANDOM_BITS):
        if name == "raw_bits":
            draw, sizes = functools.partial(prng._call_impl_raw_bits, generator), [params["shape"]]
        elif "num_streams" in params:
            draw = functools.partial(prng._call_impl_random_bits, generator)
            sizes = [params["bit_width"], params["shape"], params["num_streams"]]
        else:
            draw, sizes = generator.random_bits, [params["bit_width"], params["shape"]]
    return lambda words: draw(words, *sizes)


def sampler(name: str) -> Callable[..., Any]:
    """JAX's own rejection sampler behind the primitive `random_gamma` or `random_poisson`."""
    module = inspect.getmodule(jax.random.gamma)
    stem = name.removeprefix("random")
    with needed_for(Feature.SAMPLERS):
        found: Callable[..., Any] = getattr(module, f"{stem}_impl_local", None) or getattr(
            module, f"{stem}_impl"
        )
    return found
