"""A loader in a side environment: a folder in the cache with one release of a runtime and NumPy."""

from __future__ import annotations

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxcross.converters.backends import NO_TELEMETRY, NoSuchReleaseError, UnavailableError
from jaxcross.converters.cache_folder import default_cache_dir, install_once
from jaxcross.converters.litert_versions import Release
from jaxcross.converters.loaders.session import Loader, Settings
from jaxcross.converters.runtimes.hosts.host import PythonLoader
from jaxcross.converters.runtimes.hosts.remote import RemoteHost, python_server
from jaxcross.converters.runtimes.remote.server import Server, warm

_FOLDER = "runtimes"
_OLDEST_PYTHON = (3, 9)


@dataclass(frozen=True)
class PinnedRelease:
    """A release of a runtime, and the environment that uv makes for it.

    Attributes:
        module: What the loader imports.
        old_numpy: Whether the release was built against NumPy 1, and does not say so.
        also: Further requirements, such as the runtime that a plugin is for.
        terms: What a user must be told before it is downloaded.
        only_on: The systems that it has wheels for, such as `Linux x86_64`, if they are few.
    """

    distribution: str
    version: str
    module: str
    old_numpy: bool = False
    also: tuple[str, ...] = ()
    terms: str = ""
    only_on: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """Such as `onnxruntime 1.17.3`."""
        return f"{self.distribution} {self.version}"

    @property
    def requirements(self) -> list[str]:
        """What the environment holds."""
        numpy = "numpy<2" if self.old_numpy else "numpy"
        return [f"{self.distribution}=={self.version}", *self.also, numpy]

    @property
    def folder(self) -> Path:
        """The environment's folder, which appears only once the install is complete."""
        return default_cache_dir() / _FOLDER / f"{self.distribution}-{self.version}"

    def python(self) -> Path:
        """The environment's Python. The first call installs the environment."""
        python = install_once(self.folder, self.title, self._install) / "bin/python"
        if not python.exists():
            raise UnavailableError(
                f"The Python of {self.folder} is gone. Delete that folder, and run again."
            )
        return python

    def _install(self, folder: Path) -> None:
        tried = {}
        for version, python in installed_pythons().items():
            run_uv("venv", "--clear", "--relocatable", "--python", python, folder)
            wanted = ("--only-binary", ":all:", *self.requirements)
            done = run_uv("pip", "install", "--python", folder / "bin/python", *wanted)
            if not done.returncode:
                self._compile_imports(folder)
                return
            said = tried[version] = missing_wheel(done, self.title)
            if "there is no version of" in said:
                raise NoSuchReleaseError(
                    f"There is no {self.title}. "
                    f"`pip index versions {self.distribution}` lists the releases."
                )
        raise NoSuchReleaseError(
            f"{self.title} has no wheel for this machine and any Python at hand "
            f"({', '.join(tried)}). Put a Python of its time on the PATH, or take another release."
        )

    def _compile_imports(self, folder: Path) -> None:
        """Imports the runtime once to write its bytecode, which a loader's process never does.

        Compiling every module takes ten times as long, since ONNX Runtime brings SymPy. If the
        import fails, so does the host's `start`, which reports it.
        """
        command = [str(folder / "bin/python"), "-Ic", f"import numpy, {self.module}"]
        subprocess.run(command, capture_output=True, env={**os.environ, **NO_TELEMETRY})


def onnxruntime_release(version: str) -> PinnedRelease:
    """The release of ONNX Runtime with that version."""
    return PinnedRelease("onnxruntime", version, "onnxruntime", _numbers(version) < (1, 19))


def litert_release(version: str) -> PinnedRelease:
    """The release of tflite-runtime from 2.7 to 2.14, and otherwise of ai-edge-litert."""
    if not Release.of(version).is_ai_edge:
        return PinnedRelease("tflite-runtime", version, "tflite_runtime.interpreter", True)
    old_numpy = _numbers(version) < (1, 2)
    return PinnedRelease("ai-edge-litert", version, "ai_edge_litert.interpreter", old_numpy)


@dataclass(frozen=True)
class InEnvironment(RemoteHost):
    """Runs a chosen release of the runtime, in a process of its side environment."""

    loader: Loader
    release: PinnedRelease

    def server(self) -> Server:
        def launch() -> Server:
            env = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
            return python_server(self.release.title, self.release.python(), env, self.loader)

        return warm(self.release.folder, launch)

    def server_settings(self, settings: Settings) -> dict[str, Any]:
        return super().server_settings(self._pinned(settings))

    def for_package(self, folder: Path, settings: Settings) -> PythonLoader:
        python = next(self.release.folder.glob("lib/python3*")).name.removeprefix("python")
        pins = self.release.requirements
        return PythonLoader(self.loader, self._pinned(settings), pins, python=python)

    def remedy(self) -> str:
        return f"To install it again, delete {self.release.folder}."

    def missing(self) -> str | None:
        here, systems = f"{platform.system()} {platform.machine()}", self.release.only_on
        if not systems or here in systems:
            return None
        return (
            f"{self.release.title} has no wheel for {here}. Run this column on "
            f"{' or '.join(systems)}, such as in a container."
        )

    def versions(self) -> dict[str, str]:
        return {f"{self.release.distribution}@{self.release.version}": self.release.version}

    def announcement(self) -> str | None:
        if self.release.folder.is_dir():
            return None
        doing = f"Installing {self.release.title} with uv into {self.release.folder} (once)."
        return f"{doing} {self.release.terms}".rstrip()

    def _pinned(self, settings: Settings) -> Settings:
        return replace(settings, pinned_module=self.release.module)


def installed() -> list[Path]:
    """The environments that have been made."""
    return [
        python.parents[1] for python in sorted(default_cache_dir().glob(f"{_FOLDER}/*/bin/python"))
    ]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def run_uv(
    *words: str | Path, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs uv, with these further environment variables."""
    command = [sys.executable, "-m", "uv", "--quiet", "--no-python-downloads", *words]
    # Away from the user's project, whose settings are for other packages.
    return subprocess.run(
        command,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        env={**os.environ, **(env or {})},
        cwd=default_cache_dir(),
    )


def missing_wheel(done: subprocess.CompletedProcess[str], wanted: str) -> str:
    """Returns what uv said if its install found no suitable wheel, or nothing if it succeeded.

    Raises:
        UnavailableError: The install failed for another reason.
    """
    said = " ".join(done.stderr.split()) if done.returncode else ""
    if done.returncode and "No solution found" not in said:
        raise UnavailableError(
            f"uv could not install {wanted}: {said[:400]}\n"
            "Check that it can reach its index, then run again."
        )
    return said


def installed_pythons() -> dict[str, str]:
    """A Python for each minor version, from the running one, uv and pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    listed = json.loads(
        run_uv("python", "list", "--only-installed", "--output-format=json").stdout or "[]"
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
