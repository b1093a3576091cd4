"""A process that has imported JAX once, and forks workers that so start in milliseconds.

The server only imports. It starts no back end and no thread, which would not survive a fork, and
it runs none of the user's code. It lasts as long as the main process, so later runs share it.
`multiprocessing`'s own fork server does not fit: it cannot be given an environment, and its
children run the user's `__main__` again.

Each worker has a small parent of its own, which waits for it and reports its exit code.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from jaxcross.harness.workers import child, heap
from jaxcross.harness.workers.interpreter import (
    WORKER_VARIABLE,
    import_time_variables,
    start_interpreter,
)

_PRELOADED_MODULE = "jaxcross.harness.tasks.preload"
_START_SECONDS = 600.0


class ForkedProcess:
    """The main process's handle on a forked worker, with the methods of `subprocess.Popen`."""

    def __init__(self, server: _ForkServer, reports: Connection) -> None:
        self._server = server  # The worker would die with the server, so keep that alive.
        self._reports = reports
        self.returncode: int | None = None
        if not reports.poll(_START_SECONDS):
            raise TimeoutError("The fork server did not answer.")
        self.pid: int = reports.recv()

    def poll(self) -> int | None:
        """The exit code, or None while the worker runs."""
        return self.wait() if self.returncode is not None or self._reports.poll() else None

    def wait(self, timeout: float | None = None) -> int:
        """Waits for the worker to end, and returns its exit code."""
        if self.returncode is None:
            if not self._reports.poll(timeout):
                raise subprocess.TimeoutExpired("worker", timeout or 0)
            with self._reports:
                try:
                    self.returncode = int(self._reports.recv())
                except (EOFError, OSError):  # Its parent was killed, and took the worker along.
                    self.returncode = -signal.SIGKILL
        return self.returncode


def fork_worker(descriptor: int, log: Path, env: Mapping[str, str]) -> ForkedProcess | None:
    """Forks a worker that serves the socket `descriptor`.

    Returns:
        None where a new interpreter must be started instead: outside Linux, where system
        libraries do not survive a fork, and if the server has failed. A new interpreter then
        meets the same error, and reports it.
    """
    if sys.platform != "linux":
        return None
    server = _shared_server(os.getpid(), tuple(map(str, sys.path)), import_time_variables(env))
    try:
        return server.fork(descriptor, log, env)
    except (EOFError, OSError):
        return None


@functools.lru_cache(maxsize=2)
def _shared_server(*_what_imports_depend_on: object) -> _ForkServer:
    return _ForkServer()


class _ForkServer:
    """The main process's handle on a server, which starts at the first request."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests: socket.socket | None = None

    def fork(self, descriptor: int, log: Path, env: Mapping[str, str]) -> ForkedProcess:
        ours, theirs = socket.socketpair()
        reports = Connection(ours.detach())
        with self._lock, theirs:
            self._requests = self._requests or self._start(env)
            socket.send_fds(self._requests, [b"!"], [descriptor, theirs.fileno()])
        reports.send((Path.cwd(), log, dict(env)))
        return ForkedProcess(self, reports)

    def _start(self, env: Mapping[str, str]) -> socket.socket:
        ours, theirs = socket.socketpair()
        # A pool kills whatever has its mark when it closes, and the server outlives the pool.
        unmarked = {name: text for name, text in env.items() if name != WORKER_VARIABLE}
        with theirs:
            process = start_interpreter(serve, theirs.fileno(), Path(os.devnull), unmarked)
        weakref.finalize(self, _stop, process, ours, os.getpid())
        return ours


def _stop(process: subprocess.Popen[bytes], requests: socket.socket, owner: int) -> None:
    if os.getpid() == owner:  # A fork of the main process must leave the server alone.
        with requests, contextlib.suppress(OSError):
            requests.shutdown(socket.SHUT_RDWR)
        process.wait()


def serve(descriptor: int) -> None:
    """The server's life: imports, and then forks for each request until the socket is closed."""
    inherited = dict(os.environ)
    with heap.lasting():
        importlib.import_module(_PRELOADED_MODULE)
    if len(os.listdir("/proc/self/task")) > 1:  # noqa: PTH208 (only the count is wanted)
        os._exit(1)  # Another thread may hold a lock, which a fork would inherit for good.
    set_by_imports = dict(os.environ.items() - inherited.items())
    os.chdir("/")  # Holds no folder of the user's open.
    requests = socket.socket(fileno=descriptor)
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        if os.fork() == 0:
            try:
                requests.close()
                _run_worker(descriptors[0], Connection(descriptors[1]), set_by_imports)
            finally:
                os._exit(1)
        for received in descriptors:
            os.close(received)
        _reap()
    _reap()
    os._exit(0)


def _run_worker(descriptor: int, reports: Connection, more_env: Mapping[str, str]) -> NoReturn:
    """Forks the worker, and reports its process id and later its exit code."""
    child.die_with_parent()
    directory, log, env = reports.recv()
    if (pid := os.fork()) == 0:
        os.setsid()
        reports.send(os.getpid())  # From now on, killing its process group works.
        reports.close()
        child.log_to(log)
        os.chdir(directory)
        os.environ.clear()
        os.environ.update({**env, **more_env})
        tempfile.tempdir = None  # Forgets the server's TMPDIR.
        importlib.invalidate_caches()
        child.serve(descriptor, forked=True)
    os.close(descriptor)
    reports.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _reap() -> None:
    """Collects the children that have ended, which adds their CPU time to the main process's."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
