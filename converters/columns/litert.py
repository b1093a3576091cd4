"""The columns that run jaxcross's own LiteRT files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from jaxcross.converters.backends import JAX, LITERT
from jaxcross.converters.base import Runner
from jaxcross.converters.columns import lossy
from jaxcross.converters.columns.own import CHANNELS_FIRST, FLOAT64, OwnColumn
from jaxcross.converters.columns.remote import RemoteColumn
from jaxcross.converters.layout import Layout
from jaxcross.converters.placement import Placed, Where
from jaxcross.converters.runtimes import litert, litert_files
from jaxcross.converters.stateful import Session

if TYPE_CHECKING:
    from jaxcross.converters.exporters.model import Model
    from jaxcross.converters.passes.hazards import Hazard
    from jaxcross.converters.passes.pipeline import Pipeline
    from jaxcross.converters.quantising.abilities import Abilities


class LiteRt(OwnColumn, Placed):
    """jaxcross's own lowering, written as LiteRT's built-in operators and run in ai-edge-litert."""

    requires = (JAX, LITERT)
    package_template: ClassVar[str | Path | None] = "litert"
    channels_first = CHANNELS_FIRST
    float64 = FLOAT64
    _interpreter: litert.Interpreter | None = None

    def pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.litert.target import PIPELINE

        return PIPELINE

    def hazards(self) -> Sequence[Hazard]:
        from jaxcross.converters.exporters.hazards import LARGE_ANGLES, NAN_SIGN, lost_nan
        from jaxcross.converters.exporters.litert.target import LOSES_NAN

        return NAN_SIGN, LARGE_ANGLES, lost_nan("LiteRT", LOSES_NAN.usually)

    def write(self, model: Model, folder: Path) -> None:
        from jaxcross.converters.exporters.litert.write import write

        write(model, folder / litert.MODEL_FILE, self.for_gpu)

    def open(self, artifact_dir: Path) -> Runner:
        self._interpreter = litert.Interpreter(artifact_dir / litert.MODEL_FILE, self.threads)
        return self._interpreter.runner()

    def stateful_pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.litert.target import cutting_caches, with_state

        return cutting_caches(with_state(self.pipeline()))

    def write_entries(self, models: Mapping[str, Model], layout: Layout, folder: Path) -> None:
        from jaxcross.converters.exporters.litert.write import write_signatures

        write_signatures(models, folder / litert.MODEL_FILE, layout.to_json(), self.for_gpu)

    def open_entries(self, artifact_dir: Path, layout: Layout) -> Session:
        self._interpreter = litert.Interpreter(artifact_dir / litert.MODEL_FILE, self.threads)
        return self._interpreter.session(layout)

    def where(self, artifact_dir: Path) -> Where:
        return litert.where(artifact_dir, self._interpreter)

    def close(self) -> None:
        self._interpreter = None

    def summarize(self, error: BaseException) -> str | None:
        return litert.cause(error)


class RemoteLiteRt(RemoteColumn, LiteRt):
    """For a runtime in another process."""

    def stateful_pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.litert.target import with_state

        return with_state(self.pipeline())

    def entries(self, artifact_dir: Path, layout: Layout | None) -> dict[str, Any]:
        listed = litert_files.signatures(litert_files.opened(artifact_dir / litert.MODEL_FILE))
        return {name: {"file": litert.MODEL_FILE, **names} for name, names in listed.items()}

    def declared(self, artifact_dir: Path) -> Where:
        """What the file says."""
        return litert.where(artifact_dir)

    def on_delegate(self, artifact_dir: Path) -> Where:
        """That, and what the GPU delegate said as it loaded."""
        if not self.model or self.facts().get("whole"):
            return replace(self.declared(artifact_dir), delegated=1.0 if self.model else None)
        model = litert_files.opened(artifact_dir / litert.MODEL_FILE)
        share, on_cpu = litert_files.left_to_cpu(model, self.model.log)
        return replace(self.declared(artifact_dir), delegated=share, on_cpu=on_cpu)


class _LossyLiteRt(lossy.LossyColumn, LiteRt):
    format = "litert"

    def abilities(self) -> Abilities:
        from jaxcross.converters.exporters.litert.quantised import ABILITIES

        return ABILITIES


class LiteRtFp16(lossy.Fp16, _LossyLiteRt):
    """As `litert` (jaxcross's own lowering), with the weights stored as float16."""


class LiteRtInt8(lossy.Int8, _LossyLiteRt):
    """As `litert` (jaxcross's own lowering), with its convolutions, dense layers and embeddings in
    int8, scaled by channel.
    """


class LiteRtInt4(lossy.Int4, _LossyLiteRt):
    """As `litert` (jaxcross's own lowering), with the weights of its dense layers and embeddings in
    blocks of 4 bits, and other weights in int8.
    """
