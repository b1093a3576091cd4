"""Jobs, and the order in which workers take them."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from jaxcross.harness.workers.protocol import Outcome, Task

T = TypeVar("T")
Rank: TypeAlias = tuple[float, ...]

SHARED_LANE = ""
URGENT = (-math.inf,)  # The rank of a job that is worth starting a worker for at once.


@dataclass(frozen=True)
class Job(Generic[T]):
    """A task, and how to run it.

    Attributes:
        log: Receives all that the task prints.
        limit: Seconds, until the task sets another with a `Stage`.
        warmups: Hashable tasks that a worker runs once, before the first job that names them,
            and outside its time limit. One that has failed is not tried again.
        lane: Jobs in different lanes never share a process.
        group: A worker stays with a group while it has jobs, since they share loaded data.
        rank: Lower ranks go first.
        reset: Marks a job that may corrupt its worker's memory. If one dies of bad memory after
            another has run there, this undoes its work, and it runs once more in a new worker.
        needs: About how many bytes it may add to its worker.
        then: Called in the main process with the outcome. `scheduling.outcome_of` sets it.
    """

    task: Task[T]
    log: Path
    limit: float
    warmups: tuple[Task[None], ...] = ()
    lane: str = SHARED_LANE
    group: str = ""
    rank: Rank = ()
    reset: Callable[[], None] | None = None
    needs: int = 0
    then: Callable[[Outcome[T]], None] = lambda outcome: None


class JobQueue:
    """The jobs that wait for a worker."""

    def __init__(self) -> None:
        self._lanes: dict[str, dict[str, list[tuple[Rank, int, Job[Any]]]]] = {}
        self._arrivals = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def put(self, job: Job[Any]) -> None:
        """Adds a job."""
        heap = self._lanes.setdefault(job.lane, {}).setdefault(job.group, [])
        heapq.heappush(heap, (job.rank, next(self._arrivals), job))

    def lanes(self) -> list[str]:
        """The lanes to take from, the one with the first job first. If that is urgent, it alone."""
        firsts = sorted(min(heap[0] for heap in lane.values()) for lane in self._lanes.values())
        return [job.lane for *_, job in (firsts[:1] if firsts[0][0] == URGENT else firsts)]

    def take(self, lane: str, own_group: str | None, claimed: Collection[str]) -> Job[Any]:
        """The next job of a worker's own group, or else of a group that no worker has `claimed`.

        When every group is claimed, the worker helps with another's.
        """
        groups = self._lanes[lane]
        if own_group is not None and own_group in groups:
            group = own_group
        else:
            group = min(groups, key=lambda name: (name in claimed, groups[name][0]))
        job = heapq.heappop(groups[group])[-1]
        if not groups[group]:
            del groups[group]
        if not groups:
            del self._lanes[lane]
        return job
