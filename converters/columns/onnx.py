"""The columns that run jaxcross's own ONNX files."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.converters.backends import JAX, ONNX, ONNX_RUNTIME, OPENVINO
from jaxcross.converters.base import Runner
from jaxcross.converters.columns.own import CHANNELS_FIRST, OwnColumn
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program
from jaxcross.converters.runtimes import onnxruntime, openvino
from jaxcross.converters.signature import Dtypes

if TYPE_CHECKING:
    from jaxcross.converters.exporters.model import Model
    from jaxcross.converters.passes.pipeline import Recipe


def _opset(default: int) -> Option[int]:
    return Option(default, "The ONNX operator set.", choices=tuple(range(16, 24)))


class Onnx(OwnColumn):
    """jaxcross's own lowering, written as ONNX and run in ONNX Runtime on the CPU."""

    requires = (JAX, ONNX, ONNX_RUNTIME)
    package_template = "onnx"
    shared_file = "onnx"
    opset = _opset(20)
    channels_first = CHANNELS_FIRST

    def recipe(self) -> Recipe:
        from jaxcross.converters.exporters.onnx.target import recipe

        return recipe(self.opset)

    def write(self, model: Model, program: Program, folder: Path) -> None:
        from jaxcross.converters.exporters.onnx.write import write

        write(model, folder / onnxruntime.MODEL_FILE, self.opset)

    def open(self, artifact_dir: Path) -> Runner:
        return onnxruntime.load(artifact_dir, self.threads, numbered=False)

    def summarize(self, error: BaseException) -> str | None:
        return onnxruntime.cause(error) or openvino.cause(error)


class OnnxInOpenVino(Onnx):
    """jaxcross's own lowering, written as ONNX and run in OpenVINO on the CPU, at float32."""

    requires = (JAX, ONNX, OPENVINO)
    package_template = "openvino"

    def open(self, artifact_dir: Path) -> Runner:
        return openvino.load(artifact_dir / onnxruntime.MODEL_FILE, self.threads)


class Jax2OnnxNoXla(Onnx):
    """jaxcross's own lowering, written as ONNX with numbered tensors and run in ONNX Runtime on
    the CPU.
    """

    default, numbered, shared_file, opset = True, True, "numbered onnx", _opset(18)


class OpenVino(OnnxInOpenVino):
    """jaxcross's own lowering, written as ONNX, read by OpenVINO and saved as its IR with float32
    weights, run on the CPU at float32 precision.
    """

    default, numbered, shared_file, opset = True, True, "numbered onnx", _opset(18)

    def convert(self, program: Program, artifact_dir: Path) -> None:
        ov = OPENVINO.load()
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            super().convert(program, folder)
            model = ov.Core().read_model(folder / onnxruntime.MODEL_FILE)
            ov.save_model(model, artifact_dir / openvino.MODEL_FILE, compress_to_fp16=False)
            Dtypes.read(folder).write(artifact_dir)

    def open(self, artifact_dir: Path) -> Runner:
        return openvino.load(artifact_dir / openvino.MODEL_FILE, self.threads)
