"""Trying pieces of one cell's program in workers, within the search's time budget."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from jaxcross.harness.explain import deferred
from jaxcross.harness.explain.records import Cut, PieceResult, Recording
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.harness.matrix.plan import PlannedColumn
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.workers.protocol import Died, Done, NotStarted, Outcome, Task, TimedOut
from jaxcross.harness.workers.queue import Job
from jaxcross.harness.workers.scheduling import outcome_of
from jaxcross.reports.results import CellResult, Culprit, Status
from jaxcross.reports.words import brief, count

T = TypeVar("T")

# A piece that hangs costs its whole limit, and a search must afford about this many of them.
_HANGS_IN_BUDGET = 12
_LEAST_HANG_SECONDS = 5.0
_REPORT_SECONDS = 5.0


class BudgetSpentError(Exception):
    """The search has used up `--explain_budget`."""


class SearchStuckError(Exception):
    """JAX could not do its part of the search. The message says why."""


@dataclass(frozen=True)
class SearchScope:
    """The operations that are being searched: a whole program, or a body in it.

    Attributes:
        around: The loops, branches and calls that the search has gone into, the outermost first.
        inside: The part of `around` that a piece must be wrapped in to fail.
    """

    recording: Recording
    around: tuple[Culprit, ...] = ()
    inside: tuple[Culprit, ...] = ()

    @property
    def everything(self) -> range:
        """The indices of all the operations."""
        return range(len(self.recording.operations))

    def cut(self, operations: Sequence[int]) -> Cut:
        """The piece that has these operations."""
        here, inside = self.recording, tuple(culprit.primitive for culprit in self.inside)
        return Cut(here.scope, here.file, here.digest, tuple(sorted(operations)), inside)

    def culprits(self, operations: Sequence[int]) -> list[Culprit]:
        """The operations at these indices, as the report describes them."""
        return [self.recording.operations[index].culprit for index in operations]


@dataclass(frozen=True)
class TriedPiece:
    """A piece that has been converted and run."""

    scope: SearchScope
    cut: Cut
    outcome: PieceResult

    @property
    def result(self) -> CellResult:
        """The piece's verdict, as if it were a cell."""
        return self.outcome.result

    @property
    def culprits(self) -> list[Culprit]:
        """The piece's operations, as the report describes them."""
        return self.scope.culprits(self.cut.operations)

    @property
    def sample(self) -> int:
        """The index of the sample that the piece failed on, or else of the first."""
        labels, fault = self.scope.recording.labels, self.result.fault
        return labels.index(fault.trial) if fault and fault.trial in labels else 0


class PieceRunner:
    """Sends one search's tasks to workers, and remembers the results.

    Args:
        hangs: Whether the cell timed out, so that its pieces are likely to.
        say: Tells the user how far the search has come.

    Attributes:
        cell: The cell, whose `timeout` is how long a piece may take before it counts as hanging.
        count: How many programs have been tried.
        smallest: The smallest failing piece since the last finding.
    """

    def __init__(
        self,
        cell: CellSpec,
        column: PlannedColumn,
        budget: float,
        hangs: bool,
        say: Callable[[str], None],
    ) -> None:
        patience = max(budget / _HANGS_IN_BUDGET, _LEAST_HANG_SECONDS) if hangs else cell.timeout
        self.cell = replace(cell, timeout=min(cell.timeout, patience))
        self.column, self.budget, self.count = column, budget, 0
        self.smallest: TriedPiece | None = None
        self._say, self._said_at, self._deadline = say, time.monotonic(), 0.0
        self._results: dict[Cut, PieceResult] = {}
        self._file_numbers = itertools.count()

    async def start(self) -> None:
        """Starts the clock, once the converter is ready."""
        await self._in_columns_lane(self.column.warmups[0], self.cell.timeout + self.budget)
        self._deadline = time.monotonic() + self.budget

    def new_file(self) -> Path:
        """A name for one of the search's temporary files."""
        return self.cell.folder / f"values-{next(self._file_numbers)}.pickle"

    async def attempt(
        self, scope: SearchScope, chosen: Sequence[int], inputs_only: bool = False
    ) -> TriedPiece:
        """Tries these operations or, as a control, only their inputs."""
        cut = replace(scope.cut(chosen), inputs_only=inputs_only)
        return TriedPiece(scope, cut, await self.try_cut(cut))

    async def fails(self, scope: SearchScope, chosen: Sequence[int], symptom: Symptom) -> bool:
        """Whether these operations fail with this symptom. If so, they become `smallest`."""
        tried = await self.attempt(scope, chosen)
        if fails := symptom.shows_in(tried.result):
            self.smallest = tried
        if self.smallest and time.monotonic() - self._said_at > _REPORT_SECONDS:
            self._said_at, left = time.monotonic(), len(self.smallest.cut.operations)
            self._say(f"{count(left, 'operation')} left after {count(self.count, 'probe')}")
        return fails

    async def inputs_fail(
        self, scope: SearchScope, chosen: Sequence[int], symptom: Symptom
    ) -> bool:
        """Whether a program with these operations' inputs, and no operations, fails likewise."""
        return symptom.shows_in((await self.attempt(scope, chosen, inputs_only=True)).result)

    async def try_cut(self, cut: Cut) -> PieceResult:
        """Converts, runs and reviews a piece, unless that has been done."""
        if cut not in self._results:
            tried = await self.in_converter(lambda cell: deferred.try_piece(cell, cut))
            self._results[cut] = await self.reviewed(cut, tried)
        return self._results[cut]

    async def reviewed(self, cut: Cut, tried: PieceResult) -> PieceResult:
        """A piece's result after the second opinion, if it needs one and JAX can give it."""
        if tried.needs_review:
            with contextlib.suppress(SearchStuckError):
                return await self.in_jax(deferred.review(self.cell, cut, tried))
        return tried

    async def in_jax(self, task: Task[T], limit: float | None = None) -> T:
        """Runs a task where no converter has patched JAX. A `limit` is outside the budget."""
        job = Job(task, self.cell.log, limit or self._time_left(), self.column.warmups[:1])
        outcome = await outcome_of(job)
        if isinstance(outcome, Done):
            return outcome.value
        if isinstance(outcome, TimedOut) and limit is None:
            raise BudgetSpentError
        raise SearchStuckError(brief(outcome.message.partition("\n")[0], 300))

    async def in_converter(self, task_for: Callable[[CellSpec], Task[PieceResult]]) -> PieceResult:
        """Runs a task that tries a program. `task_for` gets the cell with the time left."""
        left = self._time_left()
        cell = replace(self.cell, timeout=min(self.cell.timeout, left))
        self.count += 1
        cell.log.unlink(missing_ok=True)
        outcome = await self._in_columns_lane(task_for(cell), left)
        match outcome:
            case Done():
                return outcome.value
            case NotStarted():
                raise SearchStuckError(f"{self.column.name} did not start again.")
            case TimedOut() if time.monotonic() >= self._deadline:
                raise BudgetSpentError
            case TimedOut():
                result = CellResult("", "", Status.TIMEOUT, outcome.summary)
            case Died():
                result = CellResult(
                    "", "", Status.CRASH, outcome.summary, exit_code=outcome.exit_code
                )
            case _:
                result = CellResult("", "", Status.MODEL_ERROR, outcome.message)
        return PieceResult(result, traced=outcome.provisional)

    def _time_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise BudgetSpentError
        return left

    async def _in_columns_lane(self, task: Task[T], limit: float) -> Outcome[T]:
        column = self.column
        return await outcome_of(Job(task, self.cell.log, limit, column.warmups, column.lane))
