"""Primitives and their parameters as Python expressions, through JAX's public names if it can."""

from __future__ import annotations

import enum
import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.extend.core.primitives
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcross.converters.jax_compat import dimension_terms, spec
from jaxcross.harness.explain.pieces.api_calls import ApiCall
from jaxcross.harness.explain.pieces.describe import as_text
from jaxcross.harness.explain.pieces.dims import is_symbolic
from jaxcross.harness.explain.pieces.graph import is_jaxpr

_PUBLIC = {"lax": lax, "lax.linalg": lax.linalg}
_MOST_IN_PLACE = 64
_DIM_FUNCTIONS = {
    "floordiv": "(({}) // ({}))",
    "mod": "(({}) % ({}))",
    "max": "jax.core.max_dim({}, {})",
    "min": "jax.core.min_dim({}, {})",
}


class UnwritableError(Exception):
    """An operation cannot be written as source code."""


class _Source(str):
    """An expression that is written already."""


class ExpressionWriter:
    """Writes expressions.

    Args:
        jaxpr: Defines a function for a parameter that is a jaxpr, and returns its expression.

    Attributes:
        imports: The lines that the expressions need, beyond `jax`, `jnp`, `lax` and `np`.
    """

    def __init__(self, jaxpr: Callable[[Any], str]) -> None:
        self._jaxpr = jaxpr
        self.imports: set[str] = set()

    def call(self, equation: Any, operands: Sequence[str]) -> tuple[str, list[str]]:
        """The function and the arguments of an equation. It gives a sequence for many results."""
        name, params, listed = equation.primitive.name, equation.params, ", ".join(operands)
        match name:
            case "random_wrap":
                return "jax.random.wrap_key_data", [listed, f"impl={params['impl'].name!r}"]
            case "random_seed":
                return "jax.random.key", [listed, f"impl={params['impl'].name!r}"]
            case "random_unwrap":
                return "jax.random.key_data", [listed]
            case "dim_as_value":
                return "jnp.asarray", [dimension(params["dim"])]
        function = name.replace("-", "_")
        function = f"bitwise_{name}" if name in ("and", "or", "xor", "not") else function
        for prefix, module in _PUBLIC.items():
            if public := _public_call(getattr(module, function, None), equation):
                arguments = [f"[{listed}]"] if public[0] else operands
                return f"{prefix}.{function}", [*arguments, *self._keywords(public[1])]
        return f"{self._name_of(equation.primitive, name)}.bind", [
            *operands,
            *self._keywords(params),
        ]

    def api_call(self, call: ApiCall, operands: Sequence[str]) -> tuple[str, list[str]]:
        """The function and the arguments of a recorded call."""
        args, kwargs = call.arguments(list(map(_Source, operands)))
        return call.name.replace("jax.numpy", "jnp"), [
            *map(self.value, args),
            *self._keywords(kwargs),
        ]

    def value(self, value: Any) -> str:
        """A parameter's value."""
        if isinstance(value, _Source):
            return str(value)
        if isinstance(value, np.generic):
            return self.value(value.item())
        if isinstance(value, np.ndarray) and value.size <= _MOST_IN_PLACE:
            return f"np.array({self.value(value.tolist())}, jnp.{value.dtype.name})"
        if isinstance(value, enum.Enum):
            return f"{self._name_of(type(value), type(value).__name__)}.{value.name}"
        if isinstance(value, jax.extend.core.Primitive):
            return self._name_of(value, value.name)
        if is_jaxpr(value):
            return self._jaxpr(value)
        if hasattr(value, "_fields"):
            fields = ", ".join(self._keywords(_not_default(value)))
            return f"{self._name_of(type(value), type(value).__name__)}({fields})"
        if isinstance(value, tuple | list):
            return f"({', '.join(map(self.value, value))}{',' if len(value) == 1 else ''})"
        return _literal(value)

    def scalar(self, value: Any, dtype: Any) -> str:
        """A literal operand."""
        array = np.asarray(value, dtype)
        if not hasattr(np, array.dtype.name):
            return f"np.array({self.value(float(array))}, jnp.{array.dtype.name})"
        short = float(str(array)) if array.dtype.kind == "f" else array.item()
        return f"np.{array.dtype.name}({self.value(short)})"

    def _keywords(self, params: Mapping[str, Any]) -> list[str]:
        return [f"{name}={self.value(value)}" for name, value in params.items()]

    def _name_of(self, thing: Any, called: str) -> str:
        """Where a primitive or a class can be imported from."""
        private = {name: module for name, module in sys.modules.items() if name.startswith("jax.")}
        homes = {**_PUBLIC, "jax.extend.core.primitives": jax.extend.core.primitives, **private}
        for home, module in homes.items():
            for name in (name for name, value in vars(module).items() if value is thing):
                if home in _PUBLIC:
                    return f"{home}.{name}"
                self.imports.add(f"from {home} import {name}")
                return name
        raise UnwritableError(f"{called} is not one of JAX's own.")


