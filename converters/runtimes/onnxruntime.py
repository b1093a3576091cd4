"""Running an ONNX file in ONNX Runtime."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxcross.converters.backends import ONNX_RUNTIME
from jaxcross.converters.base import Arrays, Runner
from jaxcross.converters.layout import EntryLayout, Layout
from jaxcross.converters.messages import few
from jaxcross.converters.placement import Where
from jaxcross.converters.runtimes import onnx_files
from jaxcross.converters.signature import input_name
from jaxcross.converters.stateful import FileSession

if TYPE_CHECKING:
    from numpy.typing import NDArray

MODEL_FILE = "model.onnx"


def _session(path: Path, threads: int) -> Any:
    ort = ONNX_RUNTIME.load()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Errors are raised too.
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def load(artifact_dir: Path, threads: int, numbered: bool) -> Runner:
    """Loads a model whose tensors are in order. Of `numbered` inputs, some may be missing."""
    session = _session(artifact_dir / MODEL_FILE, threads)
    used = [entry.name for entry in session.get_inputs()]

    def run(inputs: Arrays) -> Arrays:
        names = map(input_name, range(len(inputs))) if numbered else used
        feed = {name: x for name, x in zip(names, inputs, strict=True) if name in used}
        return list(session.run(None, feed))

    return run


class BoundSession(FileSession):
    """Binds the state's arrays to the graphs once, so that a cache is neither passed nor copied."""

    def __init__(self, folder: Path, layout: Layout, threads: int) -> None:
        super().__init__(layout, {})
        self._graphs = {name: _session(folder / f"{name}.onnx", threads) for name in layout.entries}
        self._spares = [leaf.array() for leaf in layout.state]
        self._bindings = {name: self._bound(name, entry) for name, entry in layout.entries.items()}

    def _bound(self, name: str, entry: EntryLayout) -> Any:
        binding = self._graphs[name].io_binding()
        for tensor in entry.own_outputs:  # First, since outputs come in the order of binding.
            binding.bind_output(tensor)
        for tensor, index in zip(entry.inputs[len(entry.own_inputs) :], entry.reads, strict=True):
            x = self.state[index]
            binding.bind_input(tensor, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
        for tensor, index in zip(
            entry.outputs[len(entry.own_outputs) :], entry.writes, strict=True
        ):
            x = (self.state if index in entry.in_place else self._spares)[index]
            binding.bind_output(tensor, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
        return binding

    def run(self, name: str, entry: EntryLayout, inputs: Arrays) -> Sequence[Any]:
        binding = self._bindings[name]
        for tensor, x in zip(entry.own_inputs, inputs, strict=True):
            binding.bind_cpu_input(tensor, x)
        for tensor in entry.own_outputs:  # Anew, since their sizes may differ from the last call's.
            binding.bind_output(tensor)
        self._graphs[name].run_with_iobinding(binding)
        for index in set(entry.writes).difference(entry.in_place):
            self.state[index][...] = self._spares[index]
        return [y.numpy() for y in binding.get_outputs()[: len(entry.own_outputs)]]

    def store(self, arrays: Iterable[NDArray[Any]]) -> None:
        for own, array in zip(self.state, arrays, strict=True):
            own[...] = array


def where(artifact_dir: Path) -> Where:
    """What the files declare."""
    return Where(oldest_runtime=onnx_files.oldest_runtime(onnx_files.graphs_in(artifact_dir)))


def cause(error: BaseException) -> str | None:
    """An ONNX Runtime error without its codes, C++ signatures and generated node names."""
    text = str(error)
    if "[ONNXRuntimeError]" not in text:
        return None
    for noise in (
        r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
        r"Load model from .*? failed:",
        r"This is an invalid model\. |In Node, .* , Error |Status Message: ",
        r"/onnxruntime_src/\S+ (?:[^()]*\([^()]*\))+?(?: const)?(?: \[with [^\]]*\])? ",
        r" Name:'[^']*'| with name '[^']*'| in node \([^)]*\)|Node \([^)]*\) ",
    ):
        text = re.sub(noise, "", text)
    return few(f"ONNX Runtime: {text}".splitlines())
