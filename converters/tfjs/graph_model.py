"""Writing a TensorFlow.js graph model with the `tensorflowjs` converter."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxcross.converters import lowered, saved_model
from jaxcross.converters.backends import TENSORFLOW
from jaxcross.converters.limits import check_weight_size
from jaxcross.converters.program import Program, input_name, output_name
from jaxcross.converters.tfjs.library import TENSORFLOWJS

MODEL_FILE = "model.json"


def lower(program: Program) -> lowered.Lowered:
    """The program in the ops and dtypes that TensorFlow.js has."""
    check_weight_size(program, "the TensorFlow graph that `tensorflowjs` optimises")
    return lowered.lower_program(program, "tfjs")


def write(
    model: lowered.Lowered,
    folder: Path,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Writes `model.json` and its weight shards.

    The converter's steps (optimise, extract the weights, write) are called on the traced graph
    itself. Its `convert_tf_saved_model` would first save, load and freeze a graph that has no
    variables, and in 4.22 it drops the names of tensors that have the same shape.
    """
    from google.protobuf.json_format import MessageToDict

    tf, converter = TENSORFLOW.load(), TENSORFLOWJS.load()
    function = saved_model.trace(model.fn, model.specs)
    input_names = input_names or [input_name(i) for i in range(len(function.inputs))]
    output_names = output_names or [output_name(i) for i in range(len(function.outputs))]
    by_name = tf.nest.pack_sequence_as(function.structured_outputs, function.outputs)
    inputs = dict(zip(input_names, function.inputs, strict=True))
    outputs = {name: by_name[output_name(index)] for index, name in enumerate(output_names)}

    signature = _signature(inputs, outputs)
    graph = converter.optimize_graph(function.graph, signature)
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
        signature,
        metadata={"jaxcross": described},
    )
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


def _describe(tensors: dict[str, Any], dtypes: Sequence[str]) -> list[dict[str, str]]:
    """The tensors in the model's order, which a signature does not keep."""
    return [
        {"name": name, "dtype": dtype, "carrier": tensor.dtype.name}
        for (name, tensor), dtype in zip(tensors.items(), dtypes, strict=True)
    ]
