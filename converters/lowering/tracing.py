"""From a jaxpr to a graph, and from that to one that holds only what a target has."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import Block, Node, Value, live_nodes
from jaxcross.converters.lowering import interface
from jaxcross.converters.lowering.builder import Builder
from jaxcross.converters.lowering.errors import Refusal, UnsupportedError
from jaxcross.converters.lowering.target import Target


@dataclass(frozen=True)
class Lowered:
    """A jaxpr as a graph.

    Attributes:
        block: It may hold `refused` nodes.
        effects: Nodes that are refused even though no output needs them.
        notes: What the graph leaves out.
    """

    block: Block
    effects: tuple[Node, ...]
    notes: tuple[str, ...]


def lower_jaxpr(jaxpr: Any, target: Target) -> Lowered:
    """The graph of a closed jaxpr. Its inputs and outputs have their `interface.carrier_type`."""
    builder = Builder(target)
    block = builder.block
    types = [builder.type_of(aval) for aval in jaxpr.in_avals]
    block.params = [Value(interface.carrier_type(target, whole)) for whole in types]
    inputs = [interface.enter(builder, x, t) for x, t in zip(block.params, types, strict=True)]
    body, constants = jax_compat.prepared(jaxpr)
    block.results = [interface.leave(builder, y) for y in builder.run(body, inputs, constants)]
    return Lowered(block, tuple(builder.refused_effects), tuple(builder.notes))


def raise_refusals(target: Target, block: Block, effects: Iterable[Node] = ()) -> None:
    """Raises one `UnsupportedError` for all that the graph needs and cannot have."""
    refused = [node for node in live_nodes(block.results) if node.op.name == "refused"]
    refusals = [_refusal(node) for node in (*refused, *effects)]
    if refusals:
        ordered = sorted(refusals, key=lambda r: (r.primitive, r.place, r.reason))
        raise UnsupportedError(target.name, ordered)


def _refusal(node: Node) -> Refusal:
    frame = node.source.frame
    place = "{}:{} ({})".format(*frame) if frame else "the edge of the model"
    return Refusal(node.source.primitive or "an input or output", node.op["reason"], place)
