"""Explaining the failures and the caveats of a run."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxcross.harness.explain import caveats
from jaxcross.harness.explain.search.hunt import Hunt
from jaxcross.harness.explain.search.jobs import run_all
from jaxcross.harness.explain.search.prober import Prober
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.harness.explain.search.trail import Trail
from jaxcross.harness.matrix.local import model_limit
from jaxcross.harness.matrix.plan import Column
from jaxcross.harness.matrix.run import Run
from jaxcross.harness.tasks.specs import CellSpec, RowSpec
from jaxcross.harness.workers.protocol import Call
from jaxcross.reports.results import CaveatKind, CellResult, Finding, Status


def explain_failures(run: Run, budget: float) -> None:
    """Gives each NO and each caveat of an executed run its findings. A search has `budget` s."""
    ledger, suspects = run.ledger, dict[Symptom, set[str]]()
    failed = [
        (row, column, cell)
        for row in run.plan.rows
        for column in run.plan.columns
        if (cell := ledger.cells.get((row.name, column.name)))
        and (cell.status.blames_converter or cell.caveats)
    ]
    if not failed:
        return
    failed.sort(key=lambda each: each[1].lane)  # A change of lane starts new workers.
    ledger.progress.begin("Explaining", len(failed))
    for row in dict.fromkeys(row for row, _, cell in failed if cell.cached or run.config.scheduler):
        task, log = Call("explain.tasks.survey:prepare", (row,)), run.folder / "prepare.log"
        run.pool.call(task, log, model_limit(run.config), run.plan.columns[0].warmups[:1])

    async def hunt(row: RowSpec, column: Column, cell: CellResult, kind: str) -> Sequence[Finding]:
        def say(text: str) -> None:
            ledger.progress.say(f"  {cell.example} with {cell.converter}: {text}")

        folder = Path(tempfile.mkdtemp(prefix="explain-", dir=run.folder))
        spec = CellSpec(row, column.spec, folder, run.config.timeout)
        prober = Prober(spec, column, budget, hangs=cell.status is Status.TIMEOUT)
        findings = await Hunt(cell, Trail(prober, say), ledger.files, suspects, kind).findings()
        shutil.rmtree(folder, ignore_errors=True)
        return findings

    async def explain(row: RowSpec, column: Column, cell: CellResult) -> None:
        findings = [] if cell.caveats else list(await hunt(row, column, cell, ""))
        for caveat in cell.caveats:
            if caveat.kind == CaveatKind.BRANCH:
                findings.append(caveats.untaken(caveat))
            else:
                focused = caveats.focused(row, caveat)
                found = await hunt(
                    focused, column, replace(cell, message=caveat.message), caveat.kind
                )
                findings += caveats.introduced(focused, found)
        ledger.update(replace(cell, findings=tuple(findings)))

    run_all(run.pool, (explain(*each) for each in failed))
