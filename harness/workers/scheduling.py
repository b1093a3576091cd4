"""Runs coroutines on a pool, so that work of several steps reads as one function.

    async def check_row(row):
        traced = await outcome_of(Job(deferred.trace(row), log, limit))
        await together(check_cell(row, column) for column in columns)

    run(pool, together(map(check_row, rows)))

All coroutines run in the calling thread, one at a time, between the pool's polls. This is not
asyncio, whose loop cannot start inside another, such as a notebook's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Generator, Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeAlias, TypeVar

from jaxcross.harness.workers.pool import Pool
from jaxcross.harness.workers.protocol import Done, Outcome
from jaxcross.harness.workers.queue import Job

T = TypeVar("T")
Work: TypeAlias = Coroutine[Any, Any, None]


def run(pool: Pool, work: Work, until: Callable[[], bool] = lambda: False) -> None:
    """Runs a coroutine to its end, or abandons it once `until()` holds."""
    _advance(pool, work, lambda _: None, None)
    pool.run(until)


async def outcome_of(job: Job[T]) -> Outcome[T]:
    """Has a worker run a job, and waits for it."""
    return await _Wait[Outcome[T]](lambda pool, resume: pool.submit(replace(job, then=resume)))


async def together(works: Iterable[Work]) -> None:
    """Starts coroutines in order, and waits until all have ended."""

    def start(pool: Pool, resume: Callable[[None], None]) -> None:
        running = 1  # Counts the loop below, so that nothing resumes before all have started.

        def end(_: None) -> None:
            nonlocal running
            running -= 1
            if not running:
                resume(None)

        for work in works:
            running += 1
            _advance(pool, work, end, None)
        end(None)

    await _Wait(start)


async def at_most(count: int, works: Iterable[Work]) -> None:
    """Like `together`, but with no more than `count` coroutines under way at a time."""
    waiting = iter(works)

    async def take_turns() -> None:
        for work in waiting:
            await work

    await together(take_turns() for _ in range(count))


class Shared(Generic[T]):
    """A coroutine that runs once, for any number of others that need its result."""

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self._work = work
        self._waiting: list[Callable[[T], None]] = []
        self._result: Done[T] | None = None

    async def result(self) -> T:
        """Starts the coroutine if this is the first call, and waits for its result."""
        return self._result.value if self._result else await _Wait(self._join)

    def _join(self, pool: Pool, resume: Callable[[T], None]) -> None:
        self._waiting.append(resume)
        if len(self._waiting) == 1:
            _advance(pool, self._work, self._end, None)

    def _end(self, value: T) -> None:
        self._result = Done(value)
        for resume in self._waiting:
            resume(value)


@dataclass(frozen=True)
class _Wait(Generic[T]):
    """Suspends the coroutine that awaits it. `start` gets the pool, and the way to resume."""

    start: Callable[[Pool, Callable[[T], None]], None]

    def __await__(self) -> Generator[_Wait[T], T, T]:
        return (yield self)


def _advance(
    pool: Pool, work: Coroutine[Any, Any, T], end: Callable[[T], None], value: object
) -> None:
    """Sends a coroutine the value that it waited for, and runs it until it waits again or ends."""
    try:
        wait: _Wait[Any] = work.send(value)
    except StopIteration as stop:
        result: T = stop.value
    else:
        return wait.start(pool, functools.partial(_advance, pool, work, end))
    return end(result)  # Outside the handler, or its errors would be chained to StopIteration.
