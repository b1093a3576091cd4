"""Writes a graph as a TensorFlow.js graph model."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from jaxcross.converters.exporters.arrays import pieces
from jaxcross.converters.exporters.model import LoweredModel
from jaxcross.converters.exporters.tfjs.graph import DTYPES, UNPACKING, SharedTables, TfjsGraph
from jaxcross.converters.exporters.tfjs.kernels import KERNELS
from jaxcross.converters.ir.graph import Block, Node, Value, is_static
from jaxcross.converters.passes.size_checks import with_requirements
from jaxcross.converters.weights import WASM_LIMIT, check_size

MODEL_FILE = "model.json"
# Browsers cache files of up to this size.
_SHARD_BYTES = 2**22


def write(model: LoweredModel, folder: Path, with_lines: bool = False) -> None:
    """Writes `model.json` and its shards of weights."""
    write_graphs({"": model}, folder, with_lines)


def write_graphs(models: Mapping[str, LoweredModel], folder: Path, with_lines: bool) -> None:
    """Writes each `model.json` in a folder named after its model, and shared shards above."""
    parts = SharedTables(with_lines=with_lines)
    contents = {name: _content(model, parts) for name, model in models.items()}
    size = sum(array.nbytes for array in parts.weights.values())
    check_size(size, *WASM_LIMIT)
    shards = _shards(parts.weights.values(), size, folder)
    weights = [
        {"name": n, "shape": x.shape, "dtype": x.dtype.name}
        | ({"dtype": "float32", "quantization": parts.packings[n]} if n in parts.packings else {})
        for n, x in parts.weights.items()
    ]
    for name, content in contents.items():
        paths = [f"../{shard}" if name else shard for shard in shards]
        content["weightsManifest"] = [{"paths": paths, "weights": weights}]
        (folder / name).mkdir(exist_ok=True)
        (folder / name / MODEL_FILE).write_text(json.dumps(content, separators=(",", ":")))


def _content(model: LoweredModel, parts: SharedTables) -> dict[str, Any]:
    block, parts.functions, parts.taken = model.block, [], set(parts.weights)
    g = TfjsGraph(parts)
    inputs, outputs = (
        [parts.name(n) for n in ns] for ns in (model.input_names, model.output_names)
    )
    for name, x in zip(inputs, block.params, strict=True):
        g.add("Placeholder", name=name, dtype=x.dtype, shape={"shape": _shape(x)})
    _run_checked(g, model, inputs, outputs)
    sides = {
        "inputs": list(
            zip(model.input_names, inputs, block.params, model.dtypes.inputs, strict=True)
        ),
        "outputs": list(
            zip(model.output_names, outputs, block.results, model.dtypes.outputs, strict=True)
        ),
    }
    signature = {
        side: {
            name: {"name": f"{node}:0", "dtype": DTYPES[x.dtype.name], "tensorShape": _shape(x)}
            for name, node, x, _ in tensors
        }
        for side, tensors in sides.items()
    }
    described = {
        side: [
            {"name": name, "dtype": real, "carrier": x.dtype.name} for name, _, x, real in tensors
        ]
        for side, tensors in sides.items()
    }
    return {
        "format": "graph-model",
        "generatedBy": "jaxcross",
        "convertedBy": "jaxcross",
        "signature": signature,
        # With `structuredOutputKeys`, `predict` returns its tensors by name.
        "userDefinedMetadata": {"jaxcross": described, "structuredOutputKeys": model.output_names},
        "modelTopology": {
            "node": g.nodes,
            "library": {"function": parts.functions},
            "versions": {"producer": 0, "minConsumer": 0},
        },
    }


def _shape(x: Value) -> dict[str, Any]:
    return {"dim": [{"size": str(dim) if is_static([dim]) else "-1"} for dim in x.shape]}


def _run_checked(
    g: TfjsGraph, model: LoweredModel, inputs: Sequence[str], outputs: Sequence[str]
) -> None:
    """Checks the inputs' sizes first. A node waits for all its operands, also those it ignores.

    Each condition is checked apart, since WebGPU would compute their LogicalAnd on the GPU.
    """
    block = model.block
    opening = with_requirements(replace(block, nodes=[]), model.conditions()).nodes
    _run(g, Block(block.params, opening), inputs, ())
    if checks := [g.read(node.outs[0]) for node in opening if node.op.name == "require"]:
        inputs = [g.add("Identity", name, *checks) for name in inputs]
    _run(g, block, inputs, outputs)


def _run(g: TfjsGraph, block: Block, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    g.tensors.update(zip(block.params, inputs, strict=True))
    on_sizes = _size_arithmetic(block)
    for node in (each for each in block.nodes if each.op.name not in UNPACKING):
        g.origin, args = node, list(map(g.given if node in on_sizes else g.read, node.args))
        if node.blocks:
            name = _control_flow(g, node, args)
            g.tensors.update((out, f"{name}:{index}") for index, out in enumerate(node.outs))
        else:
            g.tensors[node.outs[0]] = KERNELS[node.op.name](g, node, *args)
    for name, result in zip(outputs, block.results, strict=True):
        g.add("Identity", g.read(result), name=name)


def _size_arithmetic(block: Block) -> set[Node]:
    """The nodes that compute symbolic sizes, which must share no tensor with the model's data.

    An op runs on the GPU if any operand is there already. A size would then have to be read back
    synchronously. In WebGPU that is slow, and without a real GPU it gives zeros or a crash.
    """
    found: set[Node] = set()
    for node in block.nodes:
        if node.op.name == "size_of" or not (
            node.blocks or found.isdisjoint(x.node for x in node.args)
        ):
            found.add(node)
    return found


def _control_flow(g: TfjsGraph, node: Node, args: Sequence[str]) -> str:
    first, second = (_function(g.parts, block) for block in node.blocks)
    if node.op.name == "while":
        return g.add("StatelessWhile", *args, cond=first, body=second)
    return g.add("StatelessIf", *args, then_branch=first, else_branch=second)


def _function(parts: SharedTables, block: Block) -> dict[str, Any]:
    """Adds a block to the library, and returns the attribute that names it."""

    def declared(kind: str, values: Sequence[Value]) -> list[dict[str, str]]:
        return [
            {"name": parts.name(f"{kind}_{len(parts.taken)}"), "type": DTYPES[x.dtype.name]}
            for x in values
        ]

    g, inputs, outputs = (
        TfjsGraph(parts),
        declared("arg", block.params),
        declared("result", block.results),
    )
    _run(g, block, [x["name"] for x in inputs], [y["name"] for y in outputs])
    name = parts.name(f"function_{len(parts.functions)}")
    signature = {"name": name, "inputArg": inputs, "outputArg": outputs}
    returned = {y["name"]: y["name"] for y in outputs}
    parts.functions.append({"signature": signature, "nodeDef": g.nodes, "ret": returned})
    return {"func": {"name": name}}


def _shards(arrays: Iterable[NDArray[Any]], size: int, folder: Path) -> list[str]:
    count = max(1, -(-size // _SHARD_BYTES))
    names = [f"group1-shard{number}of{count}.bin" for number in range(1, count + 1)]
    supply, pending = (piece for array in arrays for piece in pieces(array)), bytearray()
    for name in names:
        while len(pending) < _SHARD_BYTES and (piece := next(supply, None)) is not None:
            pending += piece
        (folder / name).write_bytes(pending[:_SHARD_BYTES])
        del pending[:_SHARD_BYTES]
    return names
