"""Helpers that edit a LiteRT model after its tables have been filled."""

from __future__ import annotations

import copy
from typing import Any

from ai_edge_litert import schema_py_generated as schema

# By tensor type, an operator that is its own inverse and that no runtime folds away.
UNDOING = {
    schema.TensorType.FLOAT32: schema.BuiltinOperator.NEG,
    schema.TensorType.INT32: schema.BuiltinOperator.NEG,
    schema.TensorType.BOOL: schema.BuiltinOperator.LOGICAL_NOT,
}


def codes_of(model: Any) -> list[int]:
    """The built-in code of each entry in the model's table of operators."""
    return [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]


def index_of(model: Any, op: int) -> int:
    """An operator's index in the model's table of operators, to which it is added if need be."""
    if op not in codes_of(model):
        model.operatorCodes.append(schema.OperatorCodeT(op, None, 1, op))
    return codes_of(model).index(op)


def twin_of(graph: Any, tensor: int) -> int:
    """Adds a tensor of the same type as another, and returns its index."""
    twin, number = copy.copy(graph.tensors[tensor]), len(graph.tensors)
    twin.name = f"{number}_{twin.name}"
    graph.tensors.append(twin)
    return number


def copy_to(model: Any, graph: Any, source: int, target: int) -> list[Any]:
    """The operators that fill one tensor with another's elements."""
    code, between = index_of(model, UNDOING[graph.tensors[source].type]), twin_of(graph, target)
    return [schema.OperatorT(code, [x], [y]) for x, y in ((source, between), (between, target))]
