"""A loader on a device: another machine over ssh, or an emulated Arm core (see `arm64.py`)."""

from __future__ import annotations

import abc
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from jaxcross.converters.backends import Backend, UnavailableError
from jaxcross.converters.loaders.session import Facts, FileSession, Loader, Settings
from jaxcross.converters.runtimes.hosts.host import PythonLoader
from jaxcross.converters.runtimes.hosts.remote import RemoteHost
from jaxcross.converters.runtimes.hosts.wheels import PythonPlatform, Wheels
from jaxcross.converters.runtimes.remote.server import RemoteError, Server, warm
from jaxcross.converters.runtimes.remote.session import RemoteSession
from jaxcross.converters.runtimes.remote.ssh import LostConnectionError, SshServer

S = TypeVar("S", bound=Server)


class DeviceSession(RemoteSession):
    """A model that is loaded in `loaders/device.py`."""

    def cost(self) -> tuple[float, int]:
        """The seconds that loading took on the device, and the memory added there since."""
        self._request("cost")
        return self._last_reply["seconds"], self._last_reply["bytes"]

    def state_lost(self) -> RemoteError:
        return LostConnectionError("The connection to the device was lost. Run it again.")


@dataclass(frozen=True)
class _RuntimeThere:
    version: str
    platform: PythonPlatform


_found: dict[OnDevice[Any], _RuntimeThere] = {}


@dataclass(frozen=True)
class OnDevice(RemoteHost, Generic[S]):
    """Runs the runtime that the device's Python has, or else provides it with wheels.

    Attributes:
        name: The device's name in reports.
    """

    loader: Loader
    runtime: Backend
    name: str

    @abc.abstractmethod
    def launch(self) -> S:
        """Starts `loaders/device.py` on the device."""

    @abc.abstractmethod
    def provide(self, server: S, wheels: Wheels, description: dict[str, Any]) -> str:
        """Makes the wheels readable on the device, and returns their folder there."""

    def server(self) -> Server:
        try:
            return warm(self, self._with_runtime)
        except LostConnectionError:  # A failure to start would cost the whole column.
            return warm(self, self._with_runtime)

    def server_settings(self, settings: Settings) -> dict[str, Any]:
        is_other_release = _found[self].version != self.runtime.version()
        pinned = self.runtime.module if is_other_release else ""
        return super().server_settings(replace(settings, pinned_module=pinned))

    def start(self, settings: Settings) -> str:
        self.server()
        return self.name

    def open(self, folder: Path, settings: Settings) -> DeviceSession:
        self.server()
        session = DeviceSession(folder, self.server, self.server_settings(settings), {})
        found = _found[self]
        release = f"{self.runtime.distribution} {found.version}".strip()
        session.note = f"Ran on {self.name}, in {release} ({found.platform})."
        return session

    def facts(self, session: FileSession | None) -> Facts:
        facts = super().facts(session)
        return replace(facts, adapter=" on ".join(filter(None, (facts.adapter, self.name))))

    def for_package(self, folder: Path, settings: Settings) -> PythonLoader:
        return PythonLoader(self.loader, settings)

    @property
    def loader_name(self) -> str:
        """The loader's module in `loaders/`."""
        return self.loader.__name__.rpartition(".")[2]

    def _with_runtime(self) -> Server:
        server, module = self.launch(), self.runtime.module
        try:
            told, _ = server.request("describe", module=module)
            wheels = Wheels(self.runtime, PythonPlatform(**told["platform"]))
            site = "" if told["has_runtime"] else self.provide(server, wheels, told)
            version = server.request("import", module=module, site=site)[0]["version"]
        except UnavailableError:
            server.stop()
            raise
        except RemoteError as error:
            server.stop()
            raise UnavailableError(
                f"{self.runtime.distribution} does not start on {self.name}. {error}\n"
                f"{self.remedy()}"
            ) from error
        _found[self] = _RuntimeThere(version, wheels.platform)
        return server


@dataclass(frozen=True)
class OverSsh(OnDevice[SshServer]):
    """Runs on the machine that ssh knows as `name`."""

    cacheable = False

    def launch(self) -> SshServer:
        if reason := self.missing():
            raise UnavailableError(reason)
        return SshServer(self.name, self.loader_name)

    def provide(self, server: SshServer, wheels: Wheels, description: dict[str, Any]) -> str:
        there = f"{description['cache']}/{wheels.folder.name}"
        if wheels.folder.name not in description["cached"]:
            server.send(wheels.installed(), there)
        return there

    def remedy(self) -> str:
        return "Repair or remove the copy that its python3 has, or delete ~/.cache/jaxcross there."

    def missing(self) -> str | None:
        if shutil.which("ssh"):
            return None
        return "ssh is not on the PATH. Install OpenSSH's client (apt install openssh-client)."

    def announcement(self) -> str:
        return (
            f"Connecting to {self.name}. If its Python lacks {self.runtime.distribution}, that is "
            "sent to ~/.cache/jaxcross there (once)."
        )
