"""Runs Pallas kernels through JAX's interpreter, which loops over the grid with ordinary ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.interpreters import mlir

from jaxcross.converters.jax_compat.features import Feature, needed_for, private
from jaxcross.converters.jax_compat.plain_values import low_level, without_references


def interpreted_kernel(params: Mapping[str, Any], operands: Sequence[Any]) -> Any:
    """The jaxpr by which the interpreter computes a `pallas_call` on operands of these types."""
    with needed_for(Feature.PALLAS):
        interpret = private("jax._src.pallas.hlo_interpreter:pallas_call_hlo_interpret")
    own = {name: value for name, value in params.items() if name != "interpret"}
    return _on_values(functools.partial(interpret, **{**own, "debug": False}), operands)


def interpreted_scope(params: Mapping[str, Any], operands: Sequence[Any]) -> Any:
    """The jaxpr of a kernel's `run_scoped`, with an array for each buffer that it allocates."""
    with needed_for(Feature.PALLAS):
        blank = private("jax._src.pallas.primitives:uninitialized_value")
    body = params["jaxpr"]

    def run(*captured: Any) -> Any:
        buffers = [jax.new_ref(blank(x.aval.shape, x.aval.dtype)) for x in body.invars]
        return jax.core.eval_jaxpr(body, captured, *buffers)

    return _on_values(run, operands)


def _on_values(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    return without_references(low_level(jax.make_jaxpr(function)(*operands)))


def interpret_kernels_on_cpu() -> None:
    """Makes this process interpret every Pallas kernel on the CPU, where JAX would refuse it."""
    with needed_for(Feature.PALLAS):
        primitive = private("jax._src.pallas.pallas_call:pallas_call_p")
        usual = private("jax._src.pallas.pallas_call:_pallas_call_lowering")

    def lower(context: Any, *operands: Any, interpret: Any, **params: Any) -> Any:
        return usual(context, *operands, interpret=interpret or True, **params)

    mlir.register_lowering(primitive, lower, platform="cpu")
