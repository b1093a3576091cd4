"""Running an ONNX file, or OpenVINO's own IR, in OpenVINO."""

from __future__ import annotations

import re
from pathlib import Path

from jaxcross.converters.backends import OPENVINO
from jaxcross.converters.base import Arrays, Runner
from jaxcross.converters.messages import few

MODEL_FILE = "model.xml"


def load(path: Path, threads: int) -> Runner:
    """Loads a model for the CPU. Its tensors are in order."""
    # Left to itself, OpenVINO computes in bfloat16 or float16 on the CPUs that have them.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    model = OPENVINO.load().Core().compile_model(path, "CPU", settings)
    request = model.create_infer_request()

    def run(inputs: Arrays) -> Arrays:
        request.infer(inputs, share_outputs=True)
        return [tensor.data.copy() for tensor in request.output_tensors]

    return run


def cause(error: BaseException) -> str | None:
    """An OpenVINO error without its source files and node names."""
    text = str(error)
    if not re.search(r"(Exception from|failed at) src/", text):
        return None
    if listed := re.search(r"No conversion rule found for operations: (.+)", text):
        return f"OpenVINO has no rule for: {listed[1]}"
    text = re.sub(r"(Exception from|Check '.*' failed at) src/\S+", "", text)
    text = re.sub(r"While validating (ONNX )?node '.*'.*:| with name:? '?[^\s']+'?", "", text)
    found = few(text.splitlines())
    return f"OpenVINO: {found}" if found else None
