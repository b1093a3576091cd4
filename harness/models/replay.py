"""Tracing a program once for all the converters that would each trace it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

from jaxcross.converters.program import Program
from jaxcross.harness.models.flatten import FlatModel


def replaying(program: Program) -> Program:
    """Makes a program repeat one trace at its own shapes, instead of calling the model.

    Each operation keeps its source line, which an inlined `jax.jit` would lose. It is not for a
    converter that patches JAX, which must see the model's own calls.
    """
    traced = jax.make_jaxpr(lambda *flat: program.apply(*flat))(
        program.weights, *program.input_specs
    )

    def apply(weights: Sequence[Any], *inputs: Any) -> list[jax.Array]:
        if [jax.typeof(x) for x in (*weights, *inputs)] != list(traced.in_avals):
            return program.apply(weights, *inputs)
        return FlatModel.flat_outputs(jaxpr_as_fun(traced)(*weights, *inputs))

    return replace(program, apply=apply)
