"""Pallas kernels, as JAX's interpreter runs them."""

from __future__ import annotations

from jax import Array

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import Op
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule


@rule("pallas_call run_scoped", Takes.ANY)
def _interpreted(op: Op, *operands: Array) -> list[Array]:
    """Lowers a kernel, or a scope of buffers within one."""
    is_kernel = op.name == "pallas_call"
    interpret = jax_compat.interpreted_kernel if is_kernel else jax_compat.interpreted_scope
    try:
        jaxpr = interpret(op.params, [jax_compat.spec(x.shape, x.dtype) for x in operands])
    except NotImplementedError as error:
        raise Refused(f"JAX cannot interpret the kernel: {error}") from error
    return k.apply(Op("users_code", op.outs, {"jaxpr": jaxpr}), *operands)


@rule("max_contiguous multiple_of", Takes.ANY)
def _hint(op: Op, x: Array) -> list[Array]:
    """Drops a hint to Pallas's compilers."""
    return [x]
