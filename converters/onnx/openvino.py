"""The `openvino` column."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from jaxcross.converters import lowered
from jaxcross.converters.backends import JAX, OPENVINO, TENSORFLOW, TF2ONNX
from jaxcross.converters.base import Arrays, Runner
from jaxcross.converters.messages import few
from jaxcross.converters.onnx import export, runtime
from jaxcross.converters.program import Program, input_name
from jaxcross.converters.saved_model import TensorFlowConverter

MODEL_FILE = "model.xml"


class OpenVino(TensorFlowConverter):
    """jaxcross's own lowering to plain TensorFlow ops, then tf2onnx, read by OpenVINO and saved
    as its IR with float32 weights, run on the CPU at float32 precision.
    """

    requires = (JAX, TENSORFLOW, TF2ONNX, OPENVINO)
    package_template = "openvino"
    opset = export.OPSET

    def convert(self, program: Program, artifact_dir: Path) -> None:
        ov = OPENVINO.load()
        with tempfile.TemporaryDirectory() as folder:
            export.write(self, program, Path(folder), self.opset).write(artifact_dir)
            model = ov.Core().read_model(Path(folder, runtime.MODEL_FILE))
            ov.save_model(model, artifact_dir / MODEL_FILE, compress_to_fp16=False)

    def load(self, artifact_dir: Path) -> Runner:
        # Left to itself, OpenVINO computes in bfloat16 or float16 on the CPUs that have them.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": self.threads}
        model = OPENVINO.load().Core().compile_model(artifact_dir / MODEL_FILE, "CPU", settings)
        request = model.create_infer_request()
        used = {name for port in model.inputs for name in port.names}

        def run(inputs: Arrays) -> Arrays:
            feed = {name: x for i, x in enumerate(inputs) if (name := input_name(i)) in used}
            request.infer(feed, share_outputs=True)
            return [tensor.data.copy() for tensor in request.output_tensors]

        return lowered.with_real_dtypes(run, artifact_dir)

    def summarize(self, error: BaseException) -> str | None:
        text = str(error)
        if not re.search(r"(Exception from|failed at) src/", text):
            return super().summarize(error)
        if listed := re.search(r"No conversion rule found for operations: (.+)", text):
            return f"OpenVINO has no rule for: {listed[1]}"
        text = re.sub(r"(Exception from|Check '.*' failed at) src/\S+", "", text)
        text = re.sub(r"While validating (ONNX )?node '.*'.*:| with name:? '?[^\s']+'?", "", text)
        cause = few(text.splitlines())
        return f"OpenVINO: {cause}" if cause else None
