"""Explaining the failures and the caveats of a run."""

from __future__ import annotations

import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxcross.converters.quantising.recipe import Recipes
from jaxcross.harness.catalog.entries import describe_converter
from jaxcross.harness.explain import deferred
from jaxcross.harness.explain.search.causes import CauseSearch
from jaxcross.harness.explain.search.findings import FindingWriter
from jaxcross.harness.explain.search.runner import PieceRunner
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.harness.matrix.jobs import jax_job
from jaxcross.harness.matrix.plan import PlannedColumn
from jaxcross.harness.matrix.run import MatrixRun
from jaxcross.harness.tasks.specs import CellSpec, RowSpec
from jaxcross.harness.workers import scheduling
from jaxcross.harness.workers.protocol import Done
from jaxcross.harness.workers.scheduling import at_most, outcome_of
from jaxcross.reports.files import slug
from jaxcross.reports.results import Caveat, CaveatKind, CellResult, FaultKind, Finding, Status

# The other caveats say all that there is to say.
_EXPLAINED = (CaveatKind.PROBE, CaveatKind.WEIGHTS, CaveatKind.BRANCH)
_ACROSS_CALLS = (
    "Each call is within tolerance alone. Look for a small bias in how the state is updated."
)
_BY_METRIC = "No one operation is at fault. `jaxcross search` ranks the layers by their error."
_IN_TEXT = (
    "No operation is at fault, since the file's logits agree with JAX. The client differs in its "
    "tokenizer, its chat template or its loop of generation. Try another client."
)


def explain_failures(run: MatrixRun, budget: float) -> None:
    """Gives each NO and each caveat of an executed run its findings. A search has `budget` s."""
    failed = [
        (row, column, cell)
        for column in sorted(run.plan.columns, key=lambda column: column.lane)  # Fewer new workers.
        for row in run.plan.rows
        if (cell := run.ledger.cells.get((row.name, column.name)))
        and (cell.status.blames_converter or any(c.kind in _EXPLAINED for c in cell.caveats))
    ]
    if not failed:
        return
    run.ledger.progress.begin("Explaining", len(failed))
    explainer = _Explainer(run, budget)
    unprepared = [row for row, _, _ in failed if row.name not in run.ledger.computed]

    async def explain_all() -> None:
        unbuilt = {row.model for row in unprepared if run.config.scheduler}
        for row in dict.fromkeys(unprepared):  # One by one, since rows share their model.
            task = deferred.prepare(row, builds=row.model in unbuilt)
            await outcome_of(jax_job(run.config, task, explainer.log))
            unbuilt.discard(row.model)
        # No more than there are workers, so that no search spends its budget waiting.
        await at_most(run.pool.size, (explainer.explain(*each) for each in failed))

    scheduling.run(run.pool, explain_all())


@dataclass(frozen=True)
class _Explainer:
    """What the searches of one run share. See `CauseSearch` for `suspects`."""

    run: MatrixRun
    budget: float
    suspects: dict[Symptom, set[str]] = field(default_factory=dict)

    @property
    def log(self) -> Path:
        return self.run.folder / "prepare.log"

    async def explain(self, row: RowSpec, column: PlannedColumn, cell: CellResult) -> None:
        """Adds a cell's findings to the ledger."""
        findings = [] if cell.caveats else await self._of_failure(row, column, cell)
        for caveat in cell.caveats:
            findings += await self._of_caveat(row, column, cell, caveat)
        self.run.ledger.update(replace(cell, findings=tuple(findings)))

    async def _of_failure(
        self, row: RowSpec, column: PlannedColumn, cell: CellResult
    ) -> list[Finding]:
        if cell.metric and cell.status is Status.MISMATCH:
            return [Finding(_BY_METRIC)]
        if cell.error_grows:
            return [Finding(_ACROSS_CALLS)]
        if cell.fault and cell.fault.kind == FaultKind.TEXT:
            return [Finding(_IN_TEXT)]
        task = deferred.calls_of(row, cell.fault)
        calls = await outcome_of(jax_job(self.run.config, task, self.log))
        if not isinstance(calls, Done):
            return [Finding(f"The search could not start. {calls.message}")]
        findings: list[Finding] = []
        for call in calls.value:
            findings = await self._search(call, column, cell, "")
            if any(finding.culprits for finding in findings):
                break
        return findings

    async def _of_caveat(
        self, row: RowSpec, column: PlannedColumn, cell: CellResult, caveat: Caveat
    ) -> list[Finding]:
        """Searches on just the inputs, and with the weights, that made the cell differ."""
        if caveat.kind == CaveatKind.BRANCH:
            return [Finding(f"Nothing is known to be wrong. {caveat.message}", caveat.places)]
        if caveat.kind not in _EXPLAINED:
            return []
        entry, call = (caveat.fault.entry, caveat.fault.call) if caveat.fault else ("", "")
        generic = caveat.kind == CaveatKind.WEIGHTS
        focused = replace(row, generic=generic, entry=entry, focus=call or None)
        cell = replace(cell, message=caveat.message, fault=caveat.fault)
        opening = f"{'With generic weights: ' if generic else ''}In {call or 'a probe'}: "
        findings = await self._search(focused, column, cell, f"-{slug(caveat.kind)}")
        return [replace(finding, summary=opening + finding.summary) for finding in findings]

    async def _search(
        self, row: RowSpec, column: PlannedColumn, cell: CellResult, suffix: str
    ) -> list[Finding]:
        """Runs one search. `suffix` ends the name of its reproducers' folder."""
        ledger = self.run.ledger

        def say(text: str) -> None:
            ledger.progress.say(f"  {cell.example} with {cell.converter}: {text}")

        opening = ""
        if (parts := column.entry.column) and parts.runtime.is_client:
            column = _without_client(column, parts.stem)
            opening = f"A client takes only whole models, so the search ran in {parts.stem}. "
        # A piece of the model lacks the layers that a recipe names.
        options = tuple(item for item in column.spec.options if not isinstance(item[1], Recipes))
        column = replace(column, spec=replace(column.spec, options=options))
        folder = Path(tempfile.mkdtemp(prefix="explain-", dir=self.run.folder))
        spec = CellSpec(row, column.spec, folder, self.run.config.timeout)
        runner = PieceRunner(spec, column, self.budget, cell.status is Status.TIMEOUT, say)
        repro = f"repro/{slug(cell.example)}/{slug(cell.converter)}{suffix}"
        writer = FindingWriter(cell, runner, ledger.files, repro)
        findings = await CauseSearch(cell, runner, writer, self.suspects).findings()
        shutil.rmtree(folder, ignore_errors=True)
        return [replace(each, summary=opening + each.summary) for each in findings]


def _without_client(column: PlannedColumn, stem: str) -> PlannedColumn:
    """The column with a client's format and precision, in the format's usual runtime."""
    entry = describe_converter(stem, versions=False)
    options = tuple(item for item in column.spec.options if item[0] in entry.options)
    return PlannedColumn(entry, replace(column.spec, name=stem, options=options))
