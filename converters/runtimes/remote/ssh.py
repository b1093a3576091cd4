"""A server on another machine, reached with the system's `ssh` and the user's configuration."""

from __future__ import annotations

import base64
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxcross.converters import loaders
from jaxcross.converters.backends import NO_TELEMETRY, UnavailableError
from jaxcross.converters.base import Arrays
from jaxcross.converters.runtimes.remote import ssh_bootstrap
from jaxcross.converters.runtimes.remote.server import RemoteError, Server

# ssh puts both names into a ProxyCommand, which a shell reads. So they hold nothing special.
_USER, _NAME, _IPV6 = r"\w[\w.@-]*", r"\w[\w.-]*", r"[\da-f]*:[\da-f]*:[\da-f:.]*(%\w+)?"
_DESTINATION = re.compile(rf"({_USER}@)?({_NAME}|{_IPV6})", re.ASCII | re.IGNORECASE)
_OPTIONS = (
    "BatchMode=yes",  # A worker has no terminal, so a question would hang it.
    "ConnectTimeout=30",
    "ServerAliveInterval=10",
    "ControlMaster=no",  # Uses an open master, but is never one that others would lose.
)
# The only text that the other machine's shell reads. The script follows on the standard input.
_COMMAND = (
    "python3 -I -c 'import sys; "
    'sys.version_info < (3, 9) and sys.exit("Its Python is " + sys.version.split()[0]); '
    "exec(eval(sys.stdin.buffer.readline()), {})'"
)
_SSH_FAILED = 255
_CHUNK_BYTES = 2**22


class LostConnectionError(RemoteError, UnavailableError):
    """A connection ended after it had been made, which is no fault of the model's."""


def read_destination(text: str) -> str:
    """Returns `USER@MACHINE` or `MACHINE`, and raises a ValueError for any other text."""
    if not _DESTINATION.fullmatch(text):
        raise ValueError(
            "give USER@MACHINE, or the name of a Host in your ssh configuration, which is also "
            "the place for a port or a key"
        )
    return text


class SshServer(Server):
    """Runs `loaders/device.py` on another machine, and sends it each artifact that it loads.

    Raises:
        UnavailableError: The machine cannot be reached, or has no Python that will do.
    """

    def __init__(self, destination: str, loader_name: str) -> None:
        options = [word for option in _OPTIONS for word in ("-o", option)]
        command = ["ssh", "-T", *options, "--", read_destination(destination), _COMMAND]
        super().__init__(f"The runtime on {destination}", command, standard_streams=True)
        self._destination = destination
        self._artifacts: dict[int, str] = {}
        try:
            self._requests.write(ascii(_script(loader_name)).encode() + b"\n")
            self._requests.flush()
            # A login script may print first.
            greeted = any(line.endswith(ssh_bootstrap.GREETING) for line in self._replies)
        except BrokenPipeError:
            greeted = False
        if not greeted:
            raise self._not_started()

    def request(
        self, command: str, tensors: Sequence[Any] = (), **fields: Any
    ) -> tuple[dict[str, Any], Arrays]:
        if command == "load":
            self.send(Path(fields["folder"]), there := f"artifact-{fields['id']}")
            fields["folder"] = self._artifacts[fields["id"]] = there
        elif command == "dispose":
            super().request("remove", folder=self._artifacts.pop(fields["id"]))
        return super().request(command, tensors, **fields)

    def send(self, folder: Path, there: str) -> None:
        """Copies a folder to the other machine."""
        with tempfile.TemporaryFile() as file:
            with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
                for path in folder.rglob("*"):
                    archive.write(path, path.relative_to(folder))
            file.seek(0)
            while data := file.read(_CHUNK_BYTES):
                self.request("append", data=base64.b64encode(data).decode())
        self.request("unpack", folder=there)

    def _ended(self) -> RemoteError:
        if (code := self.process.wait()) != _SSH_FAILED and code >= 0:
            return super()._ended()
        return LostConnectionError(
            f"The connection to {self._destination} was lost. {self._last_words()}\n"
            "The next cell connects again. Run this one again."
        )

    def _not_started(self) -> UnavailableError:
        name = self._destination
        if self.process.wait() != _SSH_FAILED:
            return UnavailableError(
                f"{name} needs Python 3.9 or later, as python3 on the PATH that `ssh {name} "
                f"python3 --version` finds. {self._last_words()}"
            )
        return UnavailableError(
            f"ssh cannot reach {name}. {self._last_words()}\nCheck that `ssh {name}` logs in with "
            "no question: its host key must be known, and your key or agent accepted."
        )

    def _last_words(self) -> str:
        """Stops the process, and returns the end of what it printed."""
        lines = [line.strip() for line in self._printed() if line.strip()]
        self.stop()
        return " ".join(lines[-3:])


def _script(loader_name: str) -> str:
    sources = {x.name: x.read_text("utf-8") for x in Path(loaders.__file__).parent.glob("*.py")}
    bootstrap = Path(ssh_bootstrap.__file__).read_text("utf-8")
    return f"{bootstrap}\nmain({sources!r}, {loader_name!r}, {NO_TELEMETRY!r})"
