"""What passes between the main process and a worker."""

from __future__ import annotations

import functools
import inspect
import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A task is any picklable callable. Its result must unpickle without JAX or NumPy.
Task: TypeAlias = Callable[[], T]


def task(function: Callable[P, T]) -> Callable[P, Task[T]]:
    """Decorates a module's function, so that calling it returns a task for a worker to run.

    Tasks of one function with equal arguments are equal, so they can serve as warm-ups.
    """

    @functools.wraps(function)
    def defer(*arguments: P.args, **keywords: P.kwargs) -> Task[T]:
        return _Deferred(defer, arguments, tuple(keywords.items()))

    return defer


@dataclass(frozen=True)
class _Deferred:
    """A call that has yet to be made. Pickle finds `decorated` by its name."""

    decorated: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]

    def __call__(self) -> Any:
        return inspect.unwrap(self.decorated)(*self.arguments, **dict(self.keywords))


@dataclass(frozen=True)
class Stage:
    """A task says what it is doing, so that a crash or a hang can be placed.

    Attributes:
        limit: If set, the seconds that the task has from now on.
    """

    doing: str
    limit: float | None = None


class RestartLimit:
    """A task has made progress, and its time limit counts from now."""


@dataclass(frozen=True)
class News:
    """A sentence from a long task, which the main process shows to the user."""

    text: str


@dataclass(frozen=True)
class Provisional:
    """A running task's result so far. If the task then fails, its `Failure` carries the value."""

    value: Any


@dataclass(frozen=True)
class Question:
    """A running task has the main process run `task`, and waits for a `Done` or a `Raised`."""

    task: Task[Any]


@dataclass(frozen=True)
class Done(Generic[T]):
    """The task returned."""

    value: T


@dataclass(frozen=True)
class _Unfinished:
    """What the failures of a task share.

    Attributes:
        provisional: The last value that the task sent with `child.provisional`, if any.
    """

    provisional: Any = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Raised(_Unfinished):
    """The task raised an exception.

    Attributes:
        wrong_use: Whether it was the user's doing, so that the whole run ends with the message.
    """

    message: str
    traceback: str
    wrong_use: bool = False


@dataclass(frozen=True)
class _Lost(_Unfinished):
    """What the failures that end a worker share.

    Attributes:
        summary: The cause, and what the task was doing.
        log_tail: The worker's last lines of output, with its stack if it printed one.
    """

    summary: str
    log_tail: str = ""

    @property
    def message(self) -> str:
        """The summary and the end of the log."""
        return f"{self.summary} Its log ends:\n{self.log_tail}" if self.log_tail else self.summary


@dataclass(frozen=True)
class Died(_Lost):
    """The worker died, or was killed for its memory.

    Attributes:
        exit_code: The process's, which is negative for a signal. None if it is not known.
    """

    exit_code: int | None = None

    @property
    def of_bad_memory(self) -> bool:
        """Whether the worker ended with a signal that a corrupted heap gives."""
        return self.exit_code in (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS)


@dataclass(frozen=True)
class TimedOut(_Lost):
    """The worker was killed at the time limit."""


@dataclass(frozen=True)
class NotStarted(_Unfinished):
    """One of the job's warm-ups failed, so its task never ran."""

    warmup: Task[None]
    cause: Raised | Died | TimedOut

    @property
    def message(self) -> str:
        """Why the warm-up failed."""
        return self.cause.message


Failure: TypeAlias = Raised | Died | TimedOut | NotStarted
Outcome: TypeAlias = Done[T] | Failure
