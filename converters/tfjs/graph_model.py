"""Writing a TensorFlow.js graph model with the `tensorflowjs` converter."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxcross.converters import lowered, saved_model
from jaxcross.converters.backends import TENSORFLOW
from jaxcross.converters.program import Program, input_name, output_name
from jaxcross.converters.tfjs import graph_passes
from jaxcross.converters.tfjs.library import TENSORFLOWJS
from jaxcross.converters.weights import check_weight_size, weight_bytes

MODEL_FILE = "model.json"
# Past this, large weights bypass the graph, of which TensorFlow holds many copies. Below it they
# are constants, into which the lowering can fold a batch norm or a transpose.
MAX_INLINE_BYTES = 2**27


def lower(program: Program) -> lowered.Lowered:
    """The program in the ops and dtypes that TensorFlow.js has."""
    # Past 2 GiB, the wasm back end of 4.22 runs and gives other numbers.
    check_weight_size(program, "TensorFlow.js's wasm back end", "memory")
    apart = weight_bytes(program) > MAX_INLINE_BYTES
    return lowered.lower_program(program, "tfjs", weights_apart=apart)


def write(
    model: lowered.Lowered,
    folder: Path,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Writes `model.json` and its weight shards.

    The converter's steps (check the ops, extract the weights, write) are called on the traced
    graph. Its `convert_tf_saved_model` would first save, load and freeze a graph that has no
    variables, and in 4.22 it drops the names of tensors that have the same shape.
    """
    tf, converter = TENSORFLOW.load(), TENSORFLOWJS.load()
    function, count = model.trace(), len(model.weights)
    input_names = input_names or [input_name(i) for i in range(len(model.specs))]
    output_names = output_names or [output_name(i) for i in range(len(function.outputs))]
    apart = {x.op.name: w for x, w in zip(function.inputs[:count], model.weights, strict=True)}
    inputs = dict(zip(input_names, function.inputs[count:], strict=True))
    outputs = dict(zip(output_names, saved_model.flat_outputs(function), strict=True))

    graph = function.graph.as_graph_def()
    graph_passes.prepare(graph, [tensor.name for tensor in (*inputs.values(), *outputs.values())])
    if unsupported := converter.validate(graph, skip_op_check=False, strip_debug_ops=False):
        raise ValueError(f"TensorFlow.js has no op for: {', '.join(sorted(unsupported))}")
    (weights,) = converter.extract_weights(graph)
    for node in graph.node:
        if node.name in apart:
            node.op = "Const"
            weights.append({"name": node.name, "data": apart[node.name]})
    described = {
        "inputs": _describe(inputs, model.dtypes.inputs),
        "outputs": _describe(outputs, model.dtypes.outputs),
    }
    converter.write_artifacts(
        _topology(graph),
        [weights],
        str(folder / MODEL_FILE),
        tf.__version__,
        _signature(inputs, outputs),
        # With `structuredOutputKeys`, `predict` returns its tensors by name.
        metadata={"jaxcross": described, "structuredOutputKeys": list(outputs)},
    )
    _order_signature(folder / MODEL_FILE, inputs=input_names, outputs=output_names)
    model.dtypes.write(folder)


def _topology(graph: Any) -> dict[str, Any]:
    """Protobuf's JSON leaves out a size of 0, which TensorFlow.js then reads as NaN."""
    topology: dict[str, Any] = TENSORFLOWJS.load().MessageToDict(graph)
    for node in topology["node"]:
        if node["op"] == "Placeholder":
            for dim in node["attr"]["shape"]["shape"].get("dim", ()):
                dim.setdefault("size", "0")
    return topology


def _signature(inputs: dict[str, Any], outputs: dict[str, Any]) -> Any:
    from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

    signature = SignatureDef()
    for entries, tensors in ((signature.inputs, inputs), (signature.outputs, outputs)):
        for name, tensor in tensors.items():
            entries[name].name = tensor.name
            entries[name].dtype = tensor.dtype.as_datatype_enum
            entries[name].tensor_shape.CopyFrom(tensor.shape.as_proto())
    return signature


def _order_signature(path: Path, **names: Sequence[str]) -> None:
    """`predict` pairs tensors and names by the signature's order, which protobuf does not keep."""
    model = json.loads(path.read_text())
    found = model["signature"]
    model["signature"] = {side: {n: found[side][n] for n in names[side]} for side in names}
    path.write_text(json.dumps(model, separators=(",", ":")))


def _describe(tensors: dict[str, Any], dtypes: Sequence[str]) -> list[dict[str, str]]:
    """Each tensor's dtype in JAX, and the one that carries it in TensorFlow.js."""
    return [
        {"name": name, "dtype": dtype, "carrier": tensor.dtype.name}
        for (name, tensor), dtype in zip(tensors.items(), dtypes, strict=True)
    ]
