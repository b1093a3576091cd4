"""The `jax2onnx_noxla` column."""

from __future__ import annotations

from pathlib import Path

from jaxcross.converters import lowered
from jaxcross.converters.backends import JAX, ONNX_RUNTIME, TENSORFLOW, TF2ONNX
from jaxcross.converters.base import Runner
from jaxcross.converters.onnx import export, runtime
from jaxcross.converters.program import Program
from jaxcross.converters.saved_model import TensorFlowConverter


class Jax2OnnxNoXla(TensorFlowConverter):
    """jaxcross's own lowering to plain TensorFlow ops, then tf2onnx, run in ONNX Runtime on the
    CPU.
    """

    requires = (JAX, TENSORFLOW, TF2ONNX, ONNX_RUNTIME)
    package_template = "onnx"
    opset = export.OPSET

    def convert(self, program: Program, artifact_dir: Path) -> None:
        export.write(self, program, artifact_dir, self.opset).write(artifact_dir)

    def load(self, artifact_dir: Path) -> Runner:
        return lowered.with_real_dtypes(runtime.load(artifact_dir, self.threads), artifact_dir)

    def summarize(self, error: BaseException) -> str | None:
        return runtime.cause(error) or super().summarize(error)
