"""Runs ONNX files in ONNX Runtime, on the CPU or on a chosen execution provider."""

from __future__ import annotations

import functools
import importlib
import os
import pkgutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .session import Facts, FileSession, Settings

MODEL_FILE = "model.onnx"
REQUIREMENTS = {"onnxruntime": ">="}
CPU_PROVIDER = "CPUExecutionProvider"
# How the modules of providers that are installed as plugins are named.
_PLUGINS = ("onnxruntime_ep_", "onnxruntime_qnn")


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens model.onnx, or the graph of each entry point."""
    return OnnxRuntimeSession(folder, settings)


class OnnxRuntimeSession(FileSession):
    """Binds the state's arrays to the graphs once, so that a cache is neither passed nor copied."""

    copies_state = False

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder)
        files = self.layout.files(MODEL_FILE, "{}.onnx")
        self._numbered, self._provider = settings.numbered, find_provider(settings.provider)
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

    def facts(self) -> Facts:
        if self._provider == CPU_PROVIDER:
            return Facts()
        placed = [
            (part.ep_name, node.op_type, node.name)
            for graph in self._graphs.values()
            for part in graph.get_provider_graph_assignment_info()
            for node in part.get_nodes()
        ]
        return Facts(self._provider, placed=placed)

    def profile_log(self, entry: str) -> Path:
        """Stops the profiler of an entry point, and returns its log."""
        return Path(self._graphs[entry].end_profiling())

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


def installed_providers() -> list[str]:
    """Returns the full names of the execution providers, those of plugins included."""
    return sorted({*_runtime().get_available_providers(), *_register_plugins()})


def find_provider(name: str) -> str:
    """Returns the full name of an installed execution provider, given one such as `cuda`.

    Raises:
        ValueError: No such provider is installed.
    """
    if not name:
        return CPU_PROVIDER
    installed = installed_providers()
    for each in installed:
        if name.lower() in (each.lower(), each.lower().removesuffix("executionprovider")):
            return str(each)
    raise ValueError(
        f"ONNX Runtime has no execution provider {name!r} here. It has {', '.join(installed)}. "
        "Choose one of those, or install the build or the plugin that has yours."
    )


def _runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")


@functools.cache
def _register_plugins() -> list[str]:
    """Registers the providers that are installed as plugins, and returns their names."""
    modules = (each.name for each in pkgutil.iter_modules() if each.name.startswith(_PLUGINS))
    names = []
    for plugin in map(importlib.import_module, modules):
        names.append(plugin.get_ep_name())
        _runtime().register_execution_provider_library(names[-1], plugin.get_library_path())
    return names


def _open(path: Path, settings: Settings) -> Any:
    runtime, provider = _runtime(), find_provider(settings.provider)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = settings.threads or 0
    options.log_severity_level = 4  # Errors are raised too.
    if settings.profile_dir:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(settings.profile_dir, path.stem))
    if provider == CPU_PROVIDER:
        return runtime.InferenceSession(str(path), options, providers=[provider])
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    own: dict[str, str] = dict(settings.provider_options)
    built_in = None if provider in _register_plugins() else [(provider, own)]
    devices = [each for each in runtime.get_ep_devices() if each.ep_name == provider]
    if devices and not built_in:
        options.add_provider_for_devices(devices[:1], own)
    # By default, ONNX Runtime goes on with the CPU alone when a provider fails.
    graph = runtime.InferenceSession(str(path), options, built_in, enable_fallback=False)
    if provider not in graph.get_providers():
        raise ValueError(f"{provider} does not start here. Check its device, driver and libraries.")
    return graph
