"""A JavaScript runtime in a headless Chromium."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from jaxcross.converters.loaders.session import Facts, FileSession, Settings
from jaxcross.converters.runtimes import litert_files, onnx_files, tfjs_files
from jaxcross.converters.runtimes.hosts.host import ScriptLoader
from jaxcross.converters.runtimes.hosts.remote import RemoteHost
from jaxcross.converters.runtimes.remote.npm import NpmPackages, program_version
from jaxcross.converters.runtimes.remote.server import Server
from jaxcross.converters.runtimes.web import servers


class _WebLibrary(NamedTuple):
    """A JavaScript runtime.

    Attributes:
        npm_names: The packages that every back end needs, with the main one first.
        module: What a back end imports, with `{}` for its name.
        assets: The files of node_modules that each back end fetches in Chromium.
    """

    npm_names: tuple[str, ...]
    module: str
    assets: Mapping[str, tuple[str, ...]]
    entries: Callable[[Path], dict[str, Any]]
    imported_scripts: tuple[str, ...] = ()


_ORT_BUILD = "onnxruntime-web/dist/ort-wasm-simd-threaded"
_LITERT_BUILD = "@litertjs/core/wasm/litert_wasm"
_LIBRARIES = {
    "tfjs": _WebLibrary(
        ("@tensorflow/tfjs-core", "@tensorflow/tfjs-converter"),
        "@tensorflow/tfjs-backend-{}",
        {"wasm": ("@tensorflow/tfjs-backend-wasm/dist/tfjs-backend-wasm-simd.wasm",)},
        tfjs_files.script_entries,
        ("graph_models.js",),
    ),
    "onnx": _WebLibrary(
        ("onnxruntime-web",),
        "onnxruntime-web/{}",
        {"wasm": (f"{_ORT_BUILD}.wasm",), "webgpu": (f"{_ORT_BUILD}.asyncify.wasm",)},
        onnx_files.script_entries,
    ),
    "litert": _WebLibrary(
        ("@litertjs/core", "@litertjs/wasm-utils"),
        "@litertjs/core",
        {
            "wasm": (f"{_LITERT_BUILD}_internal.js", f"{_LITERT_BUILD}_internal.wasm"),
            "webgpu": (f"{_LITERT_BUILD}_jspi_internal.js", f"{_LITERT_BUILD}_jspi_internal.wasm"),
        },
        litert_files.script_entries,
    ),
}


def script_loader(name: str, backend: str, packages: NpmPackages, folder: Path) -> ScriptLoader:
    """What an npm package needs to open an artifact with one library's back end."""
    library = _LIBRARIES[name]
    module = library.module.format(backend)
    return ScriptLoader(
        name,
        backend,
        module,
        library.assets.get(backend, ()),
        scripts=(f"{name}.js", *library.imported_scripts, "download.js", "wire.js", "hosting.js"),
        dependencies={n: x for n, x in packages.pins.items() if n in (*library.npm_names, module)},
        packages=packages,
        entries=library.entries(folder),
    )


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
        library = _LIBRARIES[self.library]
        told["module"] = library.module.format(self.backend)
        told["assets"] = library.assets.get(self.backend, ())
        return told | {"verbose": self._on_gpu}  # The log tells which ops fell back.

    def entries(self, folder: Path) -> dict[str, Any]:
        return _LIBRARIES[self.library].entries(folder)

    def for_package(self, folder: Path, settings: Settings) -> ScriptLoader:
        loader = script_loader(self.library, self.backend, servers.BROWSER_PACKAGES, folder)
        return replace(loader, in_browser=True, float16=settings.float16)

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
        name = _LIBRARIES[self.library].npm_names[0]
        found = re.search(r"\d+(\.\d+)+", program_version(servers.chromium() or "") or "")
        library = {name: servers.BROWSER_PACKAGES.pins[name]}
        return library | ({"chromium": found[0]} if found else {})

    def announcement(self) -> str | None:
        return servers.BROWSER_PACKAGES.announcement()

    @property
    def _on_gpu(self) -> bool:
        return self.backend != "wasm"
