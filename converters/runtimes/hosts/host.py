"""A loader together with the process that it runs in."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from jaxcross.converters.loaders.session import Facts, FileSession, Loader, Settings
from jaxcross.converters.runtimes.remote.npm import NpmPackages


@dataclass(frozen=True)
class PythonLoader:
    """The loader that a Python package ships.

    Attributes:
        pins: Requirements that stand in place of the loader's own.
        python: The version of Python that checked those pins.
    """

    module: Loader
    settings: Settings
    pins: Sequence[str] = ()
    python: str = ""


@dataclass(frozen=True)
class ScriptLoader:
    """The loader that an npm package ships.

    Attributes:
        library: The name of the runtime's script in `runtimes/web/`.
        module: The npm module of the back end.
        assets: The files of node_modules that the back end fetches, such as its WebAssembly.
        scripts: The files of `runtimes/web/` to copy into the package.
        dependencies: The npm packages that those import, each with its version.
        packages: The locked set that the versions come from.
        entries: For each entry point, the files and names that the script's `open` takes.
    """

    library: str
    backend: str
    module: str
    assets: Sequence[str]
    scripts: Sequence[str]
    dependencies: Mapping[str, str]
    packages: NpmPackages
    entries: Mapping[str, Any]
    in_browser: bool = False
    float16: bool = False


class Host(abc.ABC):
    """Opens artifacts in one runtime: in the worker, or in another process.

    Attributes:
        takes_threads: Whether the runtime follows `Settings.threads`.
        cacheable: Whether a result can be kept. Another machine can change unseen.
    """

    takes_threads: ClassVar[bool] = True
    cacheable: ClassVar[bool] = True

    @abc.abstractmethod
    def open(self, folder: Path, settings: Settings) -> FileSession:
        """Opens an artifact, with state or without."""

    @abc.abstractmethod
    def for_package(self, folder: Path, settings: Settings) -> PythonLoader | ScriptLoader:
        """The loader with which a package opens the artifact as this host does."""

    def boot(self, settings: Settings) -> None:  # noqa: B027 (optional, so not abstract)
        """Launches the runtime's process, if it has one, and does not wait for it."""

    def start(self, settings: Settings) -> str:
        """Waits until the runtime is ready, and returns its adapter's name, if it has one.

        Raises:
            UnavailableError: The runtime does not start.
        """
        return ""

    def facts(self, session: FileSession | None) -> Facts:
        """Where a session has run. `session` is None if the artifact did not load."""
        return session.facts() if session else Facts()

    def missing(self) -> str | None:
        """Why the host cannot run here, with the remedy. Must be quick."""
        return None

    def versions(self) -> dict[str, str]:
        """The versions of what the host installs or launches, by name."""
        return {}

    def announcement(self) -> str | None:
        """What `boot` is about to download or install, to be told to the user first."""
        return None
