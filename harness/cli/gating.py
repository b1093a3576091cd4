"""`--baseline`, `--update_baseline` and `--strict_baseline`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.converters.folders import locked
from jaxcross.harness import storage
from jaxcross.harness.cli.arguments import Arguments, program
from jaxcross.harness.errors import UsageError
from jaxcross.harness.matrix.destination import local_path
from jaxcross.reports import files, matrix, words
from jaxcross.reports.former_names import current_name
from jaxcross.reports.gate.baseline import Baseline
from jaxcross.reports.gate.read import parse_baseline, read_baseline
from jaxcross.reports.gate.verdict import judge
from jaxcross.reports.results import Gate, Results


@dataclass(frozen=True)
class Gating:
    """A baseline, and what to do with it."""

    baseline: Baseline
    strict: bool
    update: bool
    update_command: tuple[str, ...]
    fail_on_caveat: bool = False

    def apply(self, results: Results) -> tuple[Gate, str]:
        """Updates the baseline if that was asked for, and judges the run. Also says what it did."""
        baseline, remark = self.baseline, ""
        if self.update and not results.complete:
            remark = f"{baseline.name} is not updated, as the run is incomplete."
        elif self.update and matrix.checks_nothing(results):
            remark = f"{baseline.name} is not updated, as the results hold no cells."
        elif self.update:
            baseline, remark = self._updated(results)
        command = () if self.update else self.update_command
        gate = judge(
            results,
            baseline,
            strict=self.strict,
            fail_on_caveat=self.fail_on_caveat,
            update_command=command,
        )
        return gate, remark

    def _updated(self, results: Results) -> tuple[Baseline, str]:
        from jaxcross.reports.gate.update import update_baseline

        name, path = self.baseline.name, local_path(self.baseline.name)
        with files.writing(path), locked(Path(os.path.realpath(path)).parent):
            current = _read_or_start(path, name)  # It may have been edited during the run.
            update = update_baseline(current, results, remove_stale=self.strict)
            updated = replace(parse_baseline(update.text, name), folder=current.folder)
            if update.text == current.text:
                return updated, f"{name} is up to date."
            files.write_atomically(path, update.text)
        remark = f"Wrote {name}. Entries: {update.added} added, {update.changed} changed, "
        remark += f"{update.removed} removed."
        if update.rows_added or update.rows_changed or update.rows_removed:
            gone_rows = f" ({words.some(update.rows_removed)})" if update.rows_removed else ""
            remark += f" Rows: {update.rows_added} added, {update.rows_changed} changed, "
            remark += f"{len(update.rows_removed)} removed{gone_rows}."
        kept = set(map(current_name, updated.converters or ()))
        if gone := [name for name in current.converters or () if current_name(name) not in kept]:
            remark += f" No longer expected: {', '.join(gone)}."
        return updated, remark


def gating(arguments: Arguments, repeat: Sequence[str] | None) -> Gating:
    """Reads the baseline. `repeat` is as for `publish.prepare`, and makes the update command."""
    given = arguments.flags
    name: str = given.baseline
    if given.update_baseline:
        if storage.is_remote(name):
            raise UsageError(f"--update_baseline edits a local file, and {name} is a URL.")
        baseline = _read_or_start(local_path(name), name)
        files.check_writable(local_path(name))
    elif not storage.is_remote(name) and not local_path(name).exists():
        raise UsageError(f"There is no baseline {name}. To create it, add --update_baseline.")
    elif not storage.is_remote(name):
        baseline = _read_or_start(local_path(name), name)
    else:
        with storage.local_copy(name) as path:
            baseline = read_baseline(path, name)
    # With these, the update would stop early or exit 1.
    gates = ("--fail_fast", "--fail_on_error")
    kept = [word for word in repeat or arguments.words if word.partition("=")[0] not in gates]
    command = (*program(), arguments.command, *kept, "--update_baseline")
    return Gating(
        baseline, given.strict_baseline, given.update_baseline, command, given.fail_on_caveat
    )


def _read_or_start(path: Path, name: str) -> Baseline:
    baseline = read_baseline(path, name) if path.exists() else Baseline(name)
    return replace(baseline, folder=path.resolve().parent)
