"""Finds the ops of a graph where a runtime's result can differ from JAX's.

A column lists its runtime's hazards. Each one that a model meets becomes a caveat on its cell.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from jaxcross.converters.ir.graph import Array, Block, Node, Value, live_nodes
from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.passes import nan_guards
from jaxcross.converters.placement import FileOp, HazardMet


@dataclass(frozen=True)
class Hazard:
    """A way in which a runtime differs from JAX. A node meets it if every attribute given holds.

    Attributes:
        effect: Sentences that say what the runtime does, and the remedy.
        ops: The IR's names of the ops, in any layout. `relu` also stands for a layer that ends in
            one. None stands for every op.
        applies: Tests the node itself, such as its dtype or its parameters.
        on_nan: Whether the model must expect NaN at the node, and the file not guard it there.
        reached: Tests the node with each operand and result that the example inputs give it. That
            runs the graph up to the node in NumPy, so let the other tests rule out what they can.
    """

    effect: str
    ops: Collection[str] | None = None
    applies: Callable[[Node], bool] = lambda node: True
    on_nan: bool = False
    reached: Callable[[Node, Array], bool] | None = None

    def names(self, node: Node) -> bool:
        """Whether the node's op is among `ops`."""
        kinds = {node.op.name, node.op.params.get("layer"), nan_guards.kind_of(node)}
        return self.ops is None or not kinds.isdisjoint(self.ops)


_Suspects = list[tuple[Hazard, Node]]


def hazards_met(
    hazards: Sequence[Hazard], block: Block, example: Sequence[Array]
) -> list[HazardMet]:
    """The hazards that the graph meets. `example` is empty, or has an array for each parameter."""
    live = live_nodes(block.results)
    nodes = [node for node in block.walk() if node in live]
    suspects = [(h, node) for h in hazards for node in nodes if h.names(node) and h.applies(node)]
    found: dict[str, dict[FileOp, None]] = {}
    for hazard, node in _reached(_given_nan(suspects, block, example), block, example):
        op = FileOp(node.source.primitive or node.op.name, node.source.line, node.source.scope)
        found.setdefault(hazard.effect, {})[op] = None
    return [HazardMet(effect, list(ops)) for effect, ops in found.items()]


def _given_nan(suspects: _Suspects, block: Block, example: Sequence[Array]) -> _Suspects:
    """Keeps a suspect with `on_nan` only if its node expects NaN and has no guard."""
    if not any(hazard.on_nan for hazard, _ in suspects):
        return suspects
    expecting = nan_guards.given_nan(block, example) | nan_guards.tested_for_nan(block)
    unguarded = {node for node in expecting if not node.op.params.get("keeps_nan")}
    return [(hazard, node) for hazard, node in suspects if not hazard.on_nan or node in unguarded]


def _reached(suspects: _Suspects, block: Block, example: Sequence[Array]) -> _Suspects:
    """Keeps a suspect with a `reached` test only if the example inputs pass that test."""
    watched: dict[Value, _Suspects] = {}
    tested = [(hazard, node) for hazard, node in suspects if hazard.reached]
    for hazard, node in tested:
        for value in (*node.args, *node.outs):
            watched.setdefault(value, []).append((hazard, node))
    found: set[tuple[str, Node]] = set()

    def watch(value: Value, array: Array) -> None:
        for hazard, node in watched.get(value, ()):
            if hazard.reached and hazard.reached(node, array):
                found.add((hazard.effect, node))

    if tested and len(example) == len(block.params):
        interpret(_up_to({node for _, node in tested}, block), example, watch)
    return [(h, node) for h, node in suspects if not h.reached or (h.effect, node) in found]


def _up_to(nodes: set[Node], block: Block) -> Block:
    """The block with other results, so that running it runs these nodes and no later ones."""
    needed = [node for node in block.nodes if not nodes.isdisjoint(Block(nodes=[node]).walk())]
    return replace(block, results=[y for node in needed for y in node.outs])
