"""Finding the ops of a graph that a runtime computes otherwise than JAX, on what they can get.

A column lists its runtime's hazards. Each one that a model meets becomes a caveat on its cell.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from jaxcross.converters.ir.graph import Array, Block, Node, Value, live_nodes
from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.passes import missing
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
        kinds = {node.op.name, node.op.params.get("layer"), missing.kind_of(node)}
        return self.ops is None or not kinds.isdisjoint(self.ops)


def hazards_met(
    hazards: Sequence[Hazard], block: Block, example: Sequence[Array]
) -> list[HazardMet]:
    """The hazards that the graph meets. `example` is empty, or has an array for each parameter."""
    live = live_nodes(block.results)
    nodes = [node for node in block.walk() if node in live]
    suspects = [(h, node) for h in hazards for node in nodes if h.names(node) and h.applies(node)]
    if any(hazard.on_nan for hazard, _ in suspects):
        expecting = missing.given_nan(block, example) | missing.tested_for_nan(block)
        unguarded = {node for node in expecting if not node.op.params.get("keeps_nan")}
        suspects = [(h, node) for h, node in suspects if not h.on_nan or node in unguarded]
    reached = _reached([pair for pair in suspects if pair[0].reached], block, example)
    found: dict[str, dict[FileOp, None]] = {}
    for hazard, node in suspects:
        if hazard.reached is None or (hazard.effect, node) in reached:
            op = FileOp(node.source.primitive or node.op.name, node.source.line, node.source.scope)
            found.setdefault(hazard.effect, {})[op] = None
    return [HazardMet(effect, list(ops)) for effect, ops in found.items()]


def _reached(
    suspects: Sequence[tuple[Hazard, Node]], block: Block, example: Sequence[Array]
) -> set[tuple[str, Node]]:
    found: set[tuple[str, Node]] = set()
    if not suspects or len(example) != len(block.params):
        return found
    watched: dict[Value, list[tuple[Hazard, Node]]] = {}
    for hazard, node in suspects:
        for value in (*node.args, *node.outs):
            watched.setdefault(value, []).append((hazard, node))

    def watch(value: Value, array: Array) -> None:
        for hazard, node in watched.get(value, ()):
            if hazard.reached and hazard.reached(node, array):
                found.add((hazard.effect, node))

    wanted = {node for _, node in suspects}
    needed = [n for n in block.nodes if not wanted.isdisjoint(Block(nodes=[n]).walk())]
    interpret(replace(block, results=[y for node in needed for y in node.outs]), example, watch)
    return found
