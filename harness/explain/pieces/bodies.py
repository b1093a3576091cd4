"""The bodies of loops, branches and calls, and the values that they are run on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxcross.harness.explain.pieces.api_calls import api_call
from jaxcross.harness.explain.pieces.dims import Dims, evaluate
from jaxcross.harness.explain.pieces.graph import JaxprGraph, JaxprNode, graph_of
from jaxcross.harness.explain.pieces.replay import Replay
from jaxcross.harness.models.jaxprs import structure
from jaxcross.harness.models.jaxprs.structure import loop_operands

MAX_STEPS = 512


def bodies(node: JaxprNode) -> list[Any]:
    """The jaxprs of an operation that the search can go into."""
    return [] if api_call(node.equation) else structure.bodies(node.equation)


def body_graph(graph: JaxprGraph, node: JaxprNode, index: int, inlined: bool) -> JaxprGraph:
    """The graph of one of an operation's `bodies`."""
    origins = [graph.origin(atom) for atom in _unchanging(node, index, node.inputs)]
    return graph_of(bodies(node)[index], inlined, origins, node.chain)


def entries(
    node: JaxprNode, index: int, operands: Sequence[Any], dims: Dims
) -> Iterator[list[Any]]:
    """The arguments of a body each time that the operation runs it, up to `MAX_STEPS` times."""
    params, fixed = node.equation.params, _unchanging(node, index, operands)
    if node.name == "scan":
        step, (_, carry, rows) = _runner(node, 0, dims), loop_operands(node.equation, operands)
        steps = range(evaluate(params["length"], dims))
        for row in steps[:: -1 if params["reverse"] else 1][:MAX_STEPS]:
            yield (arguments := [*fixed, *carry, *(x[row] for x in rows)])
            carry = step(arguments)[: len(carry)]
    elif node.name == "while":
        step, test = _runner(node, 0, dims), _runner(node, 1, dims)
        for_step, carry, for_test = loop_operands(node.equation, operands)
        for _ in range(MAX_STEPS):
            goes_on = np.any(test([*for_test, *carry])[0])
            if goes_on or index == 1:
                yield [*fixed, *carry]
            if not goes_on:
                return
            carry = step([*for_step, *carry])
    elif node.name != "cond" or np.clip(operands[0], 0, len(bodies(node)) - 1) == index:
        yield fixed


def first_entry(node: JaxprNode, index: int, operands: Sequence[Any]) -> list[Any]:
    """Arguments for a body that the operation never runs."""
    fixed = _unchanging(node, index, operands)
    if node.name not in ("scan", "while"):
        return fixed
    _, carry, others = loop_operands(node.equation, operands)
    rows = others if node.name == "scan" else []
    return [*fixed, *carry, *(np.zeros(x.shape[1:], x.dtype) for x in rows)]


def _unchanging(node: JaxprNode, index: int, operands: Sequence[Any]) -> list[Any]:
    """The operands that a body gets as they are. They are its first arguments."""
    if node.name not in ("scan", "while"):
        return list(operands[1:] if node.name == "cond" else operands)
    fixed, _, for_test = loop_operands(node.equation, operands)
    return for_test if index else fixed


def _runner(node: JaxprNode, index: int, dims: Dims) -> Callable[[Sequence[Any]], list[Any]]:
    graph = graph_of(bodies(node)[index], inlined=True)
    return lambda arguments: (
        Replay(graph, zip(graph.inputs, arguments, strict=True), dims)
        .run(graph.nodes)
        .get(graph.outputs)
    )
