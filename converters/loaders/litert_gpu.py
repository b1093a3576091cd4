"""Runs a `.tflite` file on LiteRT's GPU delegate, which leaves the ops that it lacks to the CPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .session import Facts, FileSession, Settings

MODEL_FILE = "model.tflite"
REQUIREMENTS = {"ai-edge-litert": ">="}


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens model.tflite, whose signatures are the entry points."""
    return GpuDelegateSession(folder, settings)


class GpuDelegateSession(FileSession):
    """Keeps one buffer for each tensor, since the delegate has no dynamic sizes."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        from ai_edge_litert import compiled_model as api

        super().__init__(folder)
        options = api.Options(
            api.HardwareAccelerator.GPU | api.HardwareAccelerator.CPU,
            api.CpuOptions(num_threads=settings.threads or 1),
            api.GpuOptions(enforce_f32=not settings.float16),
        )
        self._model = model = api.CompiledModel.from_file(
            str(folder / MODEL_FILE), environment=_gpu_environment(), options=options
        )
        self._buffers = {
            entry: (
                {name: model.create_input_buffer_by_name(entry, name) for name in names["inputs"]},
                {
                    name: model.create_output_buffer_by_name(entry, name)
                    for name in names["outputs"]
                },
                model.get_output_tensor_details(entry),
            )
            for entry, names in model.get_signature_list().items()
        }

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        inputs, outputs, details = self._buffers[entry]
        for buffer, tensor in zip(inputs.values(), tensors):
            buffer.write(tensor)
        self._model.run_by_name(entry, inputs, outputs)
        return [_read(buffer, details[name]) for name, buffer in outputs.items()]

    def facts(self) -> Facts:
        return Facts(gpu=True, delegated=1.0 if self._model.is_fully_accelerated() else None)


def _read(buffer: Any, details: dict[str, Any]) -> Any:
    return buffer.read(math.prod(details["shape"]), details["dtype"]).reshape(details["shape"])


@functools.cache
def _gpu_environment() -> Any:
    """LiteRT's environment, which holds the GPU's device for all models of the process."""
    from ai_edge_litert.environment import Environment

    return Environment.create()
