"""Opening a model's entry points in each runtime. An entry has a `file` and its tensors' names."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .interpreter import delegated, signature_runner


@dataclass
class Loaded:
    """A function for each entry point, and what the runtime can tell once they have run."""

    runners: dict[str, Callable[[Sequence[Any]], list[Any]]]
    facts: Callable[[], dict[str, Any]] = dict


def _onnx(folder: Path, entries: dict[str, Any], settings: dict[str, Any]) -> Loaded:
    ort = importlib.import_module(settings["module"])
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = settings["threads"], 4

    def runner(file: str) -> Callable[[Sequence[Any]], list[Any]]:
        session = ort.InferenceSession(str(folder / file), options, ["CPUExecutionProvider"])
        names = [x.name for x in session.get_inputs()]
        return lambda xs: list(session.run(None, {name: xs[i] for i, name in enumerate(names)}))

    return Loaded({name: runner(entry["file"]) for name, entry in entries.items()})


def _litert(folder: Path, entries: dict[str, Any], settings: dict[str, Any]) -> Loaded:
    path = str(folder / next(iter(entries.values()))["file"])
    kind = importlib.import_module(settings["module"]).Interpreter
    interpreter = kind(path, num_threads=settings["threads"])
    interpreter.allocate_tensors()  # Old releases apply XNNPACK only here.
    runners = {
        name: signature_runner(interpreter, name, entry["inputs"], entry["outputs"])
        for name, entry in entries.items()
    }
    return Loaded(runners, lambda: {"delegated": delegated(interpreter)})


@functools.cache
def _environment() -> Any:
    """It holds the GPU's device."""
    return importlib.import_module("ai_edge_litert.environment").Environment.create()


def _litert_gpu(folder: Path, entries: dict[str, Any], settings: dict[str, Any]) -> Loaded:
    api = importlib.import_module(settings["module"])
    options = api.Options(
        api.HardwareAccelerator.GPU | api.HardwareAccelerator.CPU,
        api.CpuOptions(num_threads=settings["threads"]),
        api.GpuOptions(enforce_f32=not settings["float16"]),
    )
    path = str(folder / next(iter(entries.values()))["file"])
    model = api.CompiledModel.from_file(path, environment=_environment(), options=options)

    def runner(key: str, entry: dict[str, Any]) -> Callable[[Sequence[Any]], list[Any]]:
        inputs = {name: model.create_input_buffer_by_name(key, name) for name in entry["inputs"]}
        outputs = {name: model.create_output_buffer_by_name(key, name) for name in entry["outputs"]}
        details = model.get_output_tensor_details(key)

        def read(name: str) -> Any:
            shape = details[name]["shape"]
            return outputs[name].read(math.prod(shape), details[name]["dtype"]).reshape(shape)

        def run(xs: Sequence[Any]) -> list[Any]:
            for index, buffer in enumerate(inputs.values()):
                buffer.write(xs[index])
            model.run_by_name(key, inputs, outputs)
            return list(map(read, outputs))

        return run

    runners = {key: runner(key, entry) for key, entry in entries.items()}
    return Loaded(runners, lambda: {"whole": model.is_fully_accelerated()})


LOADERS = {"onnx": _onnx, "litert": _litert, "litert_gpu": _litert_gpu}
