"""Running some of a graph's operations again, on arrays or under a converter's trace."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import source_info_util

from jaxcross.converters.jax_compat import is_literal, key_generator, opened, spec
from jaxcross.harness.explain.pieces.api_calls import api_call
from jaxcross.harness.explain.pieces.dims import Dims, evaluate, is_symbolic, shape_at
from jaxcross.harness.explain.pieces.graph import (
    Atom,
    JaxprGraph,
    JaxprNode,
    equations_in,
    graph_of,
    is_jaxpr,
)
from jaxcross.harness.models.jaxprs.interpreter import bind


class Replay:
    """Holds the values of a graph, and computes more of them.

    Args:
        values: The values that are known, by number.
        dims: The symbols' values. If empty, dimensions stay as they are.
    """

    def __init__(self, graph: JaxprGraph, values: Iterable[tuple[int, Any]], dims: Dims) -> None:
        self._dims = dims
        self.values = {**graph.constants, **dict(values)}

    def run(self, nodes: Iterable[JaxprNode]) -> Replay:
        """Computes the results of these operations."""
        for node in nodes:
            # The lines and scopes are kept, for the converter's own messages.
            names = source_info_util.current_name_stack() + node.name_stack
            traceback = node.equation.source_info.traceback
            with source_info_util.user_context(traceback, name_stack=names):
                results = self._bind(node.equation, self.get(node.inputs))
            self.values.update(zip(node.outputs, results, strict=True))
        return self

    def get(self, atoms: Sequence[Atom]) -> list[Any]:
        """The values of numbers and literals."""
        return [a.val if is_literal(a) else self.values[a] for a in atoms]

    def _bind(self, equation: Any, operands: list[Any]) -> Sequence[Any]:
        primitive, params = equation.primitive, equation.params
        if call := api_call(equation):
            return call.run(operands, self._dimension)
        if self._dims or any(map(api_call, equations_in(equation))):
            params = {name: self._parameter(value) for name, value in params.items()}
        if primitive.name == "dim_as_value" and not is_symbolic(params["dim"]):
            return [jnp.asarray(params["dim"], equation.outvars[0].aval.dtype)]
        return bind(equation, operands, **params)

    def _parameter(self, value: Any) -> Any:
        if is_jaxpr(value):
            return self._traced_again(value)
        if type(value) in (tuple, list):
            return type(value)(map(self._parameter, value))
        return self._dimension(value)

    def _dimension(self, value: Any) -> Any:
        return evaluate(value, self._dims) if self._dims else value

    def _traced_again(self, jaxpr: Any) -> Any:
        """A body, with the new dimensions."""
        graph = graph_of(jaxpr, inlined=False)

        def body(*operands: Any) -> list[Any]:
            known = zip(graph.inputs, operands, strict=True)
            return Replay(graph, known, self._dims).run(graph.nodes).get(graph.outputs)

        specs = [
            spec(shape_at(a.shape, self._dims) if self._dims else a.shape, a.dtype)
            for a in map(graph.aval, graph.inputs)
        ]
        closed = jax.make_jaxpr(body)(*specs)
        return closed if isinstance(closed, type(jaxpr)) else opened(closed)[0]


def is_key(dtype: Any) -> bool:
    """Whether a dtype is that of random keys."""
    return bool(jnp.issubdtype(dtype, jax.dtypes.prng_key))


def to_plain(value: Any) -> Any:
    """A value as it crosses the edge of a piece: a random key as its uint32 data."""
    return jax.random.key_data(value) if is_key(jax.typeof(value).dtype) else jnp.asarray(value)


def from_plain(value: Any, aval: Any) -> Any:
    """Undoes `to_plain`."""
    return (
        jax.random.wrap_key_data(value, impl=key_generator(aval.dtype))
        if is_key(aval.dtype)
        else value
    )


def plain_spec(aval: Any) -> jax.ShapeDtypeStruct:
    """The shape and dtype of what `to_plain` returns."""
    if is_key(aval.dtype):
        return spec((*aval.shape, *key_generator(aval.dtype).key_shape), np.uint32)
    return spec(aval.shape, aval.dtype)
