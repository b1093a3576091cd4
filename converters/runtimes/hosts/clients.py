"""The clients of a language model: two in side environments, and transformers.js in Node."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from jaxcross.converters.backends import NO_TELEMETRY
from jaxcross.converters.loaders.session import Settings
from jaxcross.converters.runtimes.hosts.environment import InEnvironment
from jaxcross.converters.runtimes.hosts.host import ScriptLoader
from jaxcross.converters.runtimes.hosts.remote import RemoteHost
from jaxcross.converters.runtimes.remote.clients import BundleClient, TokenClient
from jaxcross.converters.runtimes.remote.npm import NpmPackages
from jaxcross.converters.runtimes.remote.server import Server, warm
from jaxcross.converters.runtimes.web.servers import FOLDER

_PACKAGES = NpmPackages(FOLDER / "transformers", "transformers.js", "480 MB", 20)


class InGenai(InEnvironment):
    """onnxruntime-genai, in its side environment."""

    session_class = TokenClient


class InLiteRtLm(InEnvironment):
    """LiteRT-LM, in its side environment."""

    session_class = BundleClient


@dataclass(frozen=True)
class InTransformersJs(RemoteHost):
    """transformers.js in Node, on its build of ONNX Runtime for the CPU."""

    session_class = TokenClient

    def server(self) -> Server:
        script, env = FOLDER / "transformers_server.js", {**os.environ, **NO_TELEMETRY}
        return warm(script, lambda: Server("Node", ["node", script, _PACKAGES.installed()], env))

    def for_package(self, folder: Path, settings: Settings) -> ScriptLoader:
        raise ValueError("transformers.js loads the folder as it is, with no package.")

    def remedy(self) -> str:
        return (
            f"transformers.js needs Node.js {_PACKAGES.min_node} or later. To install it again, "
            f"delete {_PACKAGES.folder}."
        )

    def missing(self) -> str | None:
        return _PACKAGES.missing()

    def versions(self) -> dict[str, str]:
        return _PACKAGES.pins

    def announcement(self) -> str | None:
        return _PACKAGES.announcement()
