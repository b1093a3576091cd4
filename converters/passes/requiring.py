"""Making a file raise on inputs whose sizes its symbolic shapes do not allow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jaxcross.converters.ir.conditions import Condition
from jaxcross.converters.ir.graph import BOOL, INT32, Block, Op, Type
from jaxcross.converters.passes.closing import SizeNodes


def with_requirements(block: Block, conditions: Sequence[Condition]) -> Block:
    """A finished graph, with a `require` node for each condition before all its other nodes.

    Nothing reads these nodes, so no pass may follow. Each format's writer makes sure that they run.
    """
    sizes = SizeNodes(block.params)
    g = sizes.grower
    for condition in conditions:
        comparison = "eq" if condition.is_equality else "ge"
        holds = g.call(comparison, Type((1,), BOOL), *condition.sides(sizes))
        op = Op("require", (Type((1,), INT32),), {"message": condition.message})
        g.add_node(op, [g.each("cast", holds, dtype=INT32)])
    return replace(block, nodes=[*g.block.nodes, *block.nodes])
