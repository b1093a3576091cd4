"""Runs ONNX files, or OpenVINO's own IR, in OpenVINO on the CPU."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .session import FileSession, Settings

MODEL_FILE = "model.onnx"
REQUIREMENTS = {"openvino": ">="}
_IR_FILE = "model.xml"


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens model.onnx or model.xml, or the ONNX graph of each entry point."""
    return OpenVinoSession(folder, settings)


class OpenVinoSession(FileSession):
    """Holds an inference request for each entry point."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
        import openvino

        super().__init__(folder)
        # Left to itself, OpenVINO computes in bfloat16 or float16 on the CPUs that have them.
        config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": settings.threads or 0}
        config["PERF_COUNT"] = bool(settings.profile_dir)
        plain = MODEL_FILE if (folder / MODEL_FILE).exists() else _IR_FILE
        self._requests = {
            name: openvino.Core().compile_model(folder / file, "CPU", config).create_infer_request()
            for name, file in self.layout.files(plain, "{}.onnx").items()
        }

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        request = self._requests[entry]
        request.infer(tensors, share_outputs=True)
        return [tensor.data.copy() for tensor in request.output_tensors]

    def counters(self, entry: str) -> Sequence[Any]:
        """The time of each op in an entry point's last call, if the profiler is on."""
        return list(self._requests[entry].profiling_info)
