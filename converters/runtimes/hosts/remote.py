"""The base of the hosts whose runtime is in another process."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from jaxcross.converters import loaders
from jaxcross.converters.backends import NO_TELEMETRY, UnavailableError
from jaxcross.converters.loaders.session import Loader, Settings
from jaxcross.converters.runtimes.hosts.host import Host
from jaxcross.converters.runtimes.remote.server import RemoteError, Server
from jaxcross.converters.runtimes.remote.session import RemoteSession


class RemoteHost(Host):
    """Keeps a warm server, and opens each artifact in it.

    Attributes:
        session_class: The kind of session that `open` returns.
    """

    session_class: ClassVar[type[RemoteSession]] = RemoteSession

    @abc.abstractmethod
    def server(self) -> Server:
        """The warm process, which is launched first if need be."""

    def server_settings(self, settings: Settings) -> dict[str, Any]:
        """What the server is told with each request."""
        return dataclasses.asdict(settings)

    def entries(self, folder: Path) -> dict[str, Any]:
        """What a script needs to open each entry point. A Python loader finds that itself."""
        return {}

    def remedy(self) -> str:
        """What to do if the runtime does not start."""
        return ""

    def boot(self, settings: Settings) -> None:
        self.server()

    def start(self, settings: Settings) -> str:
        try:
            reply, _ = self.server().request("start", settings=self.server_settings(settings))
        except RemoteError as error:
            raise UnavailableError(
                f"The runtime does not start. {error}\n{self.remedy()}"
            ) from error
        return str(reply.get("adapter", ""))

    def open(self, folder: Path, settings: Settings) -> RemoteSession:
        told = self.server_settings(settings)
        return self.session_class(folder, self.server, told, self.entries(folder))


def python_server(title: str, python: str | Path, env: Mapping[str, str], loader: Loader) -> Server:
    """Launches `python -m loaders` in that Python, which need not have jaxcross."""
    command = [python, "-sBm", "loaders", loader.__name__.rpartition(".")[2]]
    return Server(title, command, {**env, **NO_TELEMETRY}, cwd=Path(loaders.__file__).parents[1])
