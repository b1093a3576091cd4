"""Reading and making jaxprs, alike in every release."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import Literal, Primitive

from jaxcross.converters.jax_compat.features import Feature, needed_for

spec: Callable[..., jax.ShapeDtypeStruct] = jax.ShapeDtypeStruct
shaped: Callable[..., Any] = jax.core.ShapedArray


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr's equations and its constants. JAX 0.12 merged ClosedJaxpr into Jaxpr."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def as_function(jaxpr: Any, constants: Sequence[Any] = ()) -> Callable[..., list[jax.Array]]:
    """A jaxpr as a function that can be traced again."""
    body, own = opened(jaxpr)
    return lambda *args: list(jax.core.eval_jaxpr(body, own or constants, *args))


def is_literal(atom: Any) -> bool:
    """Whether an equation's operand is a constant written in place."""
    return isinstance(atom, Literal)


def scan_counts(params: Mapping[str, Any], operands: int) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    with needed_for(Feature.SCANS):
        if "num_consts" in params:
            return params["num_consts"], params["num_carry"]
        constants, carry, _ = params["ft_in"].update(list(range(operands))).unpack()
        return len(list(constants)), len(list(carry))


def new_primitive(name: str, result_types: Callable[..., Sequence[Any]]) -> Any:
    """A primitive that is only ever traced. `result_types` gets its parameters."""
    primitive: Any = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(
        lambda *_, **params: [shaped(t.shape, t.dtype) for t in result_types(**params)]
    )
    return primitive
