"""Copies the outputs that would not reach the caller's buffer as they are.

LiteRT.js never writes an output that comes from constants alone, since that is worked out while
the model is loaded. The GPU delegate can write over an output that another operator reads.
"""

from __future__ import annotations

import copy
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from jaxcross.converters.exporters.litert.overwrites import index_of

# By a tensor's type, an operator that undoes itself, and that nothing works out early.
_UNDOING = {
    schema.TensorType.FLOAT32: schema.BuiltinOperator.NEG,
    schema.TensorType.INT32: schema.BuiltinOperator.NEG,
    schema.TensorType.BOOL: schema.BuiltinOperator.LOGICAL_NOT,
}


def secure(model: Any, for_gpu: bool) -> None:
    """Adds the copies to each signature."""
    for graph in (model.subgraphs[each.subgraphIndex] for each in model.signatureDefs):
        varying = set(graph.inputs)
        for op in graph.operators:
            varying.update(() if varying.isdisjoint(op.inputs) else op.outputs)
        read = {x for op in graph.operators for x in op.inputs} if for_gpu else ()
        for output in graph.outputs:
            undoing = _UNDOING.get(graph.tensors[output].type)
            if undoing is not None and (output in read or output not in varying):
                _copy(graph, output, index_of(model, undoing))


def _copy(graph: Any, output: int, code: int) -> None:
    inner, between = len(graph.tensors), len(graph.tensors) + 1
    for number in (inner, between):
        graph.tensors.append(tensor := copy.copy(graph.tensors[output]))
        tensor.name = f"{number}_{tensor.name}"
    for op in graph.operators:
        op.inputs, op.outputs = (
            [inner if x == output else x for x in side] for side in (op.inputs, op.outputs)
        )
    pairs = (inner, between), (between, output)
    graph.operators += [schema.OperatorT(code, [x], [y]) for x, y in pairs]
