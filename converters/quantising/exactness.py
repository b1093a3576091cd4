"""The ops that have an integer kernel, and must stay in floats even in a file of integers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jaxcross.converters.ir.graph import FLOAT32, Node, Value
from jaxcross.converters.ir.ops import ELEMENTWISE
from jaxcross.converters.lowering.families import COMPARISONS
from jaxcross.converters.quantising.abilities import Abilities, kind_of
from jaxcross.converters.quantising.statistics import Statistics

# `_CHOICES` pick some elements of an array. The other `_SELECTIONS` only pass elements on.
_CHOICES = frozenset({"reduce_max", "reduce_min", "max_pool", "take", "slice", "slice_at"})
_SELECTIONS = _CHOICES | {
    *("broadcast", "choose", "concatenate", "neg", "pad_edges", "reshape", "rev", "transpose")
}


def needing_floats(
    nodes: Sequence[Node], abilities: Abilities, statistics: Statistics
) -> set[Node]:
    """The nodes that would give nonsense, and not just noise, on levels."""
    masked = _masking(nodes, abilities, statistics)
    return _compared_exactly(nodes) | _approximating(nodes, abilities) | masked


def _masking(nodes: Sequence[Node], abilities: Abilities, statistics: Statistics) -> set[Node]:
    """Finds each softmax whose scores hold a mask such as -10,000, and the ops that bring it.

    On a grid that wide, neighbouring levels differ by more than a factor of e in the result.
    """

    def is_wide(x: Value) -> bool:
        known = statistics.has_range(x)
        return known and statistics.histograms[x].grid(abilities.levels, False).scale > 1

    waiting = [node for node in nodes if node.op.name == "softmax" and is_wide(node.args[0])]
    found: set[Node] = set()
    while waiting:
        found.add(node := waiting.pop())
        waiting += [x.node for x in node.args if x.node and x.node not in found and is_wide(x)]
    return found


def _selecting(x: Value) -> Iterator[Node]:
    """The nodes that bring elements to x unchanged, or scaled by a constant."""
    waiting, seen = [x], set[Node]()
    while waiting:
        node = waiting.pop().node
        if node is None or node in seen:
            continue
        computed = {arg for arg in node.args if arg.dtype == FLOAT32 and arg.const is None}
        kind = kind_of(node)
        is_doubled = kind == "add" and node.args[0] is node.args[1]
        is_scaled = kind == "mul" and any(arg.const is not None for arg in node.args)
        if kind in _SELECTIONS or is_doubled or is_scaled:
            seen.add(node)
            waiting += computed
            yield node


def _compared_exactly(nodes: Sequence[Node]) -> set[Node]:
    """The nodes by which an array is compared with one of its own elements, as in an argmax.

    If one side were rounded again on the way, no element would equal the largest.
    """
    found = set()
    for node in nodes:
        if node.op.name in COMPARISONS and len({x for x in node.args if x.const is None}) == 2:
            before = {each for x in node.args for each in _selecting(x)}
            if any(kind_of(each) in _CHOICES for each in before):
                found |= before
    return found


def _approximating(nodes: Sequence[Node], abilities: Abilities) -> set[Node]:
    """The arithmetic within a function that the lowering builds from floats, such as `erf`.

    Its terms cancel, and 8 bits would leave nothing of the result.
    """
    in_floats = {
        node.source
        for node in nodes
        if node.op.name in ELEMENTWISE and node.op.dtype == FLOAT32
        if node.op.name not in {"snap", *abilities.on_levels}
    }
    return {n for n in nodes if n.source in in_floats and n.op.name in ("add", "sub", "mul")}
