"""Runs ONNX files in ONNX Runtime, on the CPU."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .session import FileSession, Settings

MODEL_FILE = "model.onnx"
REQUIREMENTS = {"onnxruntime": ">="}


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens model.onnx, or the graph of each entry point."""
    return OnnxRuntimeSession(folder, settings)


class OnnxRuntimeSession(FileSession):
    """Binds the state's arrays to the graphs once, so that a cache is neither passed nor copied."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder)
        files = self.layout.files(MODEL_FILE, "{}.onnx")
        self._numbered = settings.numbered
        self._graphs = {name: _open(folder / file, settings) for name, file in files.items()}
        self._input_names = {n: [x.name for x in g.get_inputs()] for n, g in self._graphs.items()}
        self._spares = self.read_state()  # For the leaves that cannot be written in place.
        self._bindings = {name: self._bind_state(name) for name in files} if self.state else {}

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        graph, names = self._graphs[entry], self._input_names[entry]
        if self._numbered:
            tensors = [tensors[int(name.removeprefix("input_"))] for name in names]
        if len(tensors) != len(names):
            raise ValueError(f"The file takes {len(names)} inputs, and the model {len(tensors)}.")
        return list(graph.run(None, dict(zip(names, tensors))))

    def step(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        if not self._bindings:
            return self.execute(entry, tensors)
        layout, binding = self.layout.entries[entry], self._bindings[entry]
        for name, tensor in zip(layout.own_inputs, tensors):
            binding.bind_cpu_input(name, tensor)
        for name in layout.own_outputs:  # Anew, since their sizes may differ from the last call's.
            binding.bind_output(name)
        self._graphs[entry].run_with_iobinding(binding)
        for index in set(layout.writes).difference(layout.in_place):
            self.state[index][...] = self._spares[index]
        return [y.numpy() for y in binding.get_outputs()[: len(layout.own_outputs)]]

    def write_state(self, tensors: Iterable[Any]) -> None:
        for bound, tensor in zip(self.state, tensors):
            bound[...] = tensor

    def _bind_state(self, entry: str) -> Any:
        layout, binding = self.layout.entries[entry], self._graphs[entry].io_binding()
        for name in layout.own_outputs:  # First, since outputs come in the order of binding.
            binding.bind_output(name)
        for index, name in layout.read_tensors.items():
            x = self.state[index]
            binding.bind_input(name, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
        for index, name in layout.written_tensors.items():
            y = (self.state if index in layout.in_place else self._spares)[index]
            binding.bind_output(name, "cpu", 0, y.dtype, y.shape, y.ctypes.data)
        return binding


def _open(path: Path, settings: Settings) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads or 0
    options.log_severity_level = 4  # Errors are raised too.
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
