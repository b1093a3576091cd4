"""Serves one loader in a Python that may not yet have its runtime, or NumPy.

Usage: python -m loaders.device LOADER IN OUT

The clients are in `runtimes/hosts/device.py` and `runtimes/remote/ssh.py`.
"""

from __future__ import annotations

import base64
import importlib.util
import os
import platform
import resource
import shutil
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

from .__main__ import Reply, SessionService, serve

_UPLOAD = Path("upload.zip")  # Over ssh, the working folder is a temporary one.


class DeviceService(SessionService):
    """Also describes its machine, receives folders, and measures what a model costs there."""

    _load_seconds = 0.0
    _bytes_before = 0

    def answer(self, request: dict[str, Any], tensors: list[Any]) -> Reply:
        command = request["command"]
        if command == "describe":
            return _describe(request["module"]), ()
        if command == "import":
            return {"version": _import(request["module"], request["site"])}, ()
        if command == "append":
            with _UPLOAD.open("ab") as file:
                file.write(base64.b64decode(request["data"]))
        elif command == "unpack":
            _unpack(Path(request["folder"]))
        elif command == "remove":
            shutil.rmtree(request["folder"])
        elif command == "cost":
            return {"seconds": self._load_seconds, "bytes": _peak_bytes() - self._bytes_before}, ()
        elif command == "load":
            self._bytes_before, started = _peak_bytes(), time.perf_counter()
            super().answer(request, tensors)
            self._load_seconds = time.perf_counter() - started
        else:
            return super().answer(request, tensors)
        return {}, ()


def _describe(module: str) -> dict[str, Any]:
    """Says which wheels this Python takes, and which copies of a runtime it already has."""
    library, release = platform.libc_ver()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxcross", "wheels")
    return {
        "platform": {
            "python": "{}.{}".format(*sys.version_info),
            "machine": platform.machine() if sys.maxsize > 2**32 else "32-bit",
            "system": "macOS" if sys.platform == "darwin" else library or sys.platform,
            "release": platform.mac_ver()[0] or release,
        },
        "has_runtime": importlib.util.find_spec(module.partition(".")[0]) is not None,
        "cache": str(cache),
        "cached": [folder.name for folder in cache.glob("*")],
    }


def _import(module: str, site: str) -> str:
    """Imports a runtime, from the folder `site` if there is one, and returns its version."""
    if site:
        sys.path.insert(0, site)
    importlib.import_module("numpy")
    importlib.import_module(module)
    return str(getattr(sys.modules[module.partition(".")[0]], "__version__", ""))


def _unpack(folder: Path) -> None:
    """Turns the upload into a folder, which appears only once it is whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".new-") as staging:
        with zipfile.ZipFile(_UPLOAD) as archive:
            _UPLOAD.unlink()
            archive.extractall(filled := Path(staging, folder.name))
        try:
            filled.rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another worker has sent the same.
                raise


def _peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


if __name__ == "__main__":
    serve(DeviceService, *sys.argv[1:])
