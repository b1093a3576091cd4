"""Digests of what a model computes: its traced program and its arrays."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

from jaxcross.converters import jax_compat
from jaxcross.harness.digests import digest_of
from jaxcross.harness.models import settings
from jaxcross.harness.models.structure import OpaqueError, digest_arrays, digest_structure
from jaxcross.harness.tracebacks import describe

__all__ = [
    "Fingerprint",
    "constants_of",
    "digest_arrays",
    "exact_digest",
    "fingerprint",
    "printed_program",
]

_CALLS_OUT = re.compile("callback|ffi_call")
# A printed program may name a function by its address, or a kernel by its file.
_LOCAL = re.compile(r" at 0x[0-9a-f]+|(?<= at )[^\n]*[/\\](?=[^/\\\n]+\.py\b)")
_own_primitives: set[Any] = set()


@dataclass(frozen=True)
class Fingerprint:
    """A traced program, in brief.

    Attributes:
        digest: None if the program has a part that cannot be read, such as a callback.
        operations: How many it has, as a guide to the work of converting it.
        files: The source files that its operations were traced from.
        constant_bytes: The size of the arrays that it closes over.
    """

    digest: str | None
    operations: int
    files: frozenset[str]
    constant_bytes: int = 0


def fingerprint(traced: Any) -> Fingerprint:
    """Digests what `jax.make_jaxpr` returned, and the settings under which it is compiled.

    This function never raises: what jaxcross fails to read is no fault of the model's.
    """
    summary = Fingerprint(None, 0, frozenset())
    try:
        constants: list[Any] = []
        equations = list(_walk(traced, constants))
        size = sum(getattr(constant, "nbytes", 0) for constant in constants)
        summary = replace(summary, operations=len(equations), constant_bytes=size)
        summary = replace(summary, files=jax_compat.source_files(equations))
        digest = digest_of(exact_digest(traced), settings.current(), os.getenv("XLA_FLAGS"))
        return replace(summary, digest=digest)
    except Exception as error:
        print(f"This program is not cached. {describe(error)}")
        return summary


def constants_of(traced: Any) -> list[Any]:
    """The constants and literals of a traced program, at any depth. A reference gives its value."""
    constants: list[Any] = []
    list(_walk(traced, constants))
    return [constant[...] if isinstance(constant, jax.Ref) else constant for constant in constants]


def printed_program(traces: Sequence[Any]) -> tuple[str, list[Any]]:
    """The text of traced programs, alike on every machine, and the arrays that they close over."""
    constants = [constant for traced in traces for constant in constants_of(traced)]
    return _LOCAL.sub("", "".join(map(str, traces))), constants


def exact_digest(traced: Any) -> str:
    """Covers all that a traced program computes.

    Raises:
        OpaqueError: It holds code or state that cannot be read.
    """
    # A high-level primitive is code. What it expands to says what it computes.
    low = jax_compat.low_level(traced)
    primitives = {equation.primitive for equation in _walk(low, [])}
    if any(_CALLS_OUT.search(primitive.name) for primitive in primitives) or _any_custom(
        primitives
    ):
        raise OpaqueError("a callback, a foreign call or a custom primitive")
    if jax_compat.writes_outside(low):
        raise OpaqueError("a write to a reference that outlives the call")
    names = [equation.primitive.name for equation in _walk(traced, [])]
    return digest_of(digest_structure(low), names)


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
