"""Runs searches side by side on the pool. Each is a coroutine that awaits one job at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Generator, Iterable
from dataclasses import dataclass
from typing import Any

from jaxcross.harness.workers.pool import Pool
from jaxcross.harness.workers.protocol import Outcome
from jaxcross.harness.workers.queue import Job


@dataclass(frozen=True)
class Request:
    """Await it to get a job's outcome. `job` makes the job from the function to call after it."""

    job: Callable[[Callable[[Outcome], None]], Job]

    def __await__(self) -> Generator[Request, Outcome, Outcome]:
        return (yield self)


def run_all(pool: Pool, searches: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Runs as many at a time as there are workers, so that none spends its budget waiting."""
    waiting = iter(searches)

    def resume(search: Coroutine[Any, Any, None] | None, outcome: Outcome | None) -> None:
        while search is not None:
            try:
                request: Request = search.send(outcome)
            except StopIteration:
                search, outcome = next(waiting, None), None
            else:
                pool.submit(request.job(functools.partial(resume, search)))
                return

    for _ in range(pool.size):
        resume(next(waiting, None), None)
    pool.run()
