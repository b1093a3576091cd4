"""A runtime's aarch64 build: under qemu, or in the worker on an Arm machine."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxcross.converters import loaders
from jaxcross.converters.backends import NO_TELEMETRY, Backend
from jaxcross.converters.loaders.session import FileSession, Loader, Settings
from jaxcross.converters.runtimes.hosts import emulator
from jaxcross.converters.runtimes.hosts.device import OnDevice
from jaxcross.converters.runtimes.hosts.host import Host
from jaxcross.converters.runtimes.hosts.wheels import Wheels, has_wheels
from jaxcross.converters.runtimes.hosts.worker import InWorker
from jaxcross.converters.runtimes.remote.server import Server


def is_native() -> bool:
    """Whether this machine is an Arm one."""
    return platform.machine() in ("aarch64", "arm64")


def on_arm64(loader: Loader, runtime: Backend, cpu: str) -> Host:
    """Returns this machine's own CPU if that is an Arm one, and otherwise the emulated `cpu`."""
    return OnOwnArmCpu(loader) if is_native() else UnderQemu(loader, runtime, cpu)


@dataclass(frozen=True)
class OnOwnArmCpu(InWorker):
    """Runs the loader in the worker of an Arm machine, so that the cell can be timed."""

    def open(self, folder: Path, settings: Settings) -> FileSession:
        session = super().open(folder, settings)
        session.note = "Ran on this machine's own Arm CPU. The option cpu is only for emulation."
        return session


@dataclass(frozen=True)
class UnderQemu(OnDevice[Server]):
    """Runs an aarch64 Python on the core that qemu knows as `name`."""

    def launch(self) -> Server:
        qemu, python = emulator.qemu(self.name), emulator.python()
        env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "LD_", "QEMU_"))}
        env |= NO_TELEMETRY | {
            "PYTHONHOME": str(python.parents[1]),
            "PYTHONPYCACHEPREFIX": str(emulator.folder() / "bytecode"),
            "OPENBLAS_CORETYPE": "ARMV8",  # NumPy's library would guess from this machine's files.
        }
        command = [qemu, "-L", str(emulator.root(self.name)), "-cpu", self.name, str(python)]
        return Server(
            f"{self.runtime.distribution} under qemu",
            [*command, "-sm", "loaders.device", self.loader_name],
            env,
            cwd=Path(loaders.__file__).parents[1],
        )

    def provide(self, server: Server, wheels: Wheels, description: dict[str, Any]) -> str:
        return str(wheels.installed())

    def remedy(self) -> str:
        return f"Take qemu 8.2 or later. To install again, delete {emulator.folder()}."

    def missing(self) -> str | None:
        return emulator.missing(self.name)

    def announcement(self) -> str | None:
        if has_wheels(self.runtime, "aarch64") and emulator.is_installed(self.name):
            return None
        return (
            f"Installing an aarch64 Python, {self.runtime.distribution} and, if need be, qemu into "
            f"{emulator.folder().parent} (up to 1 GB, once)."
        )
