"""Adds copies of the outputs that would otherwise not reach the caller's buffer.

LiteRT computes what depends only on constants and sizes while it loads the model. LiteRT.js never
writes such an output, and IF frees such a result of a branch twice. The GPU delegate can overwrite
an output that another operator reads.
"""

from __future__ import annotations

from typing import Any

from ai_edge_litert import schema_py_generated as schema

from jaxcross.converters.exporters.litert.editing import UNDOING, codes_of, copy_to, twin_of

_OPS = schema.BuiltinOperator


def secure(model: Any, for_gpu: bool) -> None:
    """Adds the copies to each signature and each branch."""
    codes = codes_of(model)
    branches = [
        index
        for graph in model.subgraphs
        for op in graph.operators
        if codes[op.opcodeIndex] == _OPS.IF
        for index in (op.builtinOptions.thenSubgraphIndex, op.builtinOptions.elseSubgraphIndex)
    ]
    for index in (*(each.subgraphIndex for each in model.signatureDefs), *branches):
        graph = model.subgraphs[index]
        varying = _varying(graph, codes_of(model))
        read = {x for op in graph.operators for x in op.inputs} if for_gpu else ()
        for output in graph.outputs:
            if graph.tensors[output].type in UNDOING and (output in read or output not in varying):
                _copy(model, graph, output)


def _varying(graph: Any, codes: list[int]) -> set[int]:
    """The tensors that depend on the values of a subgraph's inputs."""
    varying = set(graph.inputs)
    for op in graph.operators:
        if codes[op.opcodeIndex] != _OPS.SHAPE and not varying.isdisjoint(op.inputs):
            varying.update(op.outputs)
    return varying


def _copy(model: Any, graph: Any, output: int) -> None:
    inner = twin_of(graph, output)
    for op in graph.operators:
        op.inputs, op.outputs = (
            [inner if x == output else x for x in side] for side in (op.inputs, op.outputs)
        )
    graph.operators += copy_to(model, graph, inner, output)
