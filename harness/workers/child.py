"""What runs inside a worker: the tasks that it is sent, each with its output in its own log."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from jaxcross.converters.backends import UnavailableError
from jaxcross.harness.errors import UnusableModelError, UsageError
from jaxcross.harness.tracebacks import summarize
from jaxcross.harness.workers.heap import Heap
from jaxcross.harness.workers.interpreter import import_time_variables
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
)

Answer = TypeVar("Answer")

_PR_SET_PDEATHSIG = 1
_parent: Connection | None = None
_heap: Heap | None = None


def stage(doing: str, limit: float | None = None) -> None:
    """Tells the main process what the running task does now. See `Stage`."""
    if _parent is not None:
        _parent.send(Stage(doing, limit))
    if _heap is not None:
        _heap.tidy()


def restart_limit() -> None:
    """Has the running task's time limit count from now."""
    if _parent is not None:
        _parent.send(RestartLimit())


def say(text: str) -> None:
    """Has the main process show the user how a long task goes."""
    if _parent is not None:
        _parent.send(News(text))


def provisional(value: object) -> None:
    """Sends the result so far, which stands if the task then raises, crashes or times out."""
    if _parent is not None:
        _parent.send(Provisional(value))


class MainProcessError(Exception):
    """What a worker asked the main process to run raised there."""


def ask(task: Callable[[], Answer]) -> Answer:
    """Has the main process run a picklable function, and returns its result."""
    assert _parent is not None, "Only a worker can ask."
    _parent.send(Question(task))
    outcome: Done[Any] | Raised = _parent.recv()
    if isinstance(outcome, Raised):
        print(outcome.traceback)
        raise MainProcessError(outcome.message)
    answer: Answer = outcome.value
    return answer


class NeedsNewInterpreter:
    """A forked worker's reply when its task must run again, in a process that has imported nothing.

    The user's code may set a variable such as JAX_ENABLE_X64 before it imports JAX. In a forked
    worker that comes too late.
    """


def serve(descriptor: int, forked: bool = False) -> None:
    """Runs tasks until the main process closes the connection."""
    global _parent, _heap
    os.set_inheritable(descriptor, False)
    _parent = Connection(descriptor)
    die_with_parent()
    with contextlib.suppress(OSError):  # If the machine runs out of memory, a worker goes first.
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable(2, all_threads=False)
    faulthandler.register(signal.SIGUSR1, 2, all_threads=True)
    home, _heap = Path.cwd(), Heap()
    preloaded_with = import_time_variables(os.environ) if forked else None
    while True:
        try:
            task, log = _parent.recv()
        except EOFError:
            os._exit(0)
        log_to(log)
        outcome = _run(task)
        _heap.tidy()
        _flush()
        os.chdir(home)
        too_late = preloaded_with not in (None, import_time_variables(os.environ))
        _parent.send(NeedsNewInterpreter() if too_late else outcome)
        preloaded_with = None  # The first task is the one that imports the user's code.


def _run(task: Task[Any]) -> Outcome[Any]:
    try:
        return Done(task())
    except (UsageError, UnavailableError) as error:
        ends_run = isinstance(error, UsageError) and not isinstance(error, UnusableModelError)
        return Raised(str(error), traceback.format_exc(), ends_run)
    except MemoryError as error:
        traceback.print_exc()
        return Died(f"The worker ran out of memory: {summarize(error)}")
    except Exception as error:
        traceback.print_exc()
        return Raised(summarize(error), traceback.format_exc())
    except BaseException as error:  # `sys.exit`: leave at once, past any thread that would wait.
        traceback.print_exc()
        _flush()
        code = getattr(error, "code", 1) or 0
        os._exit(code if isinstance(code, int) else 1)


def log_to(path: Path) -> None:
    """Redirects the output descriptors themselves to a file, since back ends write from C++."""
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    ctypes.CDLL(None).fflush(None)


def die_with_parent() -> None:
    """Makes this process end with its parent, even if the parent is killed outright."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        return
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
