"""The columns that run jaxcross's own ONNX files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from jaxcross.converters.backends import JAX, ONNX, ONNX_RUNTIME, OPENVINO, Backend
from jaxcross.converters.base import Runner
from jaxcross.converters.columns import lossy
from jaxcross.converters.columns.own import CHANNELS_FIRST, OwnColumn
from jaxcross.converters.columns.remote import RemoteColumn
from jaxcross.converters.layout import Layout
from jaxcross.converters.options import Option
from jaxcross.converters.placement import Placed, Where
from jaxcross.converters.runtimes import onnxruntime, openvino
from jaxcross.converters.signature import SIGNATURE
from jaxcross.converters.stateful import FileSession, Session

if TYPE_CHECKING:
    from jaxcross.converters.exporters.model import Model
    from jaxcross.converters.passes.hazards import Hazard
    from jaxcross.converters.passes.pipeline import Pipeline
    from jaxcross.converters.quantising.abilities import Abilities

OPSETS = tuple(range(16, 24))


def opset_option(default: int) -> Option[int]:
    """The option, with a column's own default."""
    return Option(default, "The ONNX operator set.", choices=OPSETS)


class Onnx(OwnColumn, Placed):
    """jaxcross's own lowering, written as ONNX and run in ONNX Runtime on the CPU."""

    requires: ClassVar[Sequence[Backend]] = (JAX, ONNX, ONNX_RUNTIME)
    package_template: ClassVar[str | Path | None] = "onnx"
    shared_file: ClassVar[str | None] = "onnx"
    opset = opset_option(20)
    channels_first = CHANNELS_FIRST

    def pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.onnx.target import pipeline

        return pipeline(self.opset)

    def hazards(self) -> Sequence[Hazard]:
        from jaxcross.converters.exporters.hazards import NAN_SIGN, lost_nan
        from jaxcross.converters.exporters.onnx.target import LOSES_NAN

        return NAN_SIGN, lost_nan("ONNX Runtime", LOSES_NAN.usually)

    def write(self, model: Model, folder: Path) -> None:
        from jaxcross.converters.exporters.onnx.write import write

        write(model, folder / onnxruntime.MODEL_FILE, self.opset)

    def open(self, artifact_dir: Path) -> Runner:
        return onnxruntime.load(artifact_dir, self.threads, numbered=False)

    def stateful_pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.onnx.target import with_state

        return with_state(self.pipeline())

    def write_entries(self, models: Mapping[str, Model], layout: Layout, folder: Path) -> None:
        from jaxcross.converters.exporters.onnx.write import write_entries

        write_entries(models, folder, self.opset)

    def open_entries(self, artifact_dir: Path, layout: Layout) -> Session:
        return onnxruntime.BoundSession(artifact_dir, layout, self.threads)

    def summarize(self, error: BaseException) -> str | None:
        return onnxruntime.cause(error) or openvino.cause(error)

    def where(self, artifact_dir: Path) -> Where:
        return onnxruntime.where(artifact_dir)


class RemoteOnnx(RemoteColumn, Onnx):
    """For a runtime in another process."""

    def entries(self, artifact_dir: Path, layout: Layout | None) -> dict[str, Any]:
        files = {name: f"{name}.onnx" for name in layout.entries} if layout else {}
        data = [file.name for file in artifact_dir.glob("*.data")]
        files = files or {SIGNATURE: onnxruntime.MODEL_FILE}
        return {name: {"file": file, "data": data} for name, file in files.items()}


class _LossyOnnx(lossy.LossyColumn, Onnx):
    format = "onnx"

    def abilities(self) -> Abilities:
        from jaxcross.converters.exporters.onnx.quantised import ABILITIES

        return ABILITIES


class OnnxFp16(lossy.Fp16, _LossyOnnx):
    """As `onnx` (jaxcross's own lowering), with the weights stored as float16."""


class OnnxInt8(lossy.Int8, _LossyOnnx):
    """As `onnx` (jaxcross's own lowering), with its convolutions, dense layers and embeddings in
    int8, scaled by channel.
    """


class OnnxInt4(lossy.Int4, _LossyOnnx):
    """As `onnx` (jaxcross's own lowering), with the weights of its dense layers and embeddings in
    blocks of 4 bits, and other weights in int8.
    """


class OnnxInOpenVino(Onnx):
    """jaxcross's own lowering, written as ONNX and run in OpenVINO on the CPU, at float32."""

    requires = (JAX, ONNX, OPENVINO)
    package_template = "openvino"

    def hazards(self) -> Sequence[Hazard]:
        from jaxcross.converters.exporters.hazards import NAN_SIGN, OPENVINO, lost_nan
        from jaxcross.converters.exporters.onnx.target import LOSES_NAN

        return NAN_SIGN, *OPENVINO, lost_nan("OpenVINO", (*LOSES_NAN.usually, *LOSES_NAN.elsewhere))

    def open(self, artifact_dir: Path) -> Runner:
        return openvino.load(artifact_dir / onnxruntime.MODEL_FILE, self.threads)

    def stateful_pipeline(self) -> Pipeline:
        return self.pipeline()

    def open_entries(self, artifact_dir: Path, layout: Layout) -> Session:
        paths = {name: artifact_dir / f"{name}.onnx" for name in layout.entries}
        return FileSession(layout, {n: openvino.load(p, self.threads) for n, p in paths.items()})
