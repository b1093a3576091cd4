"""JAX's global settings, which a model's code may change and which must follow the model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax

# Those that change what a program computes.
_NAMES = (
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_disable_jit",
    "jax_disable_most_optimizations",
    "jax_enable_x64",
    "jax_export_calling_convention_version",
    "jax_numpy_dtype_promotion",
    "jax_numpy_rank_promotion",
    "jax_optimization_level",
    "jax_threefry_partitionable",
)


def current() -> dict[str, Any]:
    """Their values now."""
    values = jax.config.values
    return {name: values[name] for name in _NAMES if name in values}


def apply(settings: Mapping[str, Any]) -> None:
    """Puts values from `current` in force."""
    for name, value in current().items():
        if settings[name] != value:
            jax.config.update(name, settings[name])  # type: ignore[no-untyped-call]
