"""The `jax2tfjs` column."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from jaxcross.converters.backends import JAX, TENSORFLOW, UnavailableError
from jaxcross.converters.base import Arrays, Runner
from jaxcross.converters.lowered import Dtypes
from jaxcross.converters.messages import few
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program
from jaxcross.converters.saved_model import TensorFlowConverter
from jaxcross.converters.tfjs import graph_model, install
from jaxcross.converters.tfjs.library import TENSORFLOWJS


class Jax2Tfjs(TensorFlowConverter):
    """jaxcross's own lowering to plain TensorFlow ops, then the `tensorflowjs` converter, run by
    TensorFlow.js in Node on one thread. A note in each cell names the back end that ran it.
    """

    requires = (JAX, TENSORFLOW, TENSORFLOWJS)
    package_template = "tfjs"
    backend = Option(
        "auto",
        "The TensorFlow.js back end. auto is wasm, and cpu for a model that wasm cannot run.",
        choices=("auto", "wasm", "cpu"),
    )
    _runner: NodeRunner | None = None

    def start(self) -> None:
        from jaxcross.converters.tfjs import node

        process = node.warm_node()  # Node boots while TensorFlow is imported.
        super().start()
        try:
            process.request("status")
        except node.TfjsError as error:
            raise UnavailableError(
                f"TensorFlow.js does not start. {error}\nIt needs Node.js {install.MIN_NODE} or "
                f"later. To install its packages again, delete {install.packages_dir()}."
            ) from error

    def convert(self, program: Program, artifact_dir: Path) -> None:
        graph_model.write(graph_model.lower(program), artifact_dir)

    def load(self, artifact_dir: Path) -> Runner:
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
        return super().summarize(error)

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


class NodeRunner:
    """Runs a model in Node, in its real dtypes, and tells `say` which back end did."""

    def __init__(self, folder: Path, backend: str, say: Callable[[str], None]) -> None:
        from jaxcross.converters.tfjs.node import GraphModel

        self._folder, self._say = folder, say
        self._dtypes = Dtypes.read(folder)
        self._may_fall_back = backend == "auto"
        first = "wasm" if backend == "auto" else backend
        self.model = GraphModel(folder, first)
        say(f"Ran on the {first} back end.")

    def __call__(self, inputs: Arrays) -> Arrays:
        from jaxcross.converters.tfjs.node import GraphModel, TfjsError

        try:
            outputs = self.model(self._dtypes.carry(inputs))
        except TfjsError as error:
            if not self._may_fall_back:
                raise
            self._may_fall_back = False
            self._say(f"Ran on the cpu back end, as wasm cannot: {few([str(error)])}")
            self.model.dispose()
            self.model = GraphModel(self._folder, "cpu")
            return self(inputs)
        # One back end must run every trial, so a later failure of wasm is the cell's failure.
        self._may_fall_back = False
        return self._dtypes.restore(outputs)

    def time_calls(self, inputs: Arrays, count: int) -> list[float]:
        """The seconds that each of `count` calls takes inside Node."""
        if self._may_fall_back:
            self(inputs)
        return self.model.time_calls(self._dtypes.carry(inputs), count)
