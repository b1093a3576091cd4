"""Digests of what a model computes: its traced program and its arrays."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# The settings that act after tracing. All others show in the traced program.
_SETTINGS = (
    "jax_default_matmul_precision",
    "jax_disable_jit",
    "jax_disable_most_optimizations",
    "jax_enable_x64",
    "jax_export_calling_convention_version",
    "jax_optimization_level",
    "jax_threefry_partitionable",
)


@dataclass(frozen=True)
class Fingerprint:
    """A traced program, in brief.

    Attributes:
        digest: None if the program calls back into Python, which no digest can cover.
        operations: How many it has, as a guide to the work of converting it.
        files: The source files that its operations were traced from.
    """

    digest: str | None
    operations: int
    files: frozenset[str]


def digest_arrays(arrays: Iterable[Any]) -> str:
    """SHA-256 over the dtype, shape and bytes of each array."""
    digest = hashlib.sha256()
    for value in arrays:
        if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value)
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def fingerprint(traced: Any) -> Fingerprint:
    """Digests what `jax.make_jaxpr` returned, and the settings under which it is compiled."""
    # The printed form leaves out constants and rounds literals, so those are read one by one.
    constants: list[Any] = []
    equations = list(_walk(traced, constants))
    tracebacks = {id(t): t for eqn in equations if (t := eqn.source_info.traceback) is not None}
    files = frozenset(
        code.co_filename for trace in tracebacks.values() for code in trace.raw_frames()[0]
    )
    if any("callback" in eqn.primitive.name for eqn in equations):
        return Fingerprint(None, len(equations), files)
    settings = [str(jax.config.values.get(name)) for name in _SETTINGS]
    text = f"{traced}{digest_arrays(constants)}{settings}{os.environ.get('XLA_FLAGS')}"
    return Fingerprint(hashlib.sha256(text.encode()).hexdigest(), len(equations), files)


def _walk(value: Any, constants: list[Any]) -> Iterator[Any]:
    """Yields the equations in a jaxpr or a parameter, at any depth, and collects its constants."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        constants.append(value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _walk(item, constants)
    elif hasattr(value, "eqns"):
        constants.extend(getattr(value, "consts", ()))
        jaxpr = getattr(value, "jaxpr", value)
        for equation in jaxpr.eqns:
            yield equation
            constants.extend(atom.val for atom in equation.invars if hasattr(atom, "val"))
            yield from _walk(list(equation.params.values()), constants)
        constants.extend(atom.val for atom in jaxpr.outvars if hasattr(atom, "val"))
