"""What passes between the main process and a worker."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

# A task is any picklable callable. Its result must unpickle without JAX or NumPy.
Task: TypeAlias = Callable[[], Any]


@dataclass(frozen=True)
class Call:
    """A task that names its function, so that only the worker imports the function's module.

    Attributes:
        function: `module:function`, under `jaxcross.harness`.
    """

    function: str
    arguments: tuple[Any, ...] = ()

    def __call__(self) -> Any:
        return pkgutil.resolve_name(f"jaxcross.harness.{self.function}")(*self.arguments)


@dataclass(frozen=True)
class Stage:
    """A task says what it is doing, so that a crash or a hang can be placed.

    Attributes:
        limit: If set, the seconds that the task has from now on.
        is_news: Whether it is a sentence for the user, and no stage.
    """

    doing: str
    limit: float | None = None
    is_news: bool = False


@dataclass(frozen=True)
class Question:
    """A running task has the main process run `task`, and waits for a `Done` or a `Raised`."""

    task: Task


@dataclass(frozen=True)
class Done:
    """The task returned."""

    value: Any


@dataclass(frozen=True)
class Raised:
    """The task raised an exception.

    Attributes:
        wrong_use: Whether it was the user's doing, so that the whole run ends with the message.
    """

    message: str
    traceback: str
    wrong_use: bool = False


@dataclass(frozen=True)
class Died:
    """The worker died, or was killed for its memory. The message ends with the tail of its log."""

    message: str

    @property
    def of_bad_memory(self) -> bool:
        """Whether its signal is one that a corrupted heap gives."""
        return any(
            name in self.message.partition("\n")[0] for name in ("SIGSEGV", "SIGABRT", "SIGBUS")
        )


@dataclass(frozen=True)
class TimedOut:
    """The worker was killed at the time limit. The message shows where it stood."""

    message: str


@dataclass(frozen=True)
class NotStarted:
    """One of the job's warm-ups failed, so its task never ran."""

    warmup: Task
    cause: Raised | Died | TimedOut

    @property
    def message(self) -> str:
        """Why the warm-up failed."""
        return self.cause.message


Failure: TypeAlias = Raised | Died | TimedOut | NotStarted
Outcome: TypeAlias = Done | Failure
