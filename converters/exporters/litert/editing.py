"""Changing a LiteRT model whose tables have been written."""

from __future__ import annotations

import copy
from typing import Any

from ai_edge_litert import schema_py_generated as schema

# By a tensor's type, an operator that undoes itself, and that nothing works out early.
UNDOING = {
    schema.TensorType.FLOAT32: schema.BuiltinOperator.NEG,
    schema.TensorType.INT32: schema.BuiltinOperator.NEG,
    schema.TensorType.BOOL: schema.BuiltinOperator.LOGICAL_NOT,
}


def codes_of(model: Any) -> list[int]:
    """The table of operators."""
    return [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]


def index_of(model: Any, op: int) -> int:
    """Its place in that table, to which it is added if need be."""
    if op not in codes_of(model):
        model.operatorCodes.append(schema.OperatorCodeT(op, None, 1, op))
    return codes_of(model).index(op)


def twin_of(graph: Any, tensor: int) -> int:
    """Adds a tensor of the same type."""
    twin, number = copy.copy(graph.tensors[tensor]), len(graph.tensors)
    twin.name = f"{number}_{twin.name}"
    graph.tensors.append(twin)
    return number


def copy_to(model: Any, graph: Any, source: int, target: int) -> list[Any]:
    """The operators that fill one tensor with another's elements."""
    code, between = index_of(model, UNDOING[graph.tensors[source].type]), twin_of(graph, target)
    return [schema.OperatorT(code, [x], [y]) for x, y in ((source, between), (between, target))]
