"""A small environment in the cache folder, with one release of a runtime and NumPy."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.converters.backends import NO_TELEMETRY, NoSuchReleaseError, UnavailableError
from jaxcross.converters.cache_folder import default_cache_dir, install_once

if TYPE_CHECKING:
    from jaxcross.converters.runtimes.remote.server import Server

_FOLDER = "runtimes"
_OLDEST_PYTHON = (3, 9)


@dataclass(frozen=True)
class Environment:
    """`old_numpy` is for a release that was built against NumPy 1, and does not say so."""

    distribution: str
    version: str
    old_numpy: bool

    @property
    def title(self) -> str:
        """Such as `onnxruntime 1.17.3`."""
        return f"{self.distribution} {self.version}"

    @property
    def requirements(self) -> list[str]:
        """What it holds."""
        return [f"{self.distribution}=={self.version}", "numpy<2" if self.old_numpy else "numpy"]

    @property
    def folder(self) -> Path:
        """It appears only once the install is whole."""
        return default_cache_dir() / _FOLDER / f"{self.distribution}-{self.version}"

    def announcement(self) -> str | None:
        """What `server` is about to do, if anything."""
        if self.folder.is_dir():
            return None
        return f"Installing {self.title} with uv into {self.folder} (once)."

    def server(self) -> Server:
        """This process's Python in the environment, which is made first if need be."""
        from jaxcross.converters.runtimes.remote.server import warm

        def start() -> Server:
            python = install_once(self.folder, self.title, self._install) / "bin/python"
            if not python.exists():
                raise UnavailableError(
                    f"The Python of {self.folder} is gone. Delete that folder, and run again."
                )
            env = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
            return guest(self.title, python, env)

        return warm(self.folder, start)

    def _install(self, folder: Path) -> None:
        tried = {}
        for version, python in _pythons().items():
            _uv("venv", "--clear", "--relocatable", "--python", python, folder)
            wanted = ("--only-binary", ":all:", "--compile-bytecode", *self.requirements)
            done = _uv("pip", "install", "--python", folder / "bin/python", *wanted)
            if not done.returncode:
                return
            said = tried[version] = " ".join(done.stderr.split())
            if "No solution found" not in said:
                raise UnavailableError(
                    f"uv could not install {self.title}: {said[:400]}\n"
                    "Check that it can reach its index, then run again."
                )
            if "there is no version of" in said:
                raise NoSuchReleaseError(
                    f"There is no {self.title}. "
                    f"`pip index versions {self.distribution}` lists the releases."
                )
        raise NoSuchReleaseError(
            f"{self.title} has no wheel for this machine and any Python at hand "
            f"({', '.join(tried)}). Put a Python of its time on the PATH, or take another release."
        )


def installed() -> list[Path]:
    """The environments that have been made."""
    return [
        python.parents[1] for python in sorted(default_cache_dir().glob(f"{_FOLDER}/*/bin/python"))
    ]


def guest(title: str, python: str | Path, env: Mapping[str, str]) -> Server:
    """Starts the package `guest` in that Python."""
    from jaxcross.converters.runtimes.remote.server import Server

    command = [python, "-sBm", "guest"]
    return Server(title, command, {**env, **NO_TELEMETRY}, cwd=Path(__file__).parent)


def _uv(*words: str | Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "uv", "--quiet", "--no-python-downloads", *words]
    # Away from the user's project, whose settings are for other packages.
    return subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, cwd=default_cache_dir()
    )


def _pythons() -> dict[str, str]:
    """One program for each minor version: this one, those that uv finds, and pyenv's."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    listed = json.loads(
        _uv("python", "list", "--only-installed", "--output-format=json").stdout or "[]"
    )
    found = [("{}.{}".format(*sys.version_info), sys.executable)]
    found += [(x["version"], x["path"]) for x in listed if x["implementation"] == "cpython"]
    found += [(x.parents[1].name, str(x)) for x in sorted(pyenv.glob("versions/3.*/bin/python"))]
    pythons: dict[str, str] = {}
    for version, path in found:
        major, minor = version.split(".")[:2]
        if minor.isdigit() and (int(major), int(minor)) >= _OLDEST_PYTHON:
            pythons.setdefault(f"{major}.{minor}", path)
    return pythons
