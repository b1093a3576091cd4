"""Replaces JAX's persistent compilation cache with a store. JAX itself only accepts a folder."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from jaxcross.converters.jax_compat.features import Feature, needed_for, private

_THRESHOLD = "jax_persistent_cache_min_compile_time_secs"


@contextlib.contextmanager
def compiling_into(store: object) -> Iterator[None]:
    """Has JAX ask `store.get(key)` before it compiles, and call `store.put(key, bytes)` after."""
    config: Any = jax.config
    with needed_for(Feature.EXECUTABLES):
        module = private("jax._src.compilation_cache")
        before, threshold = module._cache, config.values[_THRESHOLD]
    module._cache = store
    config.update(_THRESHOLD, 0)
    try:
        yield
    finally:
        config.update(_THRESHOLD, threshold)
        if module._cache is store:
            module._cache = before
