"""A warm process that runs models, and answers over two pipes."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxcross.converters.base import Arrays
from jaxcross.converters.loaders import wire

_CAUSE = re.compile(r"(?!WARNING).*(error|check failed)", re.IGNORECASE)


class RemoteError(RuntimeError):
    """A runtime in another process raised an error, or that process died."""


class Server:
    """A child process, which ends when it is stopped or when its parent ends.

    The command gets the descriptors of the pipes as two more arguments. The standard streams will
    not do: runtimes print to them, and Node then makes them non-blocking. `standard_streams` is
    for a command that only passes messages on, such as ssh.
    """

    def __init__(
        self,
        title: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        standard_streams: bool = False,
    ) -> None:
        self._title = title
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed in `stop`)
        (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
        self._requests, self._replies = os.fdopen(to_it, "wb"), os.fdopen(from_it, "rb")
        pipes = () if standard_streams else (its_input, its_output)
        try:
            self.process = subprocess.Popen(
                [*command, *map(str, pipes)],
                stdin=its_input if standard_streams else subprocess.DEVNULL,
                stdout=its_output if standard_streams else self._log,
                stderr=self._log,
                pass_fds=pipes,
                env=env,
                cwd=cwd,
            )
        finally:
            os.close(its_input)
            os.close(its_output)

    @property
    def alive(self) -> bool:
        """Whether the process can take a request."""
        return self.process.poll() is None

    def request(
        self, command: str, tensors: Sequence[Any] = (), **fields: Any
    ) -> tuple[dict[str, Any], Arrays]:
        """Sends a command and returns the reply with its tensors. `log` has what was printed."""
        try:
            wire.send(self._requests, {"command": command, **fields}, tensors)
            reply, outputs = wire.receive(self._replies)
        except (EOFError, BrokenPipeError):
            raise self._ended() from None
        except BaseException:  # Half a message is in the pipe.
            self.stop()
            raise
        reply["log"] = [*reply.get("log", ()), *self._printed()]
        # Dawn only prints that a shader does not compile, and the result is then zeros.
        if invalid := [line for line in reply["log"] if "] Validation error: " in line]:
            reply.setdefault("error", "The GPU refused a shader. " + invalid[0].partition("] ")[2])
        if "error" in reply:
            if reply.get("fatal"):
                self.stop()
            error = RemoteError(reply["error"])
            error.add_note("\n".join(reply["log"][-50:]))
            raise error
        return reply, outputs

    def stop(self) -> None:
        """Ends the process, with those that it started."""
        import psutil

        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.process.pid).children(True) if self.alive else ():
                with contextlib.suppress(psutil.Error):
                    child.kill()
        self.process.kill()
        self.process.wait()
        for stream in (self._requests, self._replies, self._log):
            with contextlib.suppress(BrokenPipeError):
                stream.close()

    def _printed(self) -> list[str]:
        self._log.seek(0)
        text = self._log.read().decode(errors="replace")
        self._log.truncate(0)
        return text.splitlines()

    def _ended(self) -> RemoteError:
        """The error for a process that has ended by itself."""
        code, lines = self.process.wait(), self._printed()
        self.stop()
        how = f"by signal {-code}" if code < 0 else f"with exit code {code}"
        causes = [line.strip() for line in lines if _CAUSE.match(line)]
        return RemoteError(" ".join([f"{self._title} ended {how}.", *causes[-1:]]))


_warm: dict[Hashable, Server] = {}


def warm(key: Hashable, start: Callable[[], Server]) -> Server:
    """The server that is kept under that key, started anew if the last one has died."""
    if key in _warm and not _warm[key].alive:
        _warm.pop(key).stop()
    if key not in _warm:
        _warm[key] = start()
    return _warm[key]


@atexit.register
def stop_all() -> None:
    """Ends this process's servers."""
    while _warm:
        _warm.popitem()[1].stop()
