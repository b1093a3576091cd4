"""Finding or installing qemu and an aarch64 Python, with micromamba or apt, and without root."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.cache_folder import default_cache_dir, install_once

# Each core's part number, by which the runtimes choose kernels that are tuned for it.
CORES = {"cortex-a53": 0xD03, "cortex-a76": 0xD0B, "neoverse-v1": 0xD40}
_PROGRAMS = ("qemu-aarch64", "qemu-aarch64-static", "qemu-execve-aarch64")
_REMEDY = "Put micromamba on the PATH, which installs all of it. Or use an Arm machine, with host=."


@dataclass(frozen=True)
class _Part:
    """Something to install, as conda-forge's packages or as Debian's."""

    name: str
    title: str
    for_arm: bool
    conda: Sequence[str]
    debian: Sequence[str]

    @property
    def folder(self) -> Path:
        return folder() / self.name

    def installed(self) -> Path:
        return install_once(self.folder, self.title, self._install)

    def _install(self, prefix: Path) -> None:
        failures = []
        for tool, install in (("micromamba", _with_micromamba), ("apt-get", _with_apt)):
            if shutil.which(tool):
                shutil.rmtree(prefix, ignore_errors=True)
                try:
                    return install(self, prefix)
                except subprocess.CalledProcessError as error:
                    said = " ".join((error.stderr or error.stdout).split())[-300:]
                    failures.append(f"{tool} could not install {self.title}: {said}")
        raise UnavailableError("\n".join([*failures, _REMEDY]))


_QEMU = _Part("qemu", "qemu", False, ["qemu-execve-aarch64>=9"], ["qemu-user-static"])
_PYTHON = _Part(
    "python",
    "an aarch64 Python",
    True,
    ["python=3.11", "libstdcxx", "sysroot_linux-aarch64=2.34"],
    ["python3-minimal", "libpython3-stdlib", "libstdc++6"],
)


def folder() -> Path:
    """The folder that holds all that is installed here."""
    return default_cache_dir() / "arm64"


def is_installed(cpu: str) -> bool:
    """Whether `qemu` and `python` have nothing left to install."""
    return _PYTHON.folder.is_dir() and bool(_QEMU.folder.is_dir() or _find_qemu(cpu))


def missing(cpu: str) -> str | None:
    """Why the core cannot be emulated here, with the remedy."""
    if sys.platform != "linux":
        return "qemu emulates an Arm program only on Linux. Use an Arm machine, with host=."
    if shutil.which("micromamba") or shutil.which("apt-get") or is_installed(cpu):
        return None
    return f"Emulation needs qemu and an aarch64 Python, from micromamba or apt. {_REMEDY}"


def qemu(cpu: str) -> str:
    """A qemu that knows the core: one on the PATH, or else one that is installed on first use."""
    if not _find_qemu(cpu):
        _QEMU.installed()
    if found := _find_qemu(cpu):
        return found
    raise UnavailableError(
        f"The qemu in {_QEMU.folder} does not know the {cpu}. Put qemu-aarch64 8.2 or later on "
        "the PATH. Or put micromamba there, and delete that folder."
    )


def python() -> Path:
    """The aarch64 Python's program. The first call installs it."""
    prefix = _PYTHON.installed()
    return prefix / ("bin/python3" if (prefix / "conda-meta").is_dir() else "usr/bin/python3")


def root(cpu: str) -> Path:
    """The folder that the emulated program sees as `/`: its C library, and its core's name.

    An old qemu would show it this machine's /proc/cpuinfo, on which LiteRT crashes.
    """
    prefix = _PYTHON.installed()
    system = next(prefix.glob("aarch64-*/sysroot"), prefix)

    def make(new: Path) -> None:
        for name in ("lib", "lib64", "usr"):
            where = name if (system / name).exists() else f"usr/{name}"
            (new / name).symlink_to(Path("../..", system.relative_to(folder()), where))
        (new / "proc").mkdir()
        core = f"CPU implementer: 0x41\nCPU architecture: 8\nCPU part: {CORES[cpu]:#x}\n"
        cores = (f"processor: {number}\n{core}\n" for number in range(os.cpu_count() or 1))
        (new / "proc/cpuinfo").write_text("".join(cores))

    return install_once(folder() / "roots" / cpu, f"The root of the {cpu}", make)


def _find_qemu(cpu: str) -> str | None:
    own = os.pathsep.join(str(_QEMU.folder / name) for name in ("bin", "usr/bin"))
    programs = (shutil.which(name, path=path) for path in (None, own) for name in _PROGRAMS)
    return next((each for each in programs if each and cpu in _cores_of(each)), None)


@functools.cache
def _cores_of(program: str) -> list[str]:
    done = subprocess.run([program, "-cpu", "help"], capture_output=True, text=True)
    return done.stdout.split()


def _with_micromamba(part: _Part, prefix: Path) -> None:
    channel = "--override-channels", "--channel", "conda-forge"
    platform = ("--platform", "linux-aarch64") if part.for_arm else ()
    _run("micromamba", "create", "--yes", "--prefix", prefix, *channel, *platform, *part.conda)


def _with_apt(part: _Part, prefix: Path) -> None:
    """Downloads from the system's sources with a state of its own, and only unpacks."""
    with tempfile.TemporaryDirectory() as name:
        state = Path(name)
        for needed in ("lists/partial", "archives/partial"):
            (state / needed).mkdir(parents=True)
        (state / "status").touch()
        # The system's hooks, and its own lists of packages, are left alone.
        (state / "conf").write_text("#clear APT::Update;\n#clear APT::Architectures;\n")
        settings = [f"Dir::State={state}", f"Dir::State::status={state}/status"]
        settings += [f"Dir::Cache={state}", "Acquire::Languages=none"]
        settings += ["APT::Architecture=arm64", "APT::Architectures=arm64"] if part.for_arm else []
        apt = ["apt-get", "-c", f"{state}/conf", *(f"-o{each}" for each in settings)]
        subprocess.run([*apt, "update"], capture_output=True)  # Some sources may lack arm64.
        _run(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *part.debian)
        for package in state.glob("archives/*.deb"):
            _run("dpkg-deb", "--extract", package, prefix)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
