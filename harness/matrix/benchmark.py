"""`--benchmark`: times JAX, and times and profiles each passing cell, each in a new process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxcross.harness.matrix.config import Config
from jaxcross.harness.matrix.jobs import jax_job
from jaxcross.harness.matrix.ledger import Ledger
from jaxcross.harness.matrix.plan import Plan, PlannedColumn
from jaxcross.harness.matrix.slow_cells import not_profiled
from jaxcross.harness.tasks import deferred
from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.harness.workers import scheduling
from jaxcross.harness.workers.pool import Pool
from jaxcross.harness.workers.protocol import Done
from jaxcross.harness.workers.scheduling import at_most, outcome_of
from jaxcross.reports.results import CellResult, Status, Timing

_SOFTWARE_ADAPTER = "software stood in for the device, and its times say nothing of that."


def benchmark(config: Config, plan: Plan, ledger: Ledger, scratch: Path, memory_limit: int) -> None:
    """Adds timings to the ledger. No other worker may be running."""
    timed: dict[RowSpec, list[PlannedColumn]] = {}
    for row in plan.rows:
        for column in plan.columns:
            cell = ledger.cells[row.name, column.name]
            if cell.status is Status.PASS and cell.placement and cell.placement.software:
                ledger.update(_not_timed(cell, _SOFTWARE_ADAPTER))
            elif cell.status is Status.PASS:
                timed.setdefault(row, []).append(column)
    ledger.progress.begin("Timing", sum(map(len, timed.values())))
    log = scratch / "benchmark.log"
    works = (_time_row(config, ledger, row, columns, log) for row, columns in timed.items())
    with Pool(1, scratch, memory_limit, config.threads, measuring=True) as pool:
        scheduling.run(pool, at_most(1, works))


async def _time_row(
    config: Config, ledger: Ledger, row: RowSpec, columns: Sequence[PlannedColumn], log: Path
) -> None:
    in_jax = await outcome_of(jax_job(config, deferred.time_jax(row), log))
    jax = in_jax.value if isinstance(in_jax, Done) else None
    ledger.describe(row.name, jax_timing=jax)
    for column in columns:
        cell = ledger.cells[row.name, column.name]
        task = deferred.time_artifact(row, column.spec, ledger.files / (cell.artifact or ""))
        timed = await outcome_of(replace(jax_job(config, task, log), warmups=column.warmups))
        if isinstance(timed, Done):
            timing, lines = timed.value
            cell = replace(cell, profile=lines)
        elif isinstance(timed.provisional, Timing):
            timing, cell = timed.provisional, not_profiled(cell, timed)
        else:
            ledger.update(_not_timed(cell, timed.message))
            continue
        ratio = timing.median_seconds / jax.median_seconds if jax else None
        ledger.update(replace(cell, timing=replace(timing, jax_ratio=ratio)))


def _not_timed(cell: CellResult, reason: str) -> CellResult:
    return replace(cell, notes=(*cell.notes, f"Not timed: {reason}"))
