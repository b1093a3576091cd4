"""From a program to an ONNX file, through jaxcross's own lowering and tf2onnx."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxcross.converters import lowered, saved_model
from jaxcross.converters.backends import ONNX, TF2ONNX
from jaxcross.converters.base import Arrays, Converter
from jaxcross.converters.onnx.runtime import MODEL_FILE
from jaxcross.converters.onnx.subgraphs import all_nodes, hoist_invariants
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program, input_name, output_name
from jaxcross.converters.spare import MAX_SPARE_BYTES, Spare
from jaxcross.converters.weights import weight_bytes

OPSET = Option(18, "The ONNX operator set.", choices=(16, 17, 18))
DATA_FILE = f"{MODEL_FILE}.data"
# Past this, weights go to a file of their own. That is well short of protobuf's 2 GiB, since
# TensorFlow and tf2onnx hold many copies of whatever is in the graph.
MAX_INLINE_BYTES = 2**28
# Those that a lowered graph gains from. tf2onnx 1.17's `reshape_optimizer` gives other numbers
# where two sizes are symbolic.
_OPTIMIZERS = ("optimize_transpose", "fold_constants", "remove_identity", "remove_back_to_back")


@dataclass(frozen=True)
class Export:
    """An ONNX model, and the seconds that it took to make."""

    opset: int
    content: bytes
    dtypes: lowered.Dtypes
    seconds: float


_spare: Spare[Export] = Spare()


def write(converter: Converter, program: Program, folder: Path, opset: int) -> lowered.Dtypes:
    """Writes `model.onnx`, with `model.onnx.data` for a large model."""
    export = _spare.take(converter, program, opset)
    if export is None:
        export = _export(program, opset, folder / DATA_FILE)
        if len(export.content) <= MAX_SPARE_BYTES and not (folder / DATA_FILE).exists():
            _spare.keep(program, export, export.seconds, opset)
    (folder / MODEL_FILE).write_bytes(export.content)
    return export.dtypes


def _export(program: Program, opset: int, data_file: Path) -> Export:
    started = time.perf_counter()
    large = weight_bytes(program) > MAX_INLINE_BYTES
    model = lowered.lower_program(program, "onnx", weights_apart=large)
    weight_names = [f"weight_{index}" for index in range(len(model.weights))]
    input_names = [*weight_names, *map(input_name, range(len(model.specs)))]
    proto = _convert(model.trace(), input_names, opset)
    hoist_invariants(proto.graph)
    ops = {node.op_type for node in all_nodes(proto.graph)}
    if missing := sorted(op for op in ops if not ONNX.load().defs.has(op)):
        raise NotImplementedError(f"tf2onnx has no rule at opset {opset} for: {', '.join(missing)}")
    if model.weights:
        _bind_external(proto.graph, weight_names, model.weights, data_file)
    return Export(opset, proto.SerializeToString(), model.dtypes, time.perf_counter() - started)


def _convert(function: Any, input_names: list[str], opset: int) -> Any:
    """Calls tf2onnx's two stages itself. Its `from_function` would also freeze and fold a graph
    that needs neither, and carry on past errors, which leaves a file that does not load.
    """
    TF2ONNX.load()
    from tf2onnx import optimizer, tfonnx

    from jaxcross.converters.onnx import exact_ops

    inputs = {x.name: name for x, name in zip(function.inputs, input_names, strict=True)}
    outputs = {y.name: output_name(i) for i, y in enumerate(saved_model.flat_outputs(function))}

    def translate() -> Any:
        return tfonnx.process_tf_graph(
            function.graph,
            opset=opset,
            input_names=list(inputs),
            output_names=list(outputs),
            tensors_to_rename=inputs | outputs,
            custom_rewriter=[exact_ops.rewrite],
        )

    every = optimizer._get_optimizers()
    optimizers = {name: every[name] for name in _OPTIMIZERS}
    graph = translate()
    try:
        with _constants_left_alone(graph):
            graph = optimizer.optimize_graph(graph, False, optimizers)
    except Exception:
        # To skip an optimiser that fails, tf2onnx copies the graph before each. That is slow.
        graph = optimizer.optimize_graph(translate(), True, optimizers)
    return graph.make_model("Converted from JAX by jaxcross.")


@contextlib.contextmanager
def _constants_left_alone(graph: Any) -> Iterator[None]:
    """After each optimiser tf2onnx copies every weight into its node again, and protobuf frees
    no copy. `make_model` does so once more, which is enough.
    """

    def update_proto() -> None:
        for node in graph.get_nodes():
            if not node.is_const():
                node.update_proto()

    graph.update_proto = update_proto
    try:
        yield
    finally:
        del graph.update_proto


def _bind_external(graph: Any, names: list[str], weights: Arrays, path: Path) -> None:
    """Turns the inputs named into initialisers whose data is in the file `path`."""
    onnx = ONNX.load()
    inputs = [entry for entry in graph.input if entry.name not in names]
    del graph.input[:]
    graph.input.extend(inputs)
    with path.open("wb") as file:
        for name, weight in zip(names, weights, strict=True):
            file.write(bytes(-file.tell() % 4096))  # On a page boundary, runtimes can map it.
            tensor = graph.initializer.add(
                name=name,
                dims=weight.shape,
                data_type=onnx.helper.np_dtype_to_tensor_dtype(weight.dtype),
                data_location=onnx.TensorProto.EXTERNAL,
            )
            place = {"location": path.name, "offset": file.tell(), "length": weight.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            weight.tofile(file)
