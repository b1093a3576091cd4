"""Runs a plan on this machine's workers. `LocalMatrix._check_row` has the steps of a row."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from jaxcross.harness.digests import digest_files, digest_of
from jaxcross.harness.matrix import failures
from jaxcross.harness.matrix.cache import Cache, CacheEntry
from jaxcross.harness.matrix.cache_keys import cell_key, column_key
from jaxcross.harness.matrix.config import Config
from jaxcross.harness.matrix.jobs import jax_job, model_limit
from jaxcross.harness.matrix.ledger import Ledger
from jaxcross.harness.matrix.plan import Plan, PlannedColumn
from jaxcross.harness.matrix.slow_cells import with_speed_notes
from jaxcross.harness.tasks import deferred
from jaxcross.harness.tasks.executables import MAX_CONSTANT_BYTES
from jaxcross.harness.tasks.specs import (
    BuiltModel,
    CellSpec,
    CheckedCell,
    ModelSpec,
    RowSpec,
    TracedRow,
)
from jaxcross.harness.workers import scheduling
from jaxcross.harness.workers.logs import read_log
from jaxcross.harness.workers.pool import Pool
from jaxcross.harness.workers.protocol import Done, Failure, Outcome, Task
from jaxcross.harness.workers.queue import URGENT, Job, Rank
from jaxcross.harness.workers.scheduling import Shared, outcome_of, together
from jaxcross.reports.results import Caveat, CellResult, Status

T = TypeVar("T")

# For ordering only: converting costs about as much per operation as per this many weight bytes.
_BYTES_PER_OPERATION = 20_000
_WEIGHT_COPIES = 14  # In the back end that makes the most.
# Reviews run apart from the reference, so that a model which differs from process to process shows
# it. No converter can have this name.
_REVIEW_LANE = "review,"
_TRACING, _CONVERTING, _WARMING = range(3)  # The first part of a job's rank.


@dataclass(frozen=True)
class _PendingCell:
    """A cell that has yet to get its result.

    Attributes:
        key: The key of its result in the cache. None if the result must not be kept.
        model_files: The digest of the source files that the row was traced from.
        caveats: The row's caveats, which the cell gets if it passes.
    """

    spec: CellSpec
    column: PlannedColumn
    key: str | None
    model_files: str
    rank: Rank
    caveats: tuple[Caveat, ...] = ()


class LocalMatrix:
    """Checks every row of a plan, side by side on a pool."""

    def __init__(self, config: Config, plan: Plan, pool: Pool, ledger: Ledger) -> None:
        self._config, self._plan, self._pool, self._ledger = config, plan, pool, ledger
        self._columns = [column for column in plan.columns if not column.entry.missing]
        self._cache = None
        self._cache_dir = config.cache_dir and config.cache_dir.absolute()  # Workers may move.
        if config.cache_dir:
            self._cache = Cache(config.cache_dir, config.cache_size, ledger.progress.say)
        self._column_keys = {c.name: column_key(c) for c in self._columns if self._cache}
        self._keeps_artifacts = config.keep_artifacts or config.benchmark
        self._order = {row.name: index for index, row in enumerate(plan.rows)}
        self._announced: set[str] = set()
        self._builds: dict[ModelSpec, Shared[Outcome[BuiltModel]]] = {}
        self._early_start: Shared[None] | None = None

    def run(self, stopped: Callable[[], bool]) -> None:
        """Fills the ledger."""
        rows = self._plan.rows
        for row in rows:
            for column in self._plan.columns:
                if reason := column.entry.missing:
                    self._ledger.add(CellResult(row.name, column.name, Status.UNAVAILABLE, reason))
        if not (rows and self._columns):
            return
        works = [self._check_row(row) for row in rows]
        if len({row.model for row in rows}) < self._pool.size:
            self._early_start = Shared(self._start_early(self._columns[0]))
            works.append(self._early_start.result())
        scheduling.run(self._pool, together(works), lambda: self._ledger.complete or stopped())
        if self._cache:
            self._cache.trim()

    async def _check_row(self, row: RowSpec) -> None:
        """Builds, traces and runs a row in JAX. Then checks and reviews each uncached cell."""
        log = row.folder / "row.log"

        built = await self._build_once(row)
        if not isinstance(built, Done):
            return self._blame_model(row, self._columns, built, "build", _build_log(row.model))
        self._ledger.add_model(row, built.value)

        traced = await self._in_jax(deferred.trace(row), log, row, self._rank(row))
        if not isinstance(traced, Done):
            return self._blame_model(row, self._columns, traced, "trace", log)
        self._ledger.add_trace(row, traced.value)

        cost = traced.value.operations + built.value.weight_bytes / _BYTES_PER_OPERATION
        rank = self._rank(row, cost)
        cells = self._cells(row, built.value, traced.value, rank)
        if not (cells := [cell for cell in cells if not self._reuse(cell)]):
            return None

        task = deferred.compute_reference(row, self._compilation_cache(traced.value))
        reference = await self._in_jax(task, log, row, rank)
        labels = reference.value if isinstance(reference, Done) else reference.provisional
        if not isinstance(reference, Done):
            if labels is None:
                return self._blame_model(row, [c.column for c in cells], reference, "run", log)
            cells = [
                replace(c, key=None, caveats=(failures.unprobed_caveat(reference),)) for c in cells
            ]
        self._ledger.describe(row.name, trials=labels)
        self._ledger.computed.add(row.name)

        async def check_and_review(cell: _PendingCell) -> None:
            cell, checked = await self._check(cell, built.value)
            if checked.needs_review:
                cell, checked = await self._review(cell, checked)
            if checked.result.slow:
                noted = await with_speed_notes(self._config, cell.spec, cell.column, checked.result)
                checked = replace(checked, result=noted)
            self._record(cell, checked)

        return await together(map(check_and_review, cells))

    async def _build_once(self, row: RowSpec) -> Outcome[BuiltModel]:
        """Builds a row's model, or waits for the row that builds it."""

        async def build() -> Outcome[BuiltModel]:
            task = deferred.build(row.model, self._cache_dir)
            built = await self._in_jax(task, _build_log(row.model), row, self._rank(row))
            for note in built.value.notes if isinstance(built, Done) else ():
                self._ledger.progress.say(note)
            return built

        if row.model not in self._builds:
            self._builds[row.model] = Shared(build())
        return await self._builds[row.model].result()

    async def _check(
        self, cell: _PendingCell, built: BuiltModel
    ) -> tuple[_PendingCell, CheckedCell]:
        """Converts, runs and compares a cell. A lost worker's result is seldom cached."""
        spec, column = cell.spec, cell.column
        self._announce(column)
        if self._early_start and column is self._columns[0]:
            await self._early_start.result()  # Otherwise a second worker would import the same.
        _empty_folder(spec)
        job = Job(
            deferred.check(spec),
            spec.log,
            model_limit(self._config),  # For loading the model. The task then sets its own.
            column.warmups,
            column.lane,
            group=_group(spec.row, cell.rank),
            rank=cell.rank,
            reset=functools.partial(_empty_folder, spec),
            needs=_WEIGHT_COPIES * built.weight_bytes,
        )
        checked = await outcome_of(job)
        if isinstance(checked, Done):
            return cell, checked.value
        unfinished = failures.unfinished_cell(spec, column, checked)
        crashed = unfinished.result.status is Status.CRASH
        repeats = crashed and failures.is_repeatable_crash(column, checked, read_log(spec.log))
        return cell if repeats else replace(cell, key=None), unfinished

    async def _review(
        self, cell: _PendingCell, checked: CheckedCell
    ) -> tuple[_PendingCell, CheckedCell]:
        """Gets the second opinion. If that fails, the difference stands but is not cached."""
        job = jax_job(self._config, deferred.review(cell.spec, checked), cell.spec.log)
        reviewed = await outcome_of(replace(job, lane=_REVIEW_LANE, rank=URGENT))
        if isinstance(reviewed, Done):
            return cell, replace(checked, result=reviewed.value)
        result = failures.without_review(checked.result, reviewed)
        return replace(cell, key=None), replace(checked, result=result)

    async def _start_early(self, column: PlannedColumn) -> None:
        """Lets a spare core import a column's back end while the model is being built."""
        self._announce(column)
        log = self._plan.rows[0].model.folder / "warm.log"
        job = jax_job(self._config, column.warmups[0], log)
        await outcome_of(replace(job, warmups=column.warmups, lane=column.lane, rank=(_WARMING,)))

    async def _in_jax(self, task: Task[T], log: Path, row: RowSpec, rank: Rank) -> Outcome[T]:
        job = jax_job(self._config, task, log)
        return await outcome_of(replace(job, group=_group(row, rank), rank=rank))

    def _rank(self, row: RowSpec, cost: float | None = None) -> Rank:
        """Orders a row's jobs. All rows are traced first, so that the costliest starts soonest."""
        if self._config.fail_fast:
            return (_CONVERTING, 0, self._order[row.name])
        return (_TRACING if cost is None else _CONVERTING, -(cost or 0), self._order[row.name])

    def _cells(
        self, row: RowSpec, built: BuiltModel, traced: TracedRow, rank: Rank
    ) -> list[_PendingCell]:
        model_files = digest_of(*digest_files(traced.files).values())
        cells = []
        for index, column in enumerate(self._columns):
            spec = CellSpec(row, column.spec, row.folder / str(index), self._config.timeout)
            is_kept = column.entry.cacheable and (traced.caches_lossy or not column.lossy)
            is_cached = self._cache and is_kept
            key = cell_key(built, traced, self._column_keys[column.name]) if is_cached else None
            cells.append(_PendingCell(spec, column, key, model_files, (*rank, index)))
        return cells

    def _compilation_cache(self, traced: TracedRow) -> Path | None:
        """Where XLA's code for a row is kept, unless it is opaque or holds large constants."""
        fits = traced.digest and traced.constant_bytes <= MAX_CONSTANT_BYTES
        return self._cache_dir if fits else None

    def _reuse(self, cell: _PendingCell) -> bool:
        """Records a cell from the cache, if it is there and no artifact is needed."""
        if not (self._cache and cell.key) or self._keeps_artifacts:
            return False
        entry = self._cache.get(cell.key)
        if entry is None or entry.model_files not in (None, cell.model_files):
            return False
        place = entry.result.placement
        is_emulated = place and place.software and not place.gpu  # The limit is then for a call.
        if (entry.result.seconds or 0) > self._config.timeout and not is_emulated:
            return False
        self._ledger.describe(cell.spec.row.name, trials=entry.trials)
        self._ledger.add(replace(entry.result, example=cell.spec.row.name, cached=True), entry.log)
        return True

    def _record(self, cell: _PendingCell, checked: CheckedCell) -> None:
        """Puts a checked cell in the ledger and the cache, and removes its folder."""
        spec, result, log = cell.spec, checked.result, read_log(cell.spec.log)
        if result.status is Status.PASS:
            result = replace(result, caveats=(*result.caveats, *cell.caveats))
        failures.stop_if_disk_is_full(result.message, spec.folder)
        if doubted := failures.with_machine_fault(result, log, spec.folder):
            result = doubted
        elif self._cache and cell.key:
            column = cell.column.entry
            # An error may quote a source line, and a library that patches JAX sees every call.
            by_source = column.patches_jax or not result.status.is_ok or result.caveats
            entry = CacheEntry(
                result,
                log,
                imported=checked.imported if column.is_plugin else {},
                model_files=cell.model_files if by_source else None,
                trials=self._ledger.rows[spec.row.name].trials,
            )
            self._cache.put(cell.key, entry)
        if checked.error:
            self._ledger.errors[spec.row.name, cell.column.name] = checked.error
        keep = self._keeps_artifacts and any(spec.artifact_dir.glob("*"))
        self._ledger.add(result, log, spec.artifact_dir if keep else None)
        shutil.rmtree(spec.folder, ignore_errors=True)

    def _blame_model(
        self, row: RowSpec, columns: Sequence[PlannedColumn], failure: Failure, verb: str, log: Path
    ) -> None:
        for column in columns:
            self._ledger.add(failures.model_error(row, column, failure, verb), read_log(log))

    def _announce(self, column: PlannedColumn) -> None:
        if (text := column.entry.announcement) and text not in self._announced:
            self._announced.add(text)
            self._ledger.progress.say(text)


def _build_log(model: ModelSpec) -> Path:
    return model.folder / "build.log"


def _empty_folder(cell: CellSpec) -> None:
    shutil.rmtree(cell.folder, ignore_errors=True)
    cell.artifact_dir.mkdir(parents=True)


def _group(row: RowSpec, rank: Rank) -> str:
    """Names the jobs that a worker stays with: those of one model in one phase."""
    return f"{row.model.folder}:{rank[0]}"
