"""Digests of what a model computes: its traced program and its arrays."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive

from jaxcross.converters.jax_compat import source_files
from jaxcross.harness.digests import digest_of
from jaxcross.harness.models import settings

_own_primitives: set[Any] = set()


@dataclass(frozen=True)
class Fingerprint:
    """A traced program, in brief.

    Attributes:
        digest: None if the program has a callback or a custom primitive, whose code it lacks.
        operations: How many it has, as a guide to the work of converting it.
        files: The source files that its operations were traced from.
        constant_bytes: The size of the arrays that it closes over.
    """

    digest: str | None
    operations: int
    files: frozenset[str]
    constant_bytes: int = 0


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
    files = source_files(equations)
    size = sum(getattr(constant, "nbytes", 0) for constant in constants)
    primitives = {eqn.primitive for eqn in equations}
    if any("callback" in primitive.name for primitive in primitives) or _any_custom(primitives):
        return Fingerprint(None, len(equations), files, size)
    program = re.sub(r" at 0x[0-9a-f]+", "", str(traced))  # Rules for derivatives, which never run.
    digest = digest_of(
        program, digest_arrays(constants), settings.current(), os.getenv("XLA_FLAGS")
    )
    return Fingerprint(digest, len(equations), files, size)


def constants_of(traced: Any) -> list[Any]:
    """The constants and literals of a traced program, at any depth."""
    constants: list[Any] = []
    list(_walk(traced, constants))
    return constants


def _any_custom(primitives: set[Any]) -> bool:
    """Whether any is defined outside JAX, so that other code says what it computes."""
    if not primitives <= _own_primitives:
        modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax.")]
        values = (value for module in modules for value in list(vars(module).values()))
        _own_primitives.update(value for value in values if issubclass(type(value), Primitive))
    return not primitives <= _own_primitives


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
