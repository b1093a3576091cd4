"""One cell's line to the workers, with its time budget."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from jaxcross.harness.explain import deferred
from jaxcross.harness.explain.records import Cut, Probed
from jaxcross.harness.matrix.plan import Column
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.workers.protocol import Died, Done, Outcome, Raised, Task, TimedOut
from jaxcross.harness.workers.queue import SHARED_LANE, Job
from jaxcross.harness.workers.scheduling import outcome_of
from jaxcross.reports.results import CellResult, Status
from jaxcross.reports.words import brief

T = TypeVar("T")

# A piece that hangs costs its whole limit, and a search must afford about this many of them.
_HANGS_IN_BUDGET = 12
_LEAST_HANG_SECONDS = 5.0


class OutOfTimeError(Exception):
    """The budget is spent."""


class StuckError(Exception):
    """JAX could not do its part of the search. The message says why."""


class Prober:
    """Sends a search's tasks to workers.

    Attributes:
        cell: Its `timeout` is how long a piece may take before it counts as hanging.
        count: How many programs have been tried.
    """

    def __init__(self, cell: CellSpec, column: Column, budget: float, hangs: bool) -> None:
        patience = max(budget / _HANGS_IN_BUDGET, _LEAST_HANG_SECONDS) if hangs else cell.timeout
        self.cell = replace(cell, timeout=min(cell.timeout, patience))
        self.column, self.budget, self.count = column, budget, 0
        self._deadline = 0.0
        self._answers: dict[Cut, Probed] = {}
        self._names = itertools.count()

    async def start(self) -> None:
        """Starts the clock, once the converter is ready."""
        await self._run(self.column.warmups[0], self.cell.timeout + self.budget, own_lane=True)
        self._deadline = time.monotonic() + self.budget

    def new_file(self) -> Path:
        """A name for one of the search's temporary files."""
        return self.cell.folder / f"values-{next(self._names)}.pickle"

    async def in_jax(self, task: Task[T], limit: float | None = None) -> T:
        """Calls a function where no converter has patched JAX. A `limit` is outside the budget."""
        outcome = await self._run(task, limit or self._time_left(), own_lane=False)
        if isinstance(outcome, Done):
            return outcome.value
        if isinstance(outcome, TimedOut) and limit is None:
            raise OutOfTimeError
        raise StuckError(brief(outcome.message.partition("\nRaised at")[0], 300))

    async def in_converter(self, task_for: Callable[[CellSpec], Task[Probed]]) -> Probed:
        """Calls a function that tries a program. It gets the cell, and then the arguments."""
        left = self._time_left()
        cell = replace(self.cell, timeout=min(self.cell.timeout, left))
        self.count += 1
        cell.log.unlink(missing_ok=True)
        outcome = await self._run(task_for(cell), left, True)
        match outcome:
            case Done(Probed() as probed):
                return probed
            case Died(message):
                return Probed(CellResult("", "", Status.CRASH, message))
            case TimedOut(message) if time.monotonic() < self._deadline:
                return Probed(CellResult("", "", Status.TIMEOUT, message))
            case TimedOut():
                raise OutOfTimeError
            case Raised(message):
                return Probed(CellResult("", "", Status.MODEL_ERROR, message))
        raise StuckError(f"{self.column.name} did not start again.")

    async def probe(self, cut: Cut) -> Probed:
        """Tries a piece, unless it has been tried."""
        if cut not in self._answers:
            probed = await self.in_converter(lambda cell: deferred.probe(cell, cut))
            self._answers[cut] = await self.reviewed(cut, probed)
        return self._answers[cut]

    async def reviewed(self, cut: Cut, probed: Probed) -> Probed:
        """A probe's result after the second opinion, if it needs one and JAX can give it."""
        if probed.needs_review:
            with contextlib.suppress(StuckError):
                probed = await self.in_jax(deferred.review(self.cell, cut, probed))
        return probed

    def _time_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise OutOfTimeError
        return left

    async def _run(self, task: Task[T], limit: float, own_lane: bool) -> Outcome[T]:
        warmups = self.column.warmups[: None if own_lane else 1]
        lane = self.column.lane if own_lane else SHARED_LANE
        return await outcome_of(Job(task, self.cell.log, limit, warmups, lane))
