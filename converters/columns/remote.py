"""What the columns share whose runtime is in another process."""

from __future__ import annotations

import abc
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.base import Runner
from jaxcross.converters.columns.own import OwnColumn
from jaxcross.converters.layout import Layout
from jaxcross.converters.messages import few
from jaxcross.converters.signature import Dtypes
from jaxcross.converters.stateful import Session

if TYPE_CHECKING:
    from jaxcross.converters.runtimes.remote.model import RemoteModel
    from jaxcross.converters.runtimes.remote.server import Server


class RemoteColumn(OwnColumn):
    """`model` is the one that is loaded."""

    takes_threads: ClassVar[bool] = False
    model: RemoteModel | None = None

    @abc.abstractmethod
    def server(self) -> Server:
        """The warm process."""

    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """What that process is told with each request."""

    @abc.abstractmethod
    def entries(self, artifact_dir: Path, layout: Layout | None) -> dict[str, Any]:
        """For each entry point, its file and what else the runtime needs to open it."""

    def remedy(self) -> str:
        """What to do if the runtime does not start."""
        return ""

    def start(self) -> None:
        self.server()  # It boots while JAX is imported.
        super().start()
        self.greet()

    def greet(self) -> str:
        """Has the runtime start, and returns the name of its adapter."""
        from jaxcross.converters.runtimes.remote.server import RemoteError

        try:
            reply, _ = self.server().request("start", settings=self.settings())
        except RemoteError as error:
            raise UnavailableError(
                f"The runtime does not start. {error}\n{self.remedy()}"
            ) from error
        return str(reply.get("adapter", ""))

    def load(self, artifact_dir: Path) -> Runner:
        from jaxcross.converters.runtimes.remote.model import RemoteRunner

        return RemoteRunner(self.opened(artifact_dir, None), Dtypes.read(artifact_dir))

    def open_entries(self, artifact_dir: Path, layout: Layout) -> Session:
        from jaxcross.converters.runtimes.remote.model import RemoteSession

        return RemoteSession(self.opened(artifact_dir, layout), layout)

    def opened(self, artifact_dir: Path, layout: Layout | None) -> RemoteModel:
        """Loads a model in the place of the last."""
        from jaxcross.converters.runtimes.remote.model import RemoteModel

        self.close()
        entries = self.entries(artifact_dir, layout)
        self.model = RemoteModel(self.server, self.settings(), artifact_dir, entries)
        return self.model

    def facts(self) -> dict[str, Any]:
        """What the runtime tells of that model."""
        return self.model.facts() if self.model else {}

    def close(self) -> None:
        model, self.model = self.model, None
        if model:
            model.dispose()

    def summarize(self, error: BaseException) -> str | None:
        from jaxcross.converters.runtimes.remote.server import RemoteError

        cause = super().summarize(error)
        return cause or (few(str(error).splitlines()) if isinstance(error, RemoteError) else None)
