"""Keeps LiteRT from overwriting a tensor that is still needed.

LiteRT 2.4 lets a reshape share its input's memory, and lets arithmetic write over an input that
has no other reader. It counts the readers of that input and of the memory's first owner, but not
of the tensors between the two. In `a = x + 1; b = reshape(a); c = 2 - b`, c is written over a,
and later readers of a get other numbers, with no error. A second reader of b prevents it.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from jaxcross.converters.exporters.litert.editing import (
    UNDOING,
    codes_of,
    copy_to,
    index_of,
    twin_of,
)

_OPS = schema.BuiltinOperator
_VIEWS = {_OPS.RESHAPE, _OPS.SQUEEZE, _OPS.EXPAND_DIMS, _OPS.BITCAST}
_OVERWRITING = {_OPS.ADD, _OPS.SUB, _OPS.MUL, _OPS.DIV, _OPS.SOFTMAX, _OPS.DYNAMIC_UPDATE_SLICE}


def prevent(model: Any, for_gpu: bool = False) -> None:
    """Adds a SHAPE op as a second reader of each tensor that is at risk.

    The GPU delegate has no such op. For a GPU, the tensor is negated twice, which copies it.
    """
    codes = codes_of(model)
    at_risk = [(graph, tensor) for graph in model.subgraphs for tensor in _at_risk(graph, codes)]
    for graph, tensor in at_risk:
        copies = for_gpu and graph.tensors[tensor].type in UNDOING
        (_add_copy if copies else _add_reader)(model, graph, tensor)


def _at_risk(graph: Any, codes: list[int]) -> list[int]:
    ops = graph.operators or []
    readers = Counter(int(t) for op in ops if op.inputs is not None for t in op.inputs)
    readers.update(map(int, graph.outputs))
    makers = {int(t): op for op in ops for t in op.outputs}

    def kind(tensor: int) -> int | None:
        return codes[makers[tensor].opcodeIndex] if tensor in makers else None

    def hides_a_reader(tensor: int) -> bool:
        while kind(tensor) in _VIEWS:
            tensor = int(makers[tensor].inputs[0])
            if readers[tensor] > 1 and kind(tensor) in _VIEWS | _OVERWRITING:
                return True
        return False

    inputs = {int(t) for op in ops if codes[op.opcodeIndex] in _OVERWRITING for t in op.inputs}
    return [tensor for tensor in sorted(inputs) if readers[tensor] == 1 and hides_a_reader(tensor)]


def _add_reader(model: Any, graph: Any, tensor: int) -> None:
    dimensions, shape_code = graph.tensors[tensor].shape, index_of(model, _OPS.SHAPE)
    sizes = schema.TensorT()
    sizes.name, sizes.type = f"keep_{tensor}", schema.TensorType.INT32
    sizes.shape = [0 if dimensions is None else len(dimensions)]
    reader = schema.OperatorT()
    reader.opcodeIndex, reader.inputs, reader.outputs = shape_code, [tensor], [len(graph.tensors)]
    reader.builtinOptionsType = schema.BuiltinOptions.ShapeOptions
    reader.builtinOptions = schema.ShapeOptionsT()
    reader.builtinOptions.outType = schema.TensorType.INT32
    graph.tensors.append(sizes)
    graph.operators.append(reader)


def _add_copy(model: Any, graph: Any, tensor: int) -> None:
    place, reader = next((i, op) for i, op in enumerate(graph.operators) if tensor in op.inputs)
    twin = twin_of(graph, tensor)
    reader.inputs = [twin if x == tensor else x for x in reader.inputs]
    graph.operators[place:place] = copy_to(model, graph, tensor, twin)
