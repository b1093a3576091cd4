"""From a graph to a LiteRT model."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from jaxcross.converters.exporters.litert import file, overwrites
from jaxcross.converters.exporters.litert.graph import Parts
from jaxcross.converters.exporters.litert.precisions import Exact
from jaxcross.converters.exporters.model import Model
from jaxcross.converters.ir.graph import Block, Node
from jaxcross.converters.ir.sizes import smallest_sizes
from jaxcross.converters.signature import SIGNATURE

Precision = Callable[[Parts, str], Exact]
_SCHEMA_VERSION = 3


def write(model: Model, path: Path, precision: Precision = Exact) -> None:
    """Writes the model, with one signature."""
    parts = Parts(smallest_sizes([param.shape for param in model.block.params]))
    main = _subgraph(parts, model.block, "main", precision).table
    sides = []
    for names, tensors in ((model.input_names, main.inputs), (model.output_names, main.outputs)):
        sides.append([schema.TensorMapT(*pair) for pair in zip(names, tensors, strict=True)])
        for name, tensor in zip(names, tensors, strict=True):
            main.tensors[tensor].name = name
    table = schema.ModelT(_SCHEMA_VERSION, parts.operator_codes(), parts.subgraphs, "jaxcross")
    table.signatureDefs = [schema.SignatureDefT(*sides, SIGNATURE)]
    if model.dtypes.differ:
        text = np.frombuffer(model.dtypes.to_json().encode(), np.uint8)
        table.metadata = [schema.MetadataT("jaxcross", parts.buffer("metadata", text))]
    overwrites.prevent(table)
    file.save(table, parts.buffers, path)


def _subgraph(parts: Parts, block: Block, name: str, precision: Precision) -> Exact:
    g = precision(parts, name)
    g.table.inputs = [g.tensor(param.type, "input") for param in block.params]
    g.tensors.update(zip(block.params, g.table.inputs, strict=True))
    for node in block.nodes:
        g.origin = node
        results = _control_flow(g, node, precision) if node.blocks else [g.write(node)]
        g.tensors.update(zip(node.outs, results, strict=True))
    # An output is a tensor of its own, unless a loop hands an input on in its place. LiteRT 2.4
    # copies a body's outputs to its inputs one by one, and so loses an input that changes places.
    for index, result in enumerate(block.results):
        y = g.read(result)
        handed_on = name == "body" and g.table.inputs[index] == y
        is_own = result.node is not None and y not in (*g.table.outputs, *g.table.inputs)
        g.table.outputs.append(y if handed_on or is_own else g.copy(y))
    _drop_unread(g.table)
    return g


def _control_flow(g: Exact, node: Node, precision: Precision) -> list[int]:
    is_loop = node.op.name == "while"
    names = ("condition", "body") if is_loop else ("then", "else")
    pairs = zip(node.blocks, names, strict=True)
    indices = [_subgraph(g.parts, block, name, precision).index for block, name in pairs]
    inputs = [g.read(arg) for arg in node.args]
    outputs = [g.tensor(out, node.op.name) for out in node.op.outs]
    options = (schema.WhileOptionsT if is_loop else schema.IfOptionsT)(*indices)
    g.connect(node.op.name.upper(), inputs, outputs, options)
    return outputs


def _drop_unread(table: Any) -> None:
    """LiteRT runs every operator, such as a DEQUANTIZE between two int8 layers."""
    read, kept = set(table.outputs), []
    for operator in reversed(table.operators):
        if not read.isdisjoint(operator.outputs):
            read.update(operator.inputs)
            kept.append(operator)
    table.operators = kept[::-1]
