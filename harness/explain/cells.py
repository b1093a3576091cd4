"""Explaining the failures and the caveats of a run."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxcross.converters.quantising.recipe import Recipes
from jaxcross.harness.explain import caveats, deferred
from jaxcross.harness.explain.search.causes import CauseSearch
from jaxcross.harness.explain.search.findings import FindingWriter
from jaxcross.harness.explain.search.runner import PieceRunner
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.harness.matrix.jobs import model_limit
from jaxcross.harness.matrix.plan import Column
from jaxcross.harness.matrix.run import MatrixRun
from jaxcross.harness.tasks.specs import CellSpec, RowSpec
from jaxcross.harness.workers import scheduling
from jaxcross.harness.workers.protocol import Done
from jaxcross.reports.files import slug
from jaxcross.reports.results import CaveatKind, CellResult, Finding, Status

# The other caveats say all that there is to say.
_EXPLAINED = (CaveatKind.PROBE, CaveatKind.WEIGHTS, CaveatKind.BRANCH)
_ACROSS_CALLS = (
    "Each call is within tolerance alone. Look for a small bias in how the state is updated."
)
_BY_METRIC = "No one operation is at fault. `jaxcross search` ranks the layers by their error."


def explain_failures(run: MatrixRun, budget: float) -> None:
    """Gives each NO and each caveat of an executed run its findings. A search has `budget` s."""
    ledger, suspects = run.ledger, dict[Symptom, set[str]]()
    failed = [
        (row, column, cell)
        for row in run.plan.rows
        for column in run.plan.columns
        if (cell := ledger.cells.get((row.name, column.name)))
        and (cell.status.blames_converter or any(c.kind in _EXPLAINED for c in cell.caveats))
    ]
    if not failed:
        return
    failed.sort(key=lambda each: each[1].lane)  # A change of lane starts new workers.
    ledger.progress.begin("Explaining", len(failed))
    for row in dict.fromkeys(row for row, _, cell in failed if cell.cached or run.config.scheduler):
        task, log = deferred.prepare(row), run.folder / "prepare.log"
        run.pool.call(task, log, model_limit(run.config), run.plan.columns[0].warmups[:1])

    calls: dict[tuple[str, str], list[RowSpec]] = {}
    for row, column, cell in failed:
        if cell.status.blames_converter and not cell.error_grows:
            narrow = deferred.calls_of(row, cell.fault)
            log, limit = run.folder / "prepare.log", model_limit(run.config)
            outcome = run.pool.call(narrow, log, limit, column.warmups[:1])
            calls[row.name, column.name] = outcome.value if isinstance(outcome, Done) else []

    async def hunt(row: RowSpec, column: Column, cell: CellResult, kind: str) -> Sequence[Finding]:
        def say(text: str) -> None:
            ledger.progress.say(f"  {cell.example} with {cell.converter}: {text}")

        folder = Path(tempfile.mkdtemp(prefix="explain-", dir=run.folder))
        spec = CellSpec(row, column.spec, folder, run.config.timeout)
        runner = PieceRunner(spec, column, budget, cell.status is Status.TIMEOUT, say)
        name = f"repro/{slug(cell.example)}/{slug(cell.converter)}" + (kind and f"-{slug(kind)}")
        writer = FindingWriter(cell, runner, ledger.files, name)
        findings = await CauseSearch(cell, runner, writer, suspects).findings()
        shutil.rmtree(folder, ignore_errors=True)
        return findings

    async def explain(row: RowSpec, column: Column, cell: CellResult) -> None:
        if cell.metric and cell.status is Status.MISMATCH:
            ledger.update(replace(cell, findings=(Finding(_BY_METRIC),)))
            return
        # A piece of the model lacks the layers that a recipe names.
        options = tuple(item for item in column.spec.options if not isinstance(item[1], Recipes))
        column = replace(column, spec=replace(column.spec, options=options))
        findings = [Finding(_ACROSS_CALLS)] if cell.error_grows else []
        for each in calls.get((row.name, column.name), []):
            if not cell.caveats and not any(finding.culprits for finding in findings):
                findings = list(await hunt(each, column, cell, ""))
        for caveat in cell.caveats:
            if caveat.kind == CaveatKind.BRANCH:
                findings.append(caveats.untaken(caveat))
            elif caveat.kind in _EXPLAINED:
                focused = caveats.focused(row, caveat)
                found = await hunt(
                    focused, column, replace(cell, message=caveat.message), caveat.kind
                )
                findings += caveats.introduced(focused, found)
        ledger.update(replace(cell, findings=tuple(findings)))

    scheduling.run(run.pool, scheduling.at_most(run.pool.size, (explain(*each) for each in failed)))
