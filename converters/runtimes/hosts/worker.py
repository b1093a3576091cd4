"""A loader in the worker's own process."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from jaxcross.converters.loaders.session import FileSession, Loader, Settings
from jaxcross.converters.runtimes.hosts.host import Host, PythonLoader


@dataclass(frozen=True)
class InWorker(Host):
    """Runs the release of the runtime that is installed beside jaxcross."""

    loader: Loader

    def open(self, folder: Path, settings: Settings) -> FileSession:
        return self.loader.load(folder, settings)

    def for_package(self, folder: Path, settings: Settings) -> PythonLoader:
        return PythonLoader(self.loader, settings)
