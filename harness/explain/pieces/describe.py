"""An operation in words: its primitive, parameters and types, its source line and its module."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxcross.harness.explain.pieces.api_calls import api_call
from jaxcross.harness.explain.pieces.graph import JaxprGraph, JaxprNode, is_jaxpr
from jaxcross.harness.models.jaxprs.sources import source_line
from jaxcross.reports.results import Culprit
from jaxcross.reports.words import cut, some

# Parameters that say where and how a call is compiled, and not what it computes.
_PLUMBING = re.compile(r".*(shardings|layouts|donated_invars|ctx_mesh|compiler_options|_fun)|ft_.*")


def describe(graph: JaxprGraph, node: JaxprNode, site: Sequence[tuple[Any, int]] = ()) -> Culprit:
    """All that the report says of an operation. A `site` stands in for its `call_site`."""
    params = [
        f"{name}={cut(as_text(value), 160)}"
        for name, value in node.equation.params.items()
        if value is not None and not _PLUMBING.match(name) and not _holds_jaxpr(value)
    ]
    if call := api_call(node.equation):
        args, kwargs = call.arguments(["_"] * len(node.inputs))
        params = [*map(as_text, args), *(f"{name}={as_text(v)}" for name, v in kwargs.items())]
        params = [cut(f"arguments ({', '.join(params)})", 200)]
    operands, results = (types(map(graph.aval, atoms)) for atoms in (node.inputs, node.outputs))
    signature = f"({operands}) -> {results}" + (f" with {', '.join(params)}" if params else "")
    return Culprit(node.name, signature, source_line(node.chain, site), str(node.name_stack))


def types(avals: Iterable[Any]) -> str:
    """Lists dtypes and shapes, such as `float32[b,3], int32[]`."""
    return some(
        [
            f"{aval.dtype}[{','.join(map(str, aval.shape))}]" if hasattr(aval, "dtype") else "token"
            for aval in avals
        ]
    )


def _holds_jaxpr(value: Any) -> bool:
    return is_jaxpr(value) or (isinstance(value, tuple) and any(map(is_jaxpr, value)))


def as_text(value: Any) -> str:
    """A parameter's value, in brief."""
    if isinstance(value, enum.Enum):
        return value.name
    if hasattr(value, "key_shape"):  # A random number generator, which would list its functions.
        return str(value.name)
    if hasattr(value, "_fields"):
        parts = (f"{name}={as_text(v)}" for name, v in value._asdict().items() if v != ())
        return f"({', '.join(parts)})"
    if isinstance(value, tuple):
        return f"({', '.join(map(as_text, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, type):  # Such as `jnp.float32`.
        return value.__name__
    text = str(value.item() if isinstance(value, np.generic) else value)
    return re.sub(r" at 0x[0-9a-f]+", "", " ".join(text.split()))
