"""`--benchmark`: times JAX and each passing cell, one at a time, each in a new process."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from jaxcross.harness.matrix.config import Config
from jaxcross.harness.matrix.ledger import Ledger
from jaxcross.harness.matrix.local import model_limit
from jaxcross.harness.matrix.plan import Plan
from jaxcross.harness.tasks import deferred
from jaxcross.harness.workers.pool import Pool
from jaxcross.harness.workers.protocol import Done
from jaxcross.reports.results import Status, Timing


def benchmark(config: Config, plan: Plan, ledger: Ledger, scratch: Path, memory_limit: int) -> None:
    """Adds timings to the ledger. No other worker may be running."""
    passed = {key for key, cell in ledger.cells.items() if cell.status is Status.PASS}
    for cell in [ledger.cells[key] for key in passed]:
        if cell.placement and cell.placement.software:
            note = "Not timed: the adapter is software, and its times say nothing of a GPU."
            ledger.update(replace(cell, notes=(*cell.notes, note)))
            passed.remove((cell.example, cell.converter))
    ledger.progress.begin("Timing", len(passed))
    log, limit = scratch / "benchmark.log", model_limit(config)
    with Pool(1, scratch, memory_limit, config.threads, measuring=True) as pool:
        for row in plan.rows:
            columns = [column for column in plan.columns if (row.name, column.name) in passed]
            if not columns:
                continue
            task = deferred.time_jax(row)
            outcome = pool.call(task, log, limit, columns[0].warmups[:1])
            jax: Timing | None = outcome.value if isinstance(outcome, Done) else None
            ledger.describe(row.name, jax_timing=jax)
            for column in columns:
                cell = ledger.cells[row.name, column.name]
                artifact = ledger.files / (cell.artifact or "")
                task = deferred.time_artifact(row, column.spec, artifact)
                outcome = pool.call(task, log, limit, column.warmups)
                if isinstance(outcome, Done):
                    timing: Timing = outcome.value
                    ratio = timing.median_seconds / jax.median_seconds if jax else None
                    cell = replace(cell, timing=replace(timing, jax_ratio=ratio))
                else:
                    cell = replace(cell, notes=(*cell.notes, f"Not timed: {outcome.message}"))
                ledger.update(cell)
