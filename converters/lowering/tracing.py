"""Lowers a jaxpr to a graph that holds only the ops and dtypes of a target."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import INT32, Block, Node, Op, Value, live_nodes
from jaxcross.converters.lowering import control_flow, interface
from jaxcross.converters.lowering.builder import Builder
from jaxcross.converters.lowering.carriers import halves
from jaxcross.converters.lowering.carriers.dispatch import apply_carried
from jaxcross.converters.lowering.errors import Refusal, Refused, UnsupportedError
from jaxcross.converters.lowering.rules import dot, gather, lookup
from jaxcross.converters.lowering.shortcuts import shortcut
from jaxcross.converters.lowering.simplify import simplify
from jaxcross.converters.lowering.target import Target


@dataclass(frozen=True)
class Lowered:
    """A jaxpr as a graph.

    Attributes:
        block: The graph, which may hold `refused` nodes.
        effects: Nodes that are refused even though no output needs them.
        notes: Sentences for the user on what the graph leaves out.
    """

    block: Block
    effects: tuple[Node, ...]
    notes: tuple[str, ...]


class TargetBuilder(Builder):
    """Decides for each op whether it is inlined, folded, carried, kept, decomposed or refused."""

    def _lower(self, op: Op, args: Sequence[Value]) -> list[Value]:
        try:
            if handler := control_flow.HANDLERS.get(op.name):
                return handler(self, op, args)
            if op.name == "zeros" or (op.outs and all(0 in out.shape for out in op.outs)):
                return [self.zeros(out) for out in op.outs]
            return self.folded(op, args) or shortcut(self, op, args) or self._computed(op, args)
        except Refused as reason:
            return self.refuse(op, args, str(reason))
        except jax.errors.InconclusiveDimensionOperation:
            return self.refuse(op, args, "not with these symbolic sizes")

    def _computed(self, op: Op, args: Sequence[Value]) -> list[Value]:
        """Lowers an op that the runtime has to compute."""
        types = [arg.type for arg in args]
        if self.target.multiplies_bytes_as_floats and dot.is_of_bytes(op, types):
            return self.expand(dot.in_floats, op, args)
        if gather.is_partial_update(op, types) and self.target.has("update_slice", op.dtype):
            return self.expand(gather.in_place, op, args)
        if not all(self.target.computes_in(each.dtype) for each in (*types, *op.outs)):
            rule = lookup.for_any_dtype(op)
            return self.expand(rule, op, args) if rule else apply_carried(self, op, args)
        if value := simplify(self, op, args):
            return [value]
        if self.target.halves and op.name == "xor" and op.dtype == INT32:
            return self.expand(halves.signed_xor, op, args)
        if self.target.accepts(op, types):
            return self.add_node(op, args)
        return self.expand(lookup.find(op, types, self.target), op, args)


def lower_jaxpr(jaxpr: Any, target: Target) -> Lowered:
    """The graph of a closed jaxpr. Its inputs and outputs have their `interface.carrier_type`."""
    builder = TargetBuilder(target)
    block = builder.block
    types = [builder.type_of(aval) for aval in jaxpr.in_avals]
    block.params = [Value(interface.carrier_type(target, whole)) for whole in types]
    inputs = [interface.enter(builder, x, t) for x, t in zip(block.params, types, strict=True)]
    body, constants = jax_compat.prepared(jaxpr)
    block.results = [interface.leave(builder, y) for y in builder.run(body, inputs, constants)]
    return Lowered(block, tuple(builder.refused_effects), tuple(builder.notes))


def raise_refusals(target: Target, block: Block, effects: Iterable[Node] = ()) -> None:
    """Raises one `UnsupportedError` for all live `refused` nodes and refused effects, if any."""
    refused = [node for node in live_nodes(block.results) if node.op.name == "refused"]
    refusals = [_refusal(node) for node in (*refused, *effects)]
    if refusals:
        ordered = sorted(refusals, key=lambda r: (r.primitive, r.place, r.reason))
        raise UnsupportedError(target.name, ordered)


def _refusal(node: Node) -> Refusal:
    place = node.source.described("{0[0]}:{0[1]} ({0[2]})".format) or "the edge of the model"
    return Refusal(node.source.primitive or "an input or output", node.op["reason"], place)
