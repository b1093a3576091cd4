"""Writes a graph as a LiteRT model."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from jaxcross.converters.exporters.litert import (
    file,
    layers,
    outputs,
    overwrites,
    products,
    quantised,
)
from jaxcross.converters.exporters.litert.graph import ModelTables, Subgraph
from jaxcross.converters.exporters.litert.kernels import KERNELS
from jaxcross.converters.exporters.model import LoweredModel
from jaxcross.converters.ir.conditions import Condition, InputAxis, smallest_sizes
from jaxcross.converters.ir.graph import Block, Node, is_static
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.passes.size_checks import with_requirements
from jaxcross.converters.placement import OUTPUT_LINES

_SCHEMA_VERSION = 3


def write(model: LoweredModel, path: Path, for_gpu: bool = False) -> None:
    """Writes the model, with one signature."""
    write_signatures({SIGNATURE: model}, path, metadata_of(model), for_gpu)


def metadata_of(model: LoweredModel) -> str:
    """The text that tells a reader of a plain model's file how its tensors differ from JAX's."""
    return model.dtypes.to_json() if model.dtypes.differ else ""


def write_signatures(
    models: Mapping[str, LoweredModel], path: Path, metadata: str, for_gpu: bool
) -> None:
    """Writes one file with a signature for each model, all sharing their weights."""
    table, buffers = built(models, metadata, for_gpu)
    if for_gpu:
        products.as_dense_layers(table)
    outputs.secure(table, for_gpu)
    overwrites.prevent(table, for_gpu)
    file.save(table, buffers, path)


def built(models: Mapping[str, LoweredModel], metadata: str, for_gpu: bool) -> tuple[Any, Any]:
    """Builds a file's table, and the list of the arrays that are its buffers."""
    parts = ModelTables(smallest_sizes([]))
    lines: dict[str, str] = {}
    signatures = [_signature(parts, name, model, for_gpu, lines) for name, model in models.items()]
    table = schema.ModelT(_SCHEMA_VERSION, parts.operator_codes(), parts.subgraphs, "jaxcross")
    table.signatureDefs = signatures
    table.metadata = [
        schema.MetadataT(name, parts.buffer(name, np.frombuffer(text.encode(), np.uint8)))
        for name, text in {"jaxcross": metadata, OUTPUT_LINES: lines and json.dumps(lines)}.items()
        if text
    ]
    return table, parts.buffers


def _signature(
    parts: ModelTables, key: str, model: LoweredModel, for_gpu: bool, lines: dict[str, str]
) -> Any:
    """Writes a signature. The lines that leave its outputs' names go into `lines`."""
    parts.sizes = smallest_sizes([param.shape for param in model.block.params], model.windows)
    g = _subgraph(parts, with_requirements(model.block, _conditions(model), named=False), "main")
    if any(map(_resizes_a_subgraph, model.block.walk())):
        _end_with_a_dynamic_size(g)
    main, sides = g.table, []
    for names, tensors in ((model.input_names, main.inputs), (model.output_names, main.outputs)):
        sides.append([schema.TensorMapT(*pair) for pair in zip(names, tensors, strict=True)])
        for name, tensor in zip(names, tensors, strict=True):
            line = main.tensors[tensor].name.partition(";")[2]
            main.tensors[tensor].name = f"{name};{line}" if line and for_gpu else name
            lines |= {f"{g.index}:{tensor}": line} if line else {}
    for index, scale, zero, _ in model.dtypes.input_grids:  # Even if nothing reads it.
        quantised.on_grid(main.tensors[main.inputs[index]], scale, zero)
    for index, scale, zero, _ in model.dtypes.output_grids:
        quantised.on_grid(main.tensors[main.outputs[index]], scale, zero)
    return schema.SignatureDefT(*sides, key, g.index)


def _resizes_a_subgraph(node: Node) -> bool:
    """Whether the node is a loop or a branch that takes an array of symbolic size."""
    return bool(node.blocks) and not all(is_static(x.shape) for x in node.args)


def _end_with_a_dynamic_size(g: Subgraph) -> None:
    """Adds a UNIQUE that nothing reads. Its dynamic size keeps TensorFlow Lite from using XNNPACK.

    From 2.11 to 2.14, XNNPACK keeps a subgraph at its former size, and the next call raises.
    ai-edge-litert still uses XNNPACK. Since the operator comes last, it plans all others as before.
    """
    tensors = [*g.table.inputs, *(y for op in g.table.operators for y in op.outputs)]
    sizes = g.shape_of(next(y for y in reversed(tensors) if g.types[y].shape))
    outputs = [g.tensor(g.types[sizes], "unique") for _ in range(2)]
    g.connect("UNIQUE", [sizes], outputs, schema.UniqueOptionsT(schema.TensorType.INT32))


def _conditions(model: LoweredModel) -> list[Condition]:
    """The conditions that a signature checks, which include its fixed axes.

    A signature's runner resizes every axis to what it is given. A model with no symbolic size has
    no checks, since a GPU or a microcontroller could not run them.
    """
    conditions, inputs = model.conditions(), zip(model.input_names, model.block.params, strict=True)
    fixed = [
        Condition(InputAxis(index, axis), dim, True, f"axis {axis} of {name} == {dim}")
        for index, (name, x) in enumerate(inputs)
        for axis, dim in enumerate(x.shape)
        if is_static([dim])
    ]
    return [*fixed, *conditions] if len(conditions) > len(model.room) else conditions


def _subgraph(parts: ModelTables, block: Block, name: str) -> Subgraph:
    g = Subgraph(parts, name)
    g.table.inputs = [g.tensor(param.type, "input") for param in block.params]
    g.tensors.update(zip(block.params, g.table.inputs, strict=True))
    for node in (each for each in block.nodes if each.op.name != "unpack"):  # `read` adds that.
        g.origin = node
        results = _control_flow(g, node) if node.blocks else [_write(g, node)]
        g.tensors.update(zip(node.outs, results, strict=True))
    # An output is a tensor of its own, unless a loop hands an input on. LiteRT copies a body's
    # outputs to its inputs from first to last, and so loses an input that moves to a later place.
    for index, result in enumerate(block.results):
        y = g.read(result)
        handed_on = name == "body" and y in g.table.inputs[index:] and y not in g.table.outputs
        is_computed = result.node is not None and not g.table.tensors[y].buffer
        is_own = is_computed and y not in (*g.table.outputs, *g.table.inputs)
        g.table.outputs.append(y if handed_on or is_own else g.copy(y))
    return g


def _control_flow(g: Subgraph, node: Node) -> list[int]:
    is_loop = node.op.name == "while"
    names = ("condition", "body") if is_loop else ("then", "else")
    pairs = zip(node.blocks, names, strict=True)
    indices = [_subgraph(g.parts, block, name).index for block, name in pairs]
    inputs = [g.read(arg) for arg in node.args]
    outputs = [g.tensor(out, node.op.name) for out in node.op.outs]
    options = (schema.WhileOptionsT if is_loop else schema.IfOptionsT)(*indices)
    g.connect(node.op.name.upper(), inputs, outputs, options)
    return outputs


def _write(g: Subgraph, node: Node) -> int:
    name = node.op.name
    if name in quantised.KERNELS:
        return quantised.KERNELS[name](g, node)
    if name in LINEAR:
        return layers.linear(g, node)
    return (layers.POOLS.get(name) or KERNELS[name])(g, node, *map(g.read, node.args))
