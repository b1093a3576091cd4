"""The columns that run TensorFlow.js graph models."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.converters.backends import JAX, UnavailableError
from jaxcross.converters.base import Runner
from jaxcross.converters.columns.own import FLOAT64, OwnColumn
from jaxcross.converters.messages import few
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program
from jaxcross.converters.runtimes.tfjs import install
from jaxcross.converters.weights import WASM_LIMIT, check_weight_size

if TYPE_CHECKING:
    from jaxcross.converters.exporters.model import Model
    from jaxcross.converters.passes.pipeline import Recipe
    from jaxcross.converters.runtimes.tfjs.runner import NodeRunner


class Tfjs(OwnColumn):
    """jaxcross's own lowering, written as a graph model and run by TensorFlow.js in Node on one
    thread. A note in each cell names the back end that ran it.
    """

    requires = (JAX,)
    package_template = "tfjs"
    float64 = FLOAT64
    backend = Option(
        "auto",
        "The TensorFlow.js back end. auto is wasm, and cpu for a model that wasm cannot run.",
        choices=("auto", "wasm", "cpu"),
    )
    _runner: NodeRunner | None = None

    def start(self) -> None:
        from jaxcross.converters.runtimes.tfjs import node

        process = node.warm_node()  # Node boots while JAX is imported.
        super().start()
        try:
            process.request("status")
        except node.TfjsError as error:
            raise UnavailableError(
                f"TensorFlow.js does not start. {error}\nIt needs Node.js {install.MIN_NODE} or "
                f"later. To install its packages again, delete {install.packages_dir()}."
            ) from error

    def convert(self, program: Program, artifact_dir: Path) -> None:
        check_weight_size(program, *WASM_LIMIT)
        super().convert(program, artifact_dir)

    def recipe(self) -> Recipe:
        from jaxcross.converters.exporters.tfjs.target import RECIPE

        return RECIPE

    def write(self, model: Model, program: Program, folder: Path) -> None:
        from jaxcross.converters.exporters.tfjs.write import write

        write(model, folder)

    def load(self, artifact_dir: Path) -> Runner:
        from jaxcross.converters.runtimes.tfjs.runner import NodeRunner

        self.close()
        self._runner = NodeRunner(artifact_dir, self.backend, self._say_backend)
        return self._runner

    def close(self) -> None:
        if self._runner:
            self._runner.model.dispose()
            self._runner = None

    def summarize(self, error: BaseException) -> str | None:
        if type(error).__name__ == "TfjsError":
            return few(str(error).splitlines())
        return None

    def _say_backend(self, text: str) -> None:
        self.notes = (*(note for note in self.notes if not note.startswith("Ran on ")), text)

    @classmethod
    def missing(cls) -> str | None:
        return "\n".join(filter(None, (super().missing(), install.missing()))) or None

    @classmethod
    def versions(cls) -> dict[str, str]:
        versions = {"@tensorflow/tfjs": install.tfjs_version(), "node": install.node_version()}
        return super().versions() | {name: value for name, value in versions.items() if value}

    @classmethod
    def announcement(cls) -> str | None:
        if cls.missing() or install.is_installed():
            return None
        return (
            f"Installing TensorFlow.js {install.tfjs_version()} with npm into "
            f"{install.packages_dir()} (about 90 MB, once)."
        )


class Jax2Tfjs(Tfjs):
    """jaxcross's own lowering, written as a graph model with numbered tensors and run by
    TensorFlow.js in Node on one thread. A note in each cell names the back end that ran it.
    """

    default, numbered = True, True
