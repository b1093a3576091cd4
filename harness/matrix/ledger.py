"""Collects what a run finds, as it finds it."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxcross.harness.matrix.plan import Plan
from jaxcross.harness.tasks.specs import BuiltModel, RowSpec, TracedRow
from jaxcross.reports.files import slug
from jaxcross.reports.results import CellResult, CheckpointInfo, ExampleInfo


class Progress:
    """Receives a run's progress. This base class shows nothing."""

    def say(self, text: str) -> None:
        """Shows a sentence that the user should see now."""

    def begin(self, activity: str, total: int) -> None:
        """Starts a phase of `total` steps."""

    def step(self, cell: CellResult, failure_log: Path | None = None) -> None:
        """Ends a step of the phase. A cell that has just failed comes with the path of its log."""

    def end(self) -> None:
        """Frees the terminal and the output folder for the report."""


class Ledger:
    """The cells and rows of a run so far.

    Attributes:
        files: Holds the logs and kept artifacts, laid out as beside results.json.
        errors: The pickled exception behind each `convert_error` that has one.
        code: For each row, the digests of the user's files that its workers used.
        computed: The rows whose reference this machine has computed.
        total: How many cells the run has when it is complete.
        failed: Whether any cell has a status that `--fail_on_error` refuses.
    """

    def __init__(self, plan: Plan, files: Path, progress: Progress) -> None:
        self.files = files
        self.progress = progress
        self.cells: dict[tuple[str, str], CellResult] = {}
        self.errors: dict[tuple[str, str], bytes] = {}
        self.rows = {row.name: ExampleInfo(row.name) for row in plan.rows}
        self.code: dict[str, dict[str, str]] = {row.name: {} for row in plan.rows}
        self.computed: set[str] = set()
        self.failed = False
        self.total = len(plan.rows) * len(plan.columns)

    @property
    def complete(self) -> bool:
        """Whether every cell has a result."""
        return len(self.cells) == self.total

    def add(self, cell: CellResult, log: str = "", artifact: Path | None = None) -> None:
        """Records a finished cell with its log, and takes over its artifact."""
        name = f"{slug(cell.example)}/{slug(cell.converter)}"
        if not log.strip() and not cell.status.is_ok:
            log = f"{cell.message}\n"
        if log.strip():
            cell = replace(cell, log=f"logs/{name}.log")
            self._place(f"logs/{name}.log").write_text(log, "utf-8", "replace")
        if artifact:
            cell = replace(cell, artifact=f"artifacts/{name}")
            shutil.move(artifact, self._place(f"artifacts/{name}"))
        self.cells[cell.example, cell.converter] = cell
        self.failed |= not cell.status.is_ok
        self.progress.step(cell, None if cell.status.is_ok else self.files / f"logs/{name}.log")

    def update(self, cell: CellResult) -> None:
        """Replaces a cell with its timed or explained version, as one step of that phase."""
        self.cells[cell.example, cell.converter] = cell
        self.progress.step(cell)

    def describe(self, row: str, **facts: Any) -> None:
        """Sets fields of a row's `ExampleInfo`."""
        self.rows[row] = replace(self.rows[row], **facts)

    def add_model(self, row: RowSpec, built: BuiltModel) -> None:
        """Records what building a row's model showed it to be."""
        self.describe(row.name, weight_bytes=built.weight_bytes)
        if built.identity:
            self.code[row.name].update(built.identity.code)
            self.describe(row.name, model=built.identity.info)
        if (location := row.model.checkpoint) and built.checkpoint_digest:
            info = CheckpointInfo(location, built.checkpoint_digest, row.model.checkpoint_step)
            self.describe(row.name, checkpoint=info)

    def add_trace(self, row: RowSpec, traced: TracedRow) -> None:
        """Records what tracing a row showed it to be."""
        self.describe(row.name, trials=traced.trials)
        if identity := traced.identity:
            self.code[row.name].update(identity.code)
            self.describe(
                row.name, signature=identity.signature, inputs_digest=identity.inputs_digest
            )

    def _place(self, relative: str) -> Path:
        path = self.files / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