def _literal(value: Any) -> str:
    """A parameter that holds no other value and needs no import."""
    if isinstance(value, type):  # A dtype, as `jnp.float32` or `int`.
        return f"jnp.{jnp.dtype(value).name}" if value not in (int, float) else value.__name__
    if isinstance(value, float | complex) and not math.isfinite(abs(value)):
        return f'{type(value).__name__.removeprefix("Typed").lower()}("{value + 0}")'
    if value is None or type(value) in (bool, int, float, complex, str):
        return repr(value)
    if is_symbolic(value):
        return dimension(value)
    if isinstance(value, np.dtype):
        return f'jnp.dtype("{value.name}")'
    if isinstance(value, jax.sharding.NamedSharding) and value.mesh.empty:
        return "None"
    raise UnwritableError(f"A parameter is a {type(value).__name__}, which is no plain value.")


def dimension(dim: Any) -> str:
    """A dimension, with each symbol as a variable named `dim_SYMBOL`."""
    if not is_symbolic(dim):
        return str(dim)

    def factor(each: str | tuple[str, Any, Any]) -> str:
        if isinstance(each, str):
            return f"dim_{each}"
        return _DIM_FUNCTIONS[each[0]].format(dimension(each[1]), dimension(each[2]))

    terms = (
        " * ".join([*([str(times)] if times != 1 or not term else []), *map(factor, term)])
        for times, term in dimension_terms(dim)
    )
    return " + ".join(terms).replace("+ -", "- ")


def _not_default(fields: Any) -> dict[str, Any]:
    defaults = fields._field_defaults
    return {k: v for k, v in fields._asdict().items() if k not in defaults or v != defaults[k]}


def _public_call(function: Any, equation: Any) -> tuple[bool, dict[str, Any]] | None:
    """Whether the operands go in a list, and the keywords, if a call makes just this equation."""
    if not callable(function):
        return None
    accepted = inspect.signature(function).parameters
    keywords = {
        name: value
        for name, value in equation.params.items()
        if name in accepted and as_text(value) != as_text(accepted[name].default)
    }
    specs = [spec(atom.aval.shape, atom.aval.dtype) for atom in equation.invars]
    for listed in (False, True):

        def call(*operands: jnp.ndarray, listed: bool = listed) -> Any:
            return (
                function(list(operands), **keywords) if listed else function(*operands, **keywords)
            )

        try:
            traced, returned = jax.make_jaxpr(call, return_shape=True)(*specs)
        except Exception:
            continue
        many = isinstance(returned, tuple | list)
        same = [_gist(each) for each in traced.eqns] == [_gist(equation)]
        if same and many == equation.primitive.multiple_results:
            return listed, keywords
    return None


def _gist(equation: Any) -> object:
    params = {name: as_text(value) for name, value in equation.params.items()}
    return equation.primitive, len(equation.invars), params
