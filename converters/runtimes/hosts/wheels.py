"""A runtime's wheels for another machine's Python, unpacked into the cache folder."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

from jaxcross.converters.backends import Backend, UnavailableError
from jaxcross.converters.cache_folder import default_cache_dir, install_once
from jaxcross.converters.runtimes.hosts.environment import missing_wheel, run_uv

_FOLDER = "wheels"
_GLIBCS = (17, 28, *range(31, 41))  # The minor releases for which uv has a platform.


@dataclass(frozen=True)
class PythonPlatform:
    """What decides which wheels a Python takes.

    Attributes:
        system: `glibc` or `macOS`, where there are wheels.
        release: The version of that system.
    """

    python: str
    machine: str
    system: str
    release: str

    def __str__(self) -> str:
        return f"Python {self.python} on {self.machine} with {self.system} {self.release}".strip()

    @property
    def triple(self) -> str | None:
        """The platform's name in uv, if the runtimes have wheels for any like it."""
        machine = {"arm64": "aarch64"}.get(self.machine, self.machine)
        if machine not in ("aarch64", "x86_64") or self.system not in ("glibc", "macOS"):
            return None
        if self.system == "macOS":
            return f"{machine}-apple-darwin"
        minor = int(self.release.split(".")[1])
        return f"{machine}-manylinux_2_{max((n for n in _GLIBCS if n <= minor), default=17)}"


@dataclass(frozen=True)
class Wheels:
    """The release of a runtime that is installed here, or the last before it that has a wheel."""

    runtime: Backend
    platform: PythonPlatform

    @property
    def folder(self) -> Path:
        """The folder to put on `sys.path`, which appears only once the install is complete."""
        parts = self.runtime.distribution, self.runtime.version(), *vars(self.platform).values()
        return default_cache_dir() / _FOLDER / "-".join(map(str, parts)).replace("/", "-")

    def installed(self) -> Path:
        """Installs the wheels unless they are there, and returns their folder."""
        return install_once(self.folder, self.runtime.distribution, self._install)

    def _install(self, folder: Path) -> None:
        name, platform = self.runtime.distribution, self.platform
        no_wheel = UnavailableError(f"{name} has no wheel for {platform}. Build it there.")
        if not platform.triple:
            raise no_wheel
        done = run_uv(
            *("pip", "install", "--python", sys.executable, "--only-binary", ":all:"),
            *("--python-version", platform.python, "--python-platform", platform.triple),
            *("--target", folder, f"{name}<={self.runtime.version()}"),
            env={"MACOSX_DEPLOYMENT_TARGET": platform.release},
        )
        if missing_wheel(done, f"{name} for {platform}"):
            raise no_wheel


def has_wheels(runtime: Backend, machine: str) -> bool:
    """Whether the runtime has been installed for some Python on that kind of machine."""
    pattern = f"{_FOLDER}/{runtime.distribution}-{runtime.version()}-*-{machine}-*/numpy"
    return any(default_cache_dir().glob(pattern))
