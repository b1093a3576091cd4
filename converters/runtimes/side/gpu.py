"""LiteRT's GPU delegate, in a process that is started with the Vulkan driver that it needs."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.converters.runtimes.side.environment import guest
from jaxcross.converters.runtimes.web.servers import chromium

if TYPE_CHECKING:
    from jaxcross.converters.runtimes.remote.server import Server

_DRIVER = "vk_swiftshader_icd.json"


def swiftshader() -> Path | None:
    """The folder in which Chromium has its software driver. Debian's program is a script."""
    if not (program := chromium()):
        return None
    folders = Path(program).resolve().parent, *Path("/usr").glob("lib*/chromium*")
    return next((folder for folder in folders if (folder / _DRIVER).is_file()), None)


def server(software: bool) -> Server:
    """With the machine's own drivers, or with SwiftShader alone."""
    from jaxcross.converters.runtimes.remote.server import warm

    def start() -> Server:
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        env.pop("PYTHONSAFEPATH", None)
        if software and (folder := swiftshader()):
            paths = filter(None, (env.get("LD_LIBRARY_PATH"), str(folder)))
            env["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
            env["VK_ICD_FILENAMES"] = env["VK_DRIVER_FILES"] = str(folder / _DRIVER)
        return guest("LiteRT's process", sys.executable, env)

    return warm((__name__, software), start)


def adapter_in(log: Iterable[str]) -> str:
    """The adapter that the delegate says it has chosen."""
    text = "\n".join(log)
    name = found[1] if (found := re.search(r"Selected adapter: ([^,\n]*)", text)) else "Unnamed GPU"
    return name + (" (software)" if "adapterType=CPU" in text else "")
