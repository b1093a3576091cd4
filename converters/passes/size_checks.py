"""Adds the checks that make a file raise on input sizes which its symbolic shapes forbid."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from jaxcross.converters.ir.conditions import Condition
from jaxcross.converters.ir.graph import INT32, Block, Op, Type
from jaxcross.converters.passes.closing import SizeNodes


def with_requirements(block: Block, conditions: Sequence[Condition], named: bool = True) -> Block:
    """Puts a `require` node for each condition at the start of a finished graph.

    Nothing reads these nodes, so no pass may follow. Each format's writer makes sure that they run.
    If `named` is false, as for a format whose errors have no message, one node checks them all.
    """
    sizes = SizeNodes(block.params)
    g = sizes.builder
    checks = [
        (g.each("eq" if each.is_equality else "ge", *each.sides(sizes)), each)
        for each in conditions
    ]
    if checks and not named:
        every = functools.reduce(functools.partial(g.each, "and"), (x for x, _ in checks))
        checks = [(every, conditions[0])]
    for holds, each in checks:
        params = {"message": each.message, "reads_value": each.counter is not None}
        op = Op("require", (Type((1,), INT32),), params)
        g.add_node(op, [g.each("cast", holds, dtype=INT32)])
    for node in g.block.nodes:
        sizes.fill(node)
    return replace(block, nodes=[*g.block.nodes, *block.nodes])
