"""Reads and builds jaxprs in the same way in every supported release of JAX."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, Primitive

from jaxcross.converters.jax_compat.features import Feature, needed_for

spec: Callable[..., jax.ShapeDtypeStruct] = jax.ShapeDtypeStruct
shaped: Callable[..., Any] = jax.core.ShapedArray


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """Splits a jaxpr, closed or not, into its body and constants. JAX 0.12 merged the two kinds."""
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
    """Defines a primitive that can only be traced. `result_types(**params)` gives its results."""
    primitive: Any = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(
        lambda *_, **params: [shaped(t.shape, t.dtype) for t in result_types(**params)]
    )
    return primitive


def with_other_constants(jaxpr: Any, change: Callable[[Any], Any]) -> Any:
    """A jaxpr with `change(value)` for each constant and literal, in order and at any depth.

    A new value must have the type of the old. Unchanged parts are shared, not copied.
    """

    def changed_all(values: Sequence[Any], each: Callable[[Any], Any]) -> Any:
        new = list(map(each, values))
        return values if all(map(operator.is_, new, values)) else new

    def in_atom(atom: Any) -> Any:
        if not is_literal(atom) or (value := change(atom.val)) is atom.val:
            return atom
        return Literal(np.asarray(value), atom.aval)  # type: ignore[no-untyped-call]

    def in_parameter(value: Any) -> Any:
        if type(value) is tuple:  # The branches of a cond.
            return value if (new := changed_all(value, in_parameter)) is value else tuple(new)
        return with_other_constants(value, change) if hasattr(value, "eqns") else value

    def in_equation(equation: Any) -> Any:
        operands, old = changed_all(equation.invars, in_atom), list(equation.params.values())
        values = changed_all(old, in_parameter)
        if operands is equation.invars and values is old:
            return equation
        params = dict(zip(equation.params, values, strict=True))
        return equation.replace(invars=operands, params=params)

    body, old = opened(jaxpr)
    constants, equations = changed_all(old, change), changed_all(body.eqns, in_equation)
    if constants is old and equations is body.eqns:
        return jaxpr
    body = body.replace(eqns=equations)
    return jaxpr.replace(jaxpr=body, consts=constants) if hasattr(jaxpr, "consts") else body
