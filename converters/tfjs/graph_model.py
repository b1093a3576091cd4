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
from jaxcross.converters.weights import check_weight_size

MODEL_FILE = "model.json"


def lower(program: Program) -> lowered.Lowered:
    """The program in the ops and dtypes that TensorFlow.js has."""
    check_weight_size(program, "the TensorFlow graph that `tensorflowjs` reads")
    return lowered.lower_program(program, "tfjs")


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
    from google.protobuf.json_format import MessageToDict

    tf, converter = TENSORFLOW.load(), TENSORFLOWJS.load()
    function = saved_model.trace(model.fn, model.specs)
    input_names = input_names or [input_name(i) for i in range(len(function.inputs))]
    output_names = output_names or [output_name(i) for i in range(len(function.outputs))]
    inputs = dict(zip(input_names, function.inputs, strict=True))
    outputs = dict(zip(output_names, saved_model.flat_outputs(function), strict=True))

    graph = function.graph.as_graph_def()
    graph_passes.prepare(
        graph, (x.name for x in inputs.values()), (y.name for y in outputs.values())
    )
    if unsupported := converter.validate(graph, skip_op_check=False, strip_debug_ops=False):
        raise ValueError(f"TensorFlow.js has no op for: {', '.join(sorted(unsupported))}")
    weights = converter.extract_weights(graph)
    described = {
        "inputs": _describe(inputs, model.dtypes.inputs),
        "outputs": _describe(outputs, model.dtypes.outputs),
    }
    converter.write_artifacts(
        MessageToDict(graph),
        weights,
        str(folder / MODEL_FILE),
        tf.__version__,
        _signature(inputs, outputs),
        # With `structuredOutputKeys`, `predict` returns its tensors by name.
        metadata={"jaxcross": described, "structuredOutputKeys": list(outputs)},
    )
    _order_signature(folder / MODEL_FILE, inputs=input_names, outputs=output_names)
    model.dtypes.write(folder)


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
