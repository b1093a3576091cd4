"""TensorFlow.js in Node."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxcross.converters.loaders.session import Settings
from jaxcross.converters.runtimes.hosts.browser import script_loader
from jaxcross.converters.runtimes.hosts.host import ScriptLoader
from jaxcross.converters.runtimes.hosts.remote import RemoteHost
from jaxcross.converters.runtimes.remote.npm import program_version
from jaxcross.converters.runtimes.remote.server import Server
from jaxcross.converters.runtimes.remote.session import NodeSession, RemoteSession
from jaxcross.converters.runtimes.web import servers


@dataclass(frozen=True)
class InNode(RemoteHost):
    """Runs on `Settings.backend`: wasm, cpu, or auto for wasm and then cpu if wasm fails."""

    takes_threads = False

    def server(self) -> Server:
        return servers.node()

    def server_settings(self, settings: Settings) -> dict[str, Any]:
        return {"backend": "cpu" if settings.backend == "cpu" else "wasm"}

    def open(self, folder: Path, settings: Settings) -> RemoteSession:
        backend = self.server_settings(settings)["backend"]
        return NodeSession(folder, self.server, backend, may_fall_back=settings.backend == "auto")

    def for_package(self, folder: Path, settings: Settings) -> ScriptLoader:
        backend = self.server_settings(settings)["backend"]
        return script_loader("tfjs", backend, servers.NODE_PACKAGES, folder)

    def remedy(self) -> str:
        packages = servers.NODE_PACKAGES
        return (
            f"TensorFlow.js needs Node.js {packages.min_node} or later. To install its packages "
            f"again, delete {packages.folder}."
        )

    def missing(self) -> str | None:
        return servers.NODE_PACKAGES.missing()

    def versions(self) -> dict[str, str]:
        tfjs = {"@tensorflow/tfjs": servers.NODE_PACKAGES.pins["@tensorflow/tfjs-core"]}
        return tfjs | ({"node": node} if (node := program_version("node")) else {})

    def announcement(self) -> str | None:
        return servers.NODE_PACKAGES.announcement()
