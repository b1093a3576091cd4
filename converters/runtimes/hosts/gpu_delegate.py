"""LiteRT's GPU delegate, in a process that is launched with the Vulkan driver that it needs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.loaders import litert_gpu
from jaxcross.converters.loaders.session import Facts, FileSession, Settings
from jaxcross.converters.runtimes.hosts.host import PythonLoader
from jaxcross.converters.runtimes.hosts.remote import RemoteHost, python_server
from jaxcross.converters.runtimes.remote.server import RemoteError, Server, warm
from jaxcross.converters.runtimes.remote.session import RemoteSession
from jaxcross.converters.runtimes.web.servers import chromium

_DRIVER = "vk_swiftshader_icd.json"


@dataclass(frozen=True)
class OnGpuDelegate(RemoteHost):
    """Runs on a GPU if there is one, and otherwise on SwiftShader.

    Attributes:
        probe: Writes into a folder the LiteRT file of `x + x`, for four float32 values. The
            delegate chooses its adapter only once it has a model.
    """

    probe: Callable[[Path], None]
    takes_threads = False

    def server(self) -> Server:
        return _server(_find_adapter(self.probe).needs_swiftshader)

    def start(self, settings: Settings) -> str:
        adapter = _find_adapter(self.probe)
        if settings.float16 and not adapter.has_float16:
            raise UnavailableError(
                f"On {adapter.name} the delegate computes in float32 whatever it is asked. For "
                "float16, use a GPU that has it, or the column litert@webgpu."
            )
        return adapter.name

    def facts(self, session: FileSession | None) -> Facts:
        found = _find_adapter(self.probe)
        return replace(
            super().facts(session), adapter=found.name, gpu=True, emulated=found.emulated
        )

    def for_package(self, folder: Path, settings: Settings) -> PythonLoader:
        return PythonLoader(litert_gpu, settings)


@dataclass(frozen=True)
class _GpuAdapter:
    name: str
    emulated: bool
    needs_swiftshader: bool
    has_float16: bool


@functools.cache
def _find_adapter(probe: Callable[[Path], None]) -> _GpuAdapter:
    """Runs the probe with the machine's own drivers, and if that fails with SwiftShader."""
    import numpy as np

    settings = dataclasses.asdict(Settings(float16=True))
    with tempfile.TemporaryDirectory() as folder:
        probe(Path(folder))
        for software in (False, True):
            server = functools.partial(_server, software)
            with contextlib.suppress(RemoteError):
                session = RemoteSession(Path(folder), server, settings, {})
                (y,) = session([np.full(4, 1 + 2**-20, np.float32)])  # In float16 that is 1.
                name, emulated = _adapter_in(session.facts().log)
                session.close()
                return _GpuAdapter(name, emulated, software, bool(y[0] == 2))
            server().stop()
    raise UnavailableError(
        "LiteRT's GPU delegate finds no adapter. Install the GPU's Vulkan driver, or Chromium "
        "(apt install chromium), whose SwiftShader then stands in."
    )


def _server(software: bool) -> Server:
    """The warm process that has the machine's own drivers, or SwiftShader alone."""

    def launch() -> Server:
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        env.pop("PYTHONSAFEPATH", None)
        if software and (folder := _swiftshader()):
            paths = filter(None, (env.get("LD_LIBRARY_PATH"), str(folder)))
            env["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
            env["VK_ICD_FILENAMES"] = env["VK_DRIVER_FILES"] = str(folder / _DRIVER)
        return python_server("LiteRT's process", sys.executable, env, litert_gpu)

    return warm((__name__, software), launch)


def _swiftshader() -> Path | None:
    """The folder in which Chromium has its software driver. Debian's program is a script."""
    if not (program := chromium()):
        return None
    folders = Path(program).resolve().parent, *Path("/usr").glob("lib*/chromium*")
    return next((folder for folder in folders if (folder / _DRIVER).is_file()), None)


def _adapter_in(log: Iterable[str]) -> tuple[str, bool]:
    """The adapter that the delegate says it has chosen, and whether that runs on the CPU."""
    text = "\n".join(log)
    name = found[1] if (found := re.search(r"Selected adapter: ([^,\n]*)", text)) else "Unnamed GPU"
    return name, "adapterType=CPU" in text
