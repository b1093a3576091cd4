"""The bodies of loops, branches and calls, and the values that they are run on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxcross.converters.jax_compat import scan_counts
from jaxcross.harness.explain.pieces.dims import Dims, evaluate
from jaxcross.harness.explain.pieces.graph import CALLS, Graph, Node, graph_of
from jaxcross.harness.explain.pieces.replay import Replay

MAX_STEPS = 512


def bodies(node: Node) -> list[Any]:
    """The jaxprs of an operation that the search can go into."""
    params = node.equation.params
    match node.name:
        case "scan":
            return [params["jaxpr"]]
        case "while":
            return [params["body_jaxpr"], params["cond_jaxpr"]]
        case "cond":
            return list(params["branches"])
    return [params[CALLS[node.name]]] if node.name in CALLS else []


def body_graph(graph: Graph, node: Node, index: int, inlined: bool) -> Graph:
    """One of an operation's `bodies`."""
    origins = [graph.origin(atom) for atom in _unchanging(node, index, node.inputs)]
    return graph_of(bodies(node)[index], inlined, origins, (*node.callers, node.equation))


def entries(node: Node, index: int, operands: Sequence[Any], dims: Dims) -> Iterator[list[Any]]:
    """The arguments of a body each time that the operation runs it, up to `MAX_STEPS` times."""
    params, fixed = node.equation.params, _unchanging(node, index, operands)
    if node.name == "scan":
        step, carried = _runner(node, 0, dims), scan_counts(params, len(operands))[1]
        carry, rows = operands[len(fixed) :][:carried], operands[len(fixed) + carried :]
        steps = range(evaluate(params["length"], dims))
        for row in steps[:: -1 if params["reverse"] else 1][:MAX_STEPS]:
            yield (arguments := [*fixed, *carry, *(x[row] for x in rows)])
            carry = step(arguments)[:carried]
    elif node.name == "while":
        step, test = _runner(node, 0, dims), _runner(node, 1, dims)
        carry = operands[params["cond_nconsts"] + params["body_nconsts"] :]
        for _ in range(MAX_STEPS):
            goes_on = np.any(test([*_unchanging(node, 1, operands), *carry])[0])
            if goes_on or index == 1:
                yield [*fixed, *carry]
            if not goes_on:
                return
            carry = step([*_unchanging(node, 0, operands), *carry])
    elif node.name != "cond" or np.clip(operands[0], 0, len(bodies(node)) - 1) == index:
        yield fixed


def first_entry(node: Node, index: int, operands: Sequence[Any]) -> list[Any]:
    """Arguments for a body that the operation never runs."""
    fixed, params = _unchanging(node, index, operands), node.equation.params
    if node.name == "scan":
        start = len(fixed) + scan_counts(params, len(operands))[1]
        return [*operands[:start], *(np.zeros(x.shape[1:], x.dtype) for x in operands[start:])]
    if node.name == "while":
        return [*fixed, *operands[params["cond_nconsts"] + params["body_nconsts"] :]]
    return fixed


def _unchanging(node: Node, index: int, operands: Sequence[Any]) -> list[Any]:
    """The operands that a body gets as they are. They are its first arguments."""
    params = node.equation.params
    match node.name:
        case "scan":
            return list(operands[: scan_counts(params, len(operands))[0]])
        case "while":
            split = params["cond_nconsts"]
            return list(operands[:split] if index else operands[split:][: params["body_nconsts"]])
        case "cond":
            return list(operands[1:])
    return list(operands)


def _runner(node: Node, index: int, dims: Dims) -> Callable[[Sequence[Any]], list[Any]]:
    graph = graph_of(bodies(node)[index], inlined=True)
    return lambda arguments: (
        Replay(graph, zip(graph.inputs, arguments, strict=True), dims)
        .run(graph.nodes)
        .get(graph.outputs)
    )
