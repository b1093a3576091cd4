"""Rewrites the matrix products that LiteRT.js gets wrong on a GPU."""

from __future__ import annotations

from typing import Any

from ai_edge_litert import schema_py_generated as schema

from jaxcross.converters.exporters.litert.editing import index_of
from jaxcross.converters.exporters.litert.graph import NONE


def as_dense_layers(model: Any) -> None:
    """Makes a dense layer of each product with a transposed constant, as tied weights give.

    LiteRT.js would take the BATCH_MATMUL for a dense layer anyway, and ignore the transpose.
    """
    for graph, op in ((each, x) for each in model.subgraphs for x in each.operators):
        if isinstance(op.builtinOptions, schema.BatchMatMulOptionsT) and op.builtinOptions.adjY:
            weights = graph.tensors[op.inputs[1]]
            if weights.buffer and len(weights.shape) == 2:
                op.opcodeIndex = index_of(model, schema.BuiltinOperator.FULLY_CONNECTED)
                op.inputs = [*op.inputs, NONE]
                op.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
                op.builtinOptions = schema.FullyConnectedOptionsT()
