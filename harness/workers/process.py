"""The main process's handle on one worker."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from jaxcross.harness.tracebacks import summarize
from jaxcross.harness.workers import child, logs
from jaxcross.harness.workers.fork_server import fork_worker
from jaxcross.harness.workers.interpreter import start_interpreter
from jaxcross.harness.workers.protocol import (
    Died,
    Done,
    News,
    Outcome,
    Provisional,
    Question,
    Raised,
    RestartLimit,
    Stage,
    Task,
    TimedOut,
)

_MEMORY_POLL_SECONDS = 0.1


class Worker:
    """A process that runs one task at a time, within a time and a memory limit.

    Attributes:
        memory: The bytes that the worker and its child processes held when last measured.
    """

    def __init__(
        self, scratch: Path, env: Mapping[str, str], memory_limit: int, cores: int | None = None
    ) -> None:
        self._scratch, self._env, self._cores = scratch, env, cores
        self._memory_limit = memory_limit
        self._launch(may_fork=cores is None)  # Thread pools are sized to the cores at import.
        self.memory = self.peak_memory = 0
        self._doing, self._limit, self._since, self._polled = "", 0.0, 0.0, 0.0
        self._provisional: object = None

    def _launch(self, may_fork: bool) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="worker-", dir=self._scratch))
        self._log = self._folder / "start.log"
        self._watched: list[psutil.Process] = []
        env = {**os.environ, **self._env, "TMPDIR": str(self._folder)}
        ours, theirs = socket.socketpair()
        self.connection = Connection(ours.detach())
        with theirs:
            forked = fork_worker(theirs.fileno(), self._log, env) if may_fork else None
            self._process = forked or start_interpreter(
                child.serve, theirs.fileno(), self._log, env, self._cores
            )

    @property
    def alive(self) -> bool:
        """Whether the worker can take a task."""
        return not self.connection.closed and self._process.poll() is None

    def start(self, task: Task[Any], log: Path, limit: float) -> None:
        """Sends the worker a task, which prints to `log` and has `limit` seconds."""
        self._log, self._doing, self._limit, self._since = log, "", limit, time.monotonic()
        self._task, self._provisional = task, None
        with contextlib.suppress(OSError):  # The worker is dead, which `poll` reports.
            self.connection.send((task, log))

    def poll(self, say: Callable[[str], None]) -> Outcome[Any] | None:
        """The running task's outcome, if it has one. Enforces the limits, and serves the task."""
        outcome = self._receive(say) or self._enforce_limits()
        if outcome is None or isinstance(outcome, Done):
            return outcome
        return replace(outcome, provisional=self._provisional)

    def _receive(self, say: Callable[[str], None]) -> Outcome[Any] | None:
        """Handles the messages that are waiting, up to the task's outcome or the worker's death."""
        try:
            while self.connection.poll():
                match self.connection.recv():
                    case Question() as question:
                        self.connection.send(_answer(question))
                    case child.NeedsNewInterpreter():
                        self._start_again()
                    case News(text):
                        say(text)
                    case Provisional(value):
                        self._provisional = value
                    case Stage(doing, limit):
                        self._doing = f" while {doing}"
                        if limit is not None:
                            self._limit, self._since = limit, time.monotonic()
                    case RestartLimit():
                        self._since = time.monotonic()
                    case Done() | Raised() | Died() as outcome:
                        if isinstance(outcome, Died):
                            self.stop()
                        self._measure(at_once=True)
                        return outcome
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
            return self._death()
        return None if self._process.poll() is None else self._death()

    def _start_again(self) -> None:
        """Replaces a forked process with a new interpreter, which runs the same task."""
        log = self._log
        self.stop()
        self._launch(may_fork=False)
        self.start(self._task, log, self._limit)

    def _enforce_limits(self) -> TimedOut | Died | None:
        if time.monotonic() - self._since > self._limit:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGUSR1)  # Makes the worker print its stack.
            time.sleep(0.1)
            return TimedOut(*self._ended(f"Stopped at the time limit of {self._limit:g} s"))
        if (over := self._measure() - self._memory_limit) > 0 and over > self._mapped_inputs():
            limit = f"{self._memory_limit / 2**30:.3g} GiB"
            cause = f"Out of memory: the worker passed its --memory_limit of {limit}"
            return Died(*self._ended(f"{cause} and was killed (SIGKILL)"), -signal.SIGKILL)
        return None

    def stop(self) -> None:
        """Kills the worker and every process that it started, and removes their files."""
        if self.connection.closed:
            return
        family = [*self._family(), *self._watched]
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for process in family:  # Some may have left the process group.
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._process.wait()
        self.connection.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _family(self) -> list[psutil.Process]:
        if self._process.returncode is not None:  # Its id may be another process's by now.
            return []
        try:
            process = psutil.Process(self._process.pid)
            return [process, *process.children(recursive=True)]
        except psutil.Error:
            return []

    def _mapped_inputs(self) -> int:
        """The bytes of memory-mapped `--inputs` in the worker, which the system can reclaim."""
        with contextlib.suppress(psutil.Error, AttributeError):  # macOS does not tell.
            maps = psutil.Process(self._process.pid).memory_maps()
            return sum(m.rss - m.anonymous for m in maps if m.path.endswith(".mapped"))
        return 0

    def _measure(self, at_once: bool = False) -> int:
        if at_once or time.monotonic() - self._polled >= _MEMORY_POLL_SECONDS:
            if int(time.monotonic()) != int(self._polled):  # Finding children reads all of /proc.
                self._watched = self._family()
            self._polled, self.memory = time.monotonic(), 0
            for process in self._watched:
                with contextlib.suppress(psutil.Error):
                    self.memory += process.memory_info().rss
            self.peak_memory = max(self.peak_memory, self.memory)
        return self.memory

    def _death(self) -> Died:
        code = self._process.returncode
        if code is None:
            return Died(*self._ended("The worker closed its connection"))
        if code >= 0:
            return Died(*self._ended(f"The worker exited with code {code}"), code)
        known = -code in set(signal.Signals)
        name = signal.Signals(-code).name if known else f"signal {-code}"
        hint = "often for lack of memory" if -code == signal.SIGKILL else signal.strsignal(-code)
        return Died(*self._ended(f"The worker was killed by {name} ({hint})"), code)

    def _ended(self, cause: str) -> tuple[str, str]:
        """Stops the worker, and returns a summary of its end and the tail of its log."""
        tail = logs.tail(self._log if self._log.exists() else self._folder / "start.log")
        self.stop()
        return f"{cause}{self._doing}.", tail


def _answer(question: Question) -> Done[Any] | Raised:
    try:
        return Done(question.task())
    except Exception as error:
        return Raised(summarize(error), traceback.format_exc())
