"""The columns that run TensorFlow.js graph models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from jaxcross.converters.backends import JAX
from jaxcross.converters.columns import lossy
from jaxcross.converters.columns.own import FLOAT64
from jaxcross.converters.columns.remote import RemoteColumn
from jaxcross.converters.layout import Layout
from jaxcross.converters.messages import few
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program
from jaxcross.converters.runtimes.remote.npm import program_version
from jaxcross.converters.runtimes.web import servers
from jaxcross.converters.signature import SIGNATURE
from jaxcross.converters.weights import WASM_LIMIT, check_weight_size

if TYPE_CHECKING:
    from jaxcross.converters.exporters.model import Model
    from jaxcross.converters.passes.hazards import Hazard
    from jaxcross.converters.passes.pipeline import Pipeline
    from jaxcross.converters.quantising.abilities import Abilities
    from jaxcross.converters.runtimes.remote.model import RemoteModel
    from jaxcross.converters.runtimes.remote.server import Server


class TfjsFiles(RemoteColumn):
    """Writes graph models."""

    requires = (JAX,)
    float64 = FLOAT64

    def _check_sizes(self, program: Program) -> None:
        super()._check_sizes(program)
        check_weight_size(program, *WASM_LIMIT)

    def pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.tfjs.target import PIPELINE

        return PIPELINE

    def hazards(self) -> Sequence[Hazard]:
        from jaxcross.converters.exporters.hazards import NAN_SIGN, lost_nan
        from jaxcross.converters.exporters.tfjs.target import LOSES_NAN

        return NAN_SIGN, lost_nan("TensorFlow.js", LOSES_NAN.usually)

    def write(self, model: Model, folder: Path) -> None:
        from jaxcross.converters.exporters.tfjs.write import write

        write(model, folder, self.for_gpu)

    def write_entries(self, models: Mapping[str, Model], layout: Layout, folder: Path) -> None:
        from jaxcross.converters.exporters.tfjs.write import write_graphs

        write_graphs(models, folder, self.for_gpu)

    def entries(self, artifact_dir: Path, layout: Layout | None) -> dict[str, Any]:
        if layout is None:
            return {SIGNATURE: {"file": "model.json"}}
        return {name: {"file": f"{name}/model.json"} for name in layout.entries}


class Tfjs(TfjsFiles):
    """jaxcross's own lowering, written as a graph model and run by TensorFlow.js in Node on one
    thread. A note in each cell names the back end that ran it.
    """

    package_template: ClassVar[str | Path | None] = "tfjs"
    backend = Option(
        "auto",
        "The TensorFlow.js back end. auto is wasm, and cpu for a model that wasm cannot run.",
        choices=("auto", "wasm", "cpu"),
    )

    def server(self) -> Server:
        return servers.node()

    def settings(self) -> dict[str, Any]:
        return {"backend": "wasm" if self.backend == "auto" else self.backend}

    def remedy(self) -> str:
        own = servers.NODE_PACKAGES
        return (
            f"TensorFlow.js needs Node.js {own.min_node} or later. To install its packages again, "
            f"delete {own.folder}."
        )

    def opened(self, artifact_dir: Path, layout: Layout | None) -> RemoteModel:
        model = super().opened(artifact_dir, layout)
        self._say(f"Ran on the {self.settings()['backend']} back end.")
        if self.backend == "auto":
            model.otherwise = self._on_cpu
        return model

    def _on_cpu(self, cause: str) -> dict[str, Any]:
        self._say(f"Ran on the cpu back end, as wasm cannot: {few([cause])}")
        return {"backend": "cpu"}

    def _say(self, text: str) -> None:
        self.notes = (*(note for note in self.notes if not note.startswith("Ran on ")), text)

    @classmethod
    def missing(cls) -> str | None:
        return "\n".join(filter(None, (super().missing(), servers.NODE_PACKAGES.missing()))) or None

    @classmethod
    def versions(cls) -> dict[str, str]:
        versions = {
            "@tensorflow/tfjs": servers.NODE_PACKAGES.pins["@tensorflow/tfjs-core"],
            "node": program_version("node"),
        }
        return super().versions() | {name: value for name, value in versions.items() if value}

    @classmethod
    def announcement(cls) -> str | None:
        return servers.NODE_PACKAGES.announcement()


class LossyTfjs(lossy.LossyColumn, TfjsFiles):
    """TensorFlow.js only stores weights small."""

    format = "tfjs"

    def abilities(self) -> Abilities:
        from jaxcross.converters.quantising.abilities import Abilities

        return Abilities()


class TfjsFp16(lossy.Fp16, LossyTfjs, Tfjs):
    """As `tfjs` (jaxcross's own lowering), with the weights stored as float16."""


class TfjsInt8(lossy.Int8Weights, LossyTfjs, Tfjs):
    """As `tfjs` (jaxcross's own lowering), with the weights stored in 8 bits, one scale for each
    array. TensorFlow.js widens them as it loads, and computes in float32.
    """
