"""Which of a program's integer outputs come from floats, as a class comes from logits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from jaxcross.converters import jax_compat

_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint")


def derived_outputs(traced: Any) -> frozenset[int]:
    """The places of the integer outputs that depend on a float, or on a body that reads one."""
    body, _ = jax_compat.opened(traced)
    touched = _touched(traced, [False] * len(body.invars))
    pairs = enumerate(zip(body.outvars, touched, strict=True))
    return frozenset(index for index, (y, is_touched) in pairs if is_touched and not _is_float(y))


def _is_float(atom: Any) -> bool:
    return bool(jnp.issubdtype(getattr(atom.aval, "dtype", bool), jnp.inexact))


def _touched(jaxpr: Any, given: Sequence[bool]) -> list[bool]:
    body, _ = jax_compat.opened(jaxpr)
    known = dict(zip(body.invars, given, strict=True))

    def read(atom: Any) -> bool:
        return _is_float(atom) or (not jax_compat.is_literal(atom) and known.get(atom, False))

    for equation in body.eqns:
        operands = list(map(read, equation.invars))
        inner = [value for value in equation.params.values() if hasattr(value, "eqns")]
        if equation.primitive.name in _CALLS and len(inner) == 1:
            results = _touched(inner[0], operands)
        else:
            results = [any(operands)] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, body.outvars))
