"""Runs a plan on this machine's workers.

Each model is built once. Each of its rows is traced, and the cells that the cache does not have
wait for the row's reference. A difference from JAX is reviewed by JAX before it stands.
"""

from __future__ import annotations

import functools
import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxcross.harness.digests import digest_files, digest_of
from jaxcross.harness.matrix import failures
from jaxcross.harness.matrix.cache import Cache, Entry
from jaxcross.harness.matrix.cache_keys import cell_key, column_key
from jaxcross.harness.matrix.config import Config
from jaxcross.harness.matrix.ledger import Ledger
from jaxcross.harness.matrix.plan import Column, Plan
from jaxcross.harness.tasks import deferred
from jaxcross.harness.tasks.executables import MAX_CONSTANT_BYTES
from jaxcross.harness.tasks.specs import (
    MIN_MODEL_SECONDS,
    BuiltModel,
    CellSpec,
    CheckedCell,
    ModelSpec,
    RowSpec,
    TracedRow,
)
from jaxcross.harness.workers.logs import read_log
from jaxcross.harness.workers.pool import Pool
from jaxcross.harness.workers.protocol import Done, Failure, Outcome, Task
from jaxcross.harness.workers.queue import URGENT, Job
from jaxcross.reports.results import Caveat, CellResult, CheckpointInfo, Status

# For ordering only: converting costs about as much per operation as per this many weight bytes.
_BYTES_PER_OPERATION = 20_000
_COPIES = 14  # Of the weights, in the back end that makes the most.
# Apart from the reference, so that a model which differs from process to process shows it. No
# converter can have this name.
_REVIEW_LANE = "review,"
_SURVEY, _CONVERT, _SPARE = range(3)


@dataclass(frozen=True)
class _Cell:
    spec: CellSpec
    column: Column
    key: str | None
    model_files: str
    rank: tuple[float, ...]
    caveats: tuple[Caveat, ...] = ()


