"""A JavaScript runtime in a headless Chromium."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from jaxcross.converters.loaders.session import Facts, FileSession, Settings
from jaxcross.converters.runtimes import litert_files, onnx_files, tfjs_files
from jaxcross.converters.runtimes.hosts.host import ScriptLoader
from jaxcross.converters.runtimes.hosts.remote import RemoteHost
from jaxcross.converters.runtimes.remote.npm import program_version
from jaxcross.converters.runtimes.remote.server import Server
from jaxcross.converters.runtimes.web import servers


class _WebLibrary(NamedTuple):
    """A JavaScript runtime. `npm_name` is its main package, and `npm_prefix` starts them all."""

    npm_name: str
    npm_prefix: str
    entries: Callable[[Path], dict[str, Any]]
    imported_scripts: tuple[str, ...] = ()


_LIBRARIES = {
    "tfjs": _WebLibrary(
        "@tensorflow/tfjs-core", "@tensorflow/", tfjs_files.script_entries, ("graph_models.js",)
    ),
    "onnx": _WebLibrary("onnxruntime-web", "onnxruntime-", onnx_files.script_entries),
    "litert": _WebLibrary("@litertjs/core", "@litertjs/", litert_files.script_entries),
}


@dataclass(frozen=True)
class InBrowser(RemoteHost):
    """Runs the script `library` of `runtimes/web/` on a `backend`: wasm, webgl or webgpu."""

    library: str
    backend: str
    takes_threads = False

    def server(self) -> Server:
        return servers.browser()

    def server_settings(self, settings: Settings) -> dict[str, Any]:
        told = {"library": self.library, "backend": self.backend, "float16": settings.float16}
        return told | {"verbose": self._on_gpu}  # The log tells which ops fell back.

    def entries(self, folder: Path) -> dict[str, Any]:
        return _LIBRARIES[self.library].entries(folder)

    def for_package(self, folder: Path, settings: Settings) -> ScriptLoader:
        library, packages = _LIBRARIES[self.library], servers.BROWSER_PACKAGES
        return ScriptLoader(
            self.library,
            self.backend,
            scripts=(f"{self.library}.js", *library.imported_scripts, "wire.js", "hosting.js"),
            dependencies={
                n: x for n, x in packages.pins.items() if n.startswith(library.npm_prefix)
            },
            packages=packages,
            entries=self.entries(folder),
            in_browser=True,
            float16=settings.float16,
        )

    def facts(self, session: FileSession | None) -> Facts:
        return replace(super().facts(session), gpu=self._on_gpu)

    def remedy(self) -> str:
        return (
            f"Install a recent Chromium (apt install chromium), or set {servers.CHROMIUM_VARIABLE} "
            "to one. With no GPU, it needs the SwiftShader that comes with it."
        )

    def missing(self) -> str | None:
        reasons = servers.no_chromium(), servers.BROWSER_PACKAGES.missing()
        return "\n".join(filter(None, reasons)) or None

    def versions(self) -> dict[str, str]:
        name = _LIBRARIES[self.library].npm_name
        found = re.search(r"\d+(\.\d+)+", program_version(servers.chromium() or "") or "")
        library = {name: servers.BROWSER_PACKAGES.pins[name]}
        return library | ({"chromium": found[0]} if found else {})

    def announcement(self) -> str | None:
        return servers.BROWSER_PACKAGES.announcement()

    @property
    def _on_gpu(self) -> bool:
        return self.backend != "wasm"
