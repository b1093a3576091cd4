"""A jaxpr as one flat graph: calls are inlined, loops over layers unrolled, equal values merged."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import source_info_util

from jaxcross.converters.jax_compat import frames_outside_jax, opened, spec
from jaxcross.harness.errors import UnusableModelError
from jaxcross.harness.models.jaxprs.interpreter import Interpreter, bind
from jaxcross.harness.models.jaxprs.sources import source_line
from jaxcross.harness.models.jaxprs.structure import CALLS, Site, bodies, loop_operands

_MOST_LAYERS = 256  # A longer scan is not unrolled.
# Primitives that return their operands. A sharding would not suit other sizes.
_IDENTITIES = {"copy", "device_put", "name", "optimization_barrier", "sharding_constraint", "stage"}


@dataclass(frozen=True, eq=False)
class TraceNode:
    """One value: an input, a constant, or the result at `index` of an equation.

    Attributes:
        chain: The equations of the calls around the node, outermost first, and then its own.
        from_tokens: Whether the value depends on the tokens. A node that does not is a table.
    """

    aval: Any
    chain: tuple[Any, ...] = ()
    operands: tuple[TraceNode, ...] = ()
    index: int = 0
    constant: Any = None
    from_tokens: bool = False
    from_weights: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in the trace."""
        return tuple(self.aval.shape)

    @property
    def name(self) -> str:
        """The primitive's name. It is empty for an input or a constant."""
        return str(self.chain[-1].primitive.name) if self.chain else ""

    @property
    def params(self) -> Mapping[str, Any]:
        """The primitive's parameters."""
        return dict(self.chain[-1].params)

    def compute(self, operands: Sequence[Any], **changes: Any) -> Any:
        """Applies the primitive, under the source lines and scopes of the user's own call."""
        traceback, scopes = self._source
        with source_info_util.user_context(traceback, name_stack=scopes):
            return bind(self.chain[-1], operands, **changes)[self.index]

    @functools.cached_property
    def _source(self) -> tuple[Any, Any]:
        named = next(filter(frames_outside_jax, reversed(self.chain)), self.chain[0])
        scopes = (each.source_info.name_stack for each in self.chain)
        return named.source_info.traceback, functools.reduce(operator.add, scopes)


class NotDerivableError(UnusableModelError):
    """No decoder with a key-value cache computes what the forward pass does."""

    @classmethod
    def at(cls, node: TraceNode, fault: str) -> NotDerivableError:
        """The error that blames one op, by its source line."""
        return cls.because(f"`{node.name}` at {source_line(node.chain)} {fault}")

    @classmethod
    def because(cls, cause: str) -> NotDerivableError:
        """The error with its remedy."""
        return cls(
            f"No cached decoder can be derived: {cause}. In a LanguageModel, only causal attention "
            "may read other positions. For any other model, write the state and the entry points "
            "yourself, with jaxcross.StatefulHarness."
        )


@dataclass(frozen=True)
class Graph:
    """The nodes that lead to the logits, each after its operands. The logits are the last."""

    weights: Sequence[TraceNode]
    tokens: TraceNode
    nodes: Sequence[TraceNode]

    @classmethod
    def of(cls, jaxpr: Any) -> Graph:
        """Flattens the trace of a function from weights and then tokens to logits."""
        *own, last = (variable.aval for variable in opened(jaxpr)[0].invars)
        weights = [TraceNode(aval, from_weights=True) for aval in own]
        tokens, flattener = TraceNode(last, from_tokens=True), _Flattener()
        logits = flattener.node(flattener.run(jaxpr, [*weights, tokens])[0])
        needed, nodes = {logits}, []
        for node in reversed([*weights, tokens, *flattener.nodes.values()]):
            if node in needed:
                nodes.append(node)
                needed.update(node.operands)
        return cls(weights, tokens, nodes[::-1])


class _Flattener(Interpreter):
    """Runs a jaxpr on nodes."""

    def __init__(self) -> None:
        self.nodes: dict[Hashable, TraceNode] = {}
        self._calls: tuple[Any, ...] = ()

    def node(self, value: Any) -> TraceNode:
        """The node of an operand, which may be a constant."""
        if isinstance(value, TraceNode):
            return value
        aval = jax.typeof(value)
        is_number = not aval.shape and isinstance(aval.dtype, np.dtype)
        key = (aval, np.asarray(value).tobytes()) if is_number else id(value)
        return self.nodes.setdefault(key, TraceNode(aval, constant=value))

    def step(self, site: Site, equation: Any, operands: list[Any]) -> Sequence[Any]:
        name, nodes, around = equation.primitive.name, list(map(self.node, operands)), self._calls
        self._calls = (*around, equation)
        try:
            if name in _IDENTITIES:
                return nodes
            if name in CALLS:
                return self.run(bodies(equation)[0], nodes)
            if name == "scan" and 0 < equation.params["length"] <= _MOST_LAYERS:
                return self._unrolled(equation, nodes)
            if name == "cond":
                return self._selected(equation, *nodes)
            return self._added(equation, tuple(nodes))
        finally:
            self._calls = around

    def _added(self, equation: Any, operands: tuple[TraceNode, ...]) -> list[TraceNode]:
        key = equation.primitive, tuple(equation.params.items()), operands
        origins = any(x.from_tokens for x in operands), any(x.from_weights for x in operands)
        return [
            self.nodes.setdefault(
                (key, index), TraceNode(result.aval, self._calls, operands, index, None, *origins)
            )
            for index, result in enumerate(equation.outvars)
        ]

    def _inlined(self, function: Any, *operands: Any) -> list[Any]:
        nodes = list(map(self.node, operands))
        traced = jax.make_jaxpr(function)(*(spec(x.shape, x.aval.dtype) for x in nodes))
        return self.run(traced, nodes)

    def _unrolled(self, equation: Any, operands: list[TraceNode]) -> list[Any]:
        fixed, carry, stacks = loop_operands(equation, operands)
        steps, results = range(equation.params["length"]), {}
        rows = [
            self._inlined(lambda x: [lax.index_in_dim(x, n, keepdims=False) for n in steps], stack)
            for stack in stacks
        ]
        for n in reversed(steps) if equation.params["reverse"] else steps:
            found = self.run(bodies(equation)[0], [*fixed, *carry, *(each[n] for each in rows)])
            carry, results[n] = found[: len(carry)], found[len(carry) :]
        columns = zip(*(results[n] for n in steps), strict=True)
        return [*carry, *(self._inlined(lambda *xs: jnp.stack(xs), *xs)[0] for xs in columns)]

    def _selected(self, equation: Any, index: TraceNode, *operands: TraceNode) -> list[Any]:
        """Runs every branch, and chooses among their results."""
        results = zip(*(self.run(branch, operands) for branch in bodies(equation)), strict=True)
        return [self._inlined(lax.select_n, index, *choices)[0] for choices in results]
