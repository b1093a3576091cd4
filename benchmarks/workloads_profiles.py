"""The microseconds of one call that each kind of op in a file takes."""

from __future__ import annotations

import json
import time
import timeit
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from jaxcross.converters.backends import ONNX_RUNTIME

_CALLS = 5


def profile(folder: Path, inputs: list[Any]) -> Counter[str]:
    """Profiles the ONNX or LiteRT file in a folder."""
    (path,) = folder.glob("model.*")
    return _onnx_profile(path, inputs) if path.suffix == ".onnx" else _litert_profile(path, inputs)


def _onnx_profile(path: Path, inputs: list[Any]) -> Counter[str]:
    """Reads ONNX Runtime's profiler. A loop's time includes that of the ops in its body."""
    ort = ONNX_RUNTIME.load()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_profiling = 1, True
    options.profile_file_prefix = str(path.parent / "profile")
    session = ort.InferenceSession(path, options)
    for _ in range(_CALLS):
        session.run(None, {x.name: a for x, a in zip(session.get_inputs(), inputs, strict=True)})
    times: dict[tuple[str, str], list[int]] = {}
    for event in json.loads(Path(session.end_profiling()).read_text()):
        if event["cat"] == "Node":
            times.setdefault((event["args"]["op_name"], event["name"]), []).append(event["dur"])
    totals: Counter[str] = Counter()
    for (op, _), each in times.items():
        totals[op] += min(each) * len(each) // _CALLS
    return totals


def _started(interpreter: Any, inputs: list[Any]) -> Any:
    interpreter.allocate_tensors()
    for tensor, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(tensor["index"], x.view(tensor["dtype"]))
    interpreter.invoke()
    return interpreter


def _litert_profile(path: Path, inputs: list[Any]) -> Counter[str]:
    """Times each operator alone on its real operands, as LiteRT's Python API has no profiler."""
    with warnings.catch_warnings(action="ignore"):  # LiteRT warns of the memory that this takes.
        whole = _started(Interpreter(str(path), experimental_preserve_all_tensors=True), inputs)
    model = flatbuffer_utils.read_model(str(path))
    graph, model.signatureDefs = model.subgraphs[0], []
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    totals: Counter[str] = Counter()
    for op in list(graph.operators):
        given = [x for x in dict.fromkeys(op.inputs) if x >= 0 and not graph.tensors[x].buffer]
        graph.operators, graph.inputs, graph.outputs = [op], given, op.outputs
        content = bytes(flatbuffer_utils.convert_object_to_bytearray(model))
        alone = Interpreter(model_content=content, num_threads=1)
        _started(alone, [whole.get_tensor(x) for x in given])
        seconds = min(timeit.repeat(alone.invoke, timer=time.process_time, repeat=_CALLS, number=1))
        totals[names[model.operatorCodes[op.opcodeIndex].builtinCode]] += round(1e6 * seconds)
    return totals