class LocalMatrix:
    """Submits each step of the plan to the pool when the step before it has ended."""

    def __init__(self, config: Config, plan: Plan, pool: Pool, ledger: Ledger) -> None:
        self._config, self._plan, self._pool, self._ledger = config, plan, pool, ledger
        self._columns = [column for column in plan.columns if not column.entry.missing]
        self._cache = None
        self._cache_dir = config.cache_dir and config.cache_dir.absolute()  # Workers may move.
        if config.cache_dir:
            self._cache = Cache(config.cache_dir, config.cache_size, ledger.progress.say)
        self._column_keys = {c.name: column_key(c) for c in self._columns if self._cache}
        self._keep = config.keep_artifacts or config.benchmark
        self._order = {row.name: index for index, row in enumerate(plan.rows)}
        self._announced: set[str] = set()
        self._awaiting_warmup: dict[str, list[Job]] = {}

    def run(self, stopped: Callable[[], bool]) -> None:
        """Fills the ledger."""
        models: dict[ModelSpec, list[RowSpec]] = {}
        for row in self._plan.rows:
            models.setdefault(row.model, []).append(row)
            for column in self._plan.columns:
                if reason := column.entry.missing:
                    self._ledger.add(CellResult(row.name, column.name, Status.UNAVAILABLE, reason))
        if not (models and self._columns):
            return
        for model, rows in models.items():
            built = functools.partial(self._built, rows)
            task = deferred.build(model, self._cache_dir)
            self._in_jax(task, built, model.folder / "build.log", rows[0], self._rank(rows[0]))
        if len(models) < self._pool.size:
            self._warm_early(self._columns[0], next(iter(models)).folder)
        self._pool.run(until=lambda: self._ledger.complete or stopped())
        if self._cache:
            self._cache.trim()

    def _built(self, rows: Sequence[RowSpec], outcome: Outcome) -> None:
        model = rows[0].model
        for note in outcome.value.notes if isinstance(outcome, Done) else ():
            self._ledger.progress.say(note)
        for row in rows:
            if not isinstance(outcome, Done):
                self._blame_model(row, self._columns, outcome, "build", model.folder / "build.log")
                continue
            built: BuiltModel = outcome.value
            self._ledger.describe(row.name, weight_bytes=built.weight_bytes)
            self._ledger.identify(row.name, built.identity)
            if model.checkpoint and built.checkpoint_digest:
                info = CheckpointInfo(
                    model.checkpoint, built.checkpoint_digest, model.checkpoint_step
                )
                self._ledger.describe(row.name, checkpoint=info)
            task = deferred.trace(row)
            then = functools.partial(self._traced, row, built)
            self._in_jax(task, then, row.folder / "row.log", row, self._rank(row))

    def _traced(self, row: RowSpec, built: BuiltModel, outcome: Outcome) -> None:
        if not isinstance(outcome, Done):
            self._blame_model(row, self._columns, outcome, "trace", row.folder / "row.log")
            return
        traced: TracedRow = outcome.value
        self._ledger.describe(row.name, trials=traced.trials)
        self._ledger.identify(row.name, traced.identity)
        model_files = digest_of(*digest_files(traced.files).values())
        rank = self._rank(row, traced.operations + built.weight_bytes / _BYTES_PER_OPERATION)
        cells = []
        for index, column in enumerate(self._columns):
            spec = CellSpec(row, column.spec, row.folder / str(index), self._config.timeout)
            key = cell_key(built, traced, self._column_keys[column.name]) if self._cache else None
            key = key if traced.caches_lossy or not column.lossy else None
            cell = _Cell(spec, column, key, model_files, (*rank, index))
            if not self._reuse(cell):
                cells.append(cell)
        if cells:
            then = functools.partial(self._referenced, row, cells)
            keep = traced.digest and traced.constant_bytes <= MAX_CONSTANT_BYTES
            task = deferred.compute_reference(row, self._cache_dir if keep else None)
            self._in_jax(task, then, row.folder / "row.log", row, rank)

    def _referenced(self, row: RowSpec, cells: Sequence[_Cell], outcome: Outcome) -> None:
        if isinstance(outcome, Done):
            labels = outcome.value
        elif row.labels_file.exists():
            labels = tuple(json.loads(row.labels_file.read_text()))
            caveats = (failures.unprobed(outcome),)
            cells = [replace(cell, key=None, caveats=caveats) for cell in cells]
        else:
            columns = [cell.column for cell in cells]
            self._blame_model(row, columns, outcome, "run", row.folder / "row.log")
            return
        self._ledger.describe(row.name, trials=labels)
        for cell in cells:
            self._announce(cell.column)
            _empty_folder(cell.spec)
            job = Job(
                deferred.check(cell.spec),
                functools.partial(self._checked, cell),
                cell.spec.log,
                model_limit(self._config),  # For loading the model. The cell then sets its own.
                cell.column.warmups,
                cell.column.lane,
                _group(row, cell.rank),
                cell.rank,
                functools.partial(_empty_folder, cell.spec),
                _COPIES * (self._ledger.rows[row.name].weight_bytes or 0),
            )
            if cell.column.name in self._awaiting_warmup:
                self._awaiting_warmup[cell.column.name].append(job)
            else:
                self._pool.submit(job)

    def _checked(self, cell: _Cell, outcome: Outcome) -> None:
        if isinstance(outcome, Done):
            checked: CheckedCell = outcome.value
        else:
            cell, checked = replace(cell, key=None), failures.lost(cell.spec, cell.column, outcome)
        if checked.needs_review:
            task = deferred.review(cell.spec, checked.result)
            then = functools.partial(self._reviewed, cell, checked)
            warmups, limit = cell.column.warmups[:1], model_limit(self._config)
            self._pool.submit(
                Job(task, then, cell.spec.log, limit, warmups, _REVIEW_LANE, "", URGENT)
            )
        else:
            self._record(cell, checked)

    def _reviewed(self, cell: _Cell, checked: CheckedCell, outcome: Outcome) -> None:
        if isinstance(outcome, Done):
            self._record(cell, replace(checked, result=outcome.value))
        else:  # The difference stands, but is not kept: the review may work next time.
            result = failures.unreviewed(checked.result, outcome)
            self._record(replace(cell, key=None), replace(checked, result=result))

    def _record(self, cell: _Cell, checked: CheckedCell) -> None:
        result, log = checked.result, read_log(cell.spec.log)
        if result.status is Status.PASS:
            result = replace(result, caveats=(*result.caveats, *cell.caveats))
        failures.stop_if_disk_is_full(result.message, cell.spec.folder)
        if doubted := failures.of_machine(result, log, cell.spec.folder):
            result = doubted
        elif self._cache and cell.key:
            # An error may quote a source line, and a library that patches JAX sees every call.
            by_source = cell.column.entry.patches_jax or not result.status.is_ok
            by_source |= bool(result.caveats)
            imported = checked.imported if cell.column.entry.is_plugin else {}
            trials = self._ledger.rows[cell.spec.row.name].trials
            entry = Entry(result, log, imported, cell.model_files if by_source else None, trials)
            self._cache.put(cell.key, entry)
        keep = self._keep and any(cell.spec.artifact_dir.glob("*"))
        self._ledger.add(result, log, cell.spec.artifact_dir if keep else None)
        shutil.rmtree(cell.spec.folder, ignore_errors=True)

    def _reuse(self, cell: _Cell) -> bool:
        """Records a cell from the cache, if it is there and no artifact is needed."""
        entry = self._cache.get(cell.key) if self._cache and cell.key and not self._keep else None
        if entry is None or entry.model_files not in (None, cell.model_files):
            return False
        if (entry.result.seconds or 0) > self._config.timeout:
            return False
        self._ledger.describe(cell.spec.row.name, trials=entry.trials)
        self._ledger.add(replace(entry.result, example=cell.spec.row.name, cached=True), entry.log)
        return True

    def _blame_model(
        self, row: RowSpec, columns: Sequence[Column], failure: Failure, verb: str, log: Path
    ) -> None:
        for column in columns:
            self._ledger.add(failures.of_model(row, column, failure, verb), read_log(log))

    def _in_jax(
        self,
        task: Task[Any],
        then: Callable[[Outcome], None],
        log: Path,
        row: RowSpec,
        rank: tuple[float, ...],
    ) -> None:
        """Submits work for JAX itself, in a process that no converter has patched."""
        log.parent.mkdir(parents=True, exist_ok=True)
        warmups, limit = self._columns[0].warmups[:1], model_limit(self._config)
        self._pool.submit(Job(task, then, log, limit, warmups, group=_group(row, rank), rank=rank))

    def _rank(self, row: RowSpec, cost: float | None = None) -> tuple[float, ...]:
        """Every row is traced first, which is quick and lets the longest work start soonest."""
        if self._config.fail_fast:
            return (_CONVERT, 0, self._order[row.name])
        return (_SURVEY if cost is None else _CONVERT, -(cost or 0), self._order[row.name])

    def _warm_early(self, column: Column, folder: Path) -> None:
        """Lets a spare core import the first back end while the model is being built."""

        def release(_: Outcome) -> None:
            for job in self._awaiting_warmup.pop(column.name):
                self._pool.submit(job)

        self._announce(column)
        self._awaiting_warmup[column.name] = []
        idle, log = column.warmups[0], folder / "warm.log"
        limit = model_limit(self._config)
        self._pool.submit(
            Job(idle, release, log, limit, column.warmups, column.lane, rank=(_SPARE,))
        )

    def _announce(self, column: Column) -> None:
        if (text := column.entry.announcement) and text not in self._announced:
            self._announced.add(text)
            self._ledger.progress.say(text)


def model_limit(config: Config) -> float:
    """The seconds that JAX has to build, to trace or to run a row."""
    return max(config.timeout, MIN_MODEL_SECONDS)


def _empty_folder(cell: CellSpec) -> None:
    shutil.rmtree(cell.folder, ignore_errors=True)
    cell.artifact_dir.mkdir(parents=True)


def _group(row: RowSpec, rank: tuple[float, ...]) -> str:
    return f"{row.model.folder}:{rank[0]}"
