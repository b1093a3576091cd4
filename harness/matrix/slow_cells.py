"""The notes on a cell that is slow, with the lines that take its time."""

from __future__ import annotations

from dataclasses import replace

from jaxcross.harness.matrix.config import Config
from jaxcross.harness.matrix.jobs import jax_job
from jaxcross.harness.matrix.plan import PlannedColumn
from jaxcross.harness.tasks import deferred
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.workers.protocol import Done, Failure
from jaxcross.harness.workers.queue import URGENT
from jaxcross.harness.workers.scheduling import outcome_of
from jaxcross.reports import speed
from jaxcross.reports.results import CellResult, Status


async def with_speed_notes(
    config: Config, spec: CellSpec, column: PlannedColumn, cell: CellResult
) -> CellResult:
    """Profiles a slow cell in a job of its own, so that no fault there can change the verdict."""
    if cell.status is not Status.PASS:
        return replace(cell, slow=())
    job = jax_job(config, deferred.profile(spec.row, spec.column, spec.artifact_dir), spec.log)
    found = await outcome_of(replace(job, warmups=column.warmups, lane=column.lane, rank=URGENT))
    cell = (
        replace(cell, profile=found.value) if isinstance(found, Done) else not_profiled(cell, found)
    )
    return replace(cell, notes=(*cell.notes, *speed.notes(cell)))


def not_profiled(cell: CellResult, failure: Failure) -> CellResult:
    """Adds a note of why the profiler failed."""
    return replace(cell, notes=(*cell.notes, f"Not profiled: {failure.message}"))
