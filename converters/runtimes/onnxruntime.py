"""Running an ONNX file in ONNX Runtime."""

from __future__ import annotations

import re
from pathlib import Path

from jaxcross.converters.backends import ONNX_RUNTIME
from jaxcross.converters.base import Arrays, Runner
from jaxcross.converters.messages import few
from jaxcross.converters.signature import input_name

MODEL_FILE = "model.onnx"


def load(artifact_dir: Path, threads: int, numbered: bool) -> Runner:
    """Loads a model whose tensors are in order. Of `numbered` inputs, some may be missing."""
    ort = ONNX_RUNTIME.load()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Errors are raised too.
    session = ort.InferenceSession(
        str(artifact_dir / MODEL_FILE), options, providers=["CPUExecutionProvider"]
    )
    used = [entry.name for entry in session.get_inputs()]

    def run(inputs: Arrays) -> Arrays:
        names = map(input_name, range(len(inputs))) if numbered else used
        feed = {name: x for name, x in zip(names, inputs, strict=True) if name in used}
        return list(session.run(None, feed))

    return run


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
