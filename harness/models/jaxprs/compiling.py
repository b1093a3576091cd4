"""Compiling a program of many small outputs without optimising it.

XLA spends about 50 ms and 1 MB on each output's kernel, and a twentieth of that unoptimised. The
arithmetic is the same but for rounding, and on small arrays it is about as fast.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxcross.harness.models.jaxprs import structure

_LEAST_OUTPUTS = 32
_MOST_ELEMENTS = 2**12  # That all equations together compute, for each output.
_UNOPTIMISED: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_use_fusion_emitters": False,
}


def jit_for(traced: Any, function: Callable[..., Any]) -> Any:
    """Jits a function whose work is that of a trace."""
    return jax.jit(function, compiler_options=_known_options() if _is_small(traced) else None)


def _is_small(traced: Any) -> bool:
    if (outputs := len(traced.out_avals)) < _LEAST_OUTPUTS:
        return False
    equations = [equation for _, equation in structure.sites(traced)]
    elements = sum(getattr(y.aval, "size", 0) for each in equations for y in each.outvars)
    has_loop = any(each.primitive.name in ("scan", "while") for each in equations)
    return not has_loop and elements <= _MOST_ELEMENTS * outputs


@functools.cache
def _known_options() -> dict[str, Any]:
    """The options that the installed XLA has. Its releases add and drop some."""
    known, lowered = {}, jax.jit(lambda x: x).lower(0)
    for name, value in _UNOPTIMISED.items():
        try:
            lowered.compile({name: value})
        except jax.errors.JaxRuntimeError:
            continue
        known[name] = value
    return known
