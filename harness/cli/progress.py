"""Showing how a run goes: a bar on a terminal, and a line for each cell elsewhere."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from jaxcross.harness import storage
from jaxcross.harness.cli.live_logs import LiveLogs
from jaxcross.harness.matrix.destination import local_path
from jaxcross.harness.matrix.ledger import Progress
from jaxcross.reports.matrix import caveat_kinds
from jaxcross.reports.results import CellResult
from jaxcross.reports.words import brief, printable


@contextlib.contextmanager
def show_progress(output_dir: str | None = None) -> Iterator[Progress]:
    """The kind of progress that suits standard error.

    Args:
        output_dir: Where the report will go. With it, each failure's line names its log.
    """
    is_plain = not sys.stderr.isatty() or os.environ.get("CI") or os.environ.get("TERM") == "dumb"
    progress = _Lines(output_dir) if is_plain else _Bar(output_dir)
    try:
        yield progress
    finally:
        progress.end()


class _Lines(Progress):
    """Prints a line for each cell."""

    def __init__(self, output_dir: str | None) -> None:
        self._activity, self._done, self._total = "", 0, 0
        self._names_logs = output_dir is not None
        self._live_logs = None
        if output_dir is not None and not storage.is_remote(output_dir):
            self._live_logs = LiveLogs(local_path(output_dir))

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):  # A closed pipe must not cost the results.
            print(printable(text), file=sys.stderr, flush=True)

    def begin(self, activity: str, total: int) -> None:
        self._activity, self._done, self._total = activity, 0, total

    def step(self, cell: CellResult, failure_log: Path | None = None) -> None:
        self._done += 1
        cached = " (cached)" if cell.cached else ""
        cause = self._cause(cell, failure_log) if failure_log else ""
        self.say(f"{self._activity} [{self._done}/{self._total}] {_verdict(cell)}{cached}{cause}")

    def end(self) -> None:
        if self._live_logs:
            self._live_logs.remove()

    def _cause(self, cell: CellResult, log: Path) -> str:
        """The end of a failure's line: the start of its message, and where its log is."""
        if self._live_logs and cell.log:
            log = self._live_logs.copy(log, cell.log)
        return f". {brief(cell.message, 200)}" + (f" (log: {log})" if self._names_logs else "")


class _Bar(_Lines):
    """Shows a bar, and prints a line above it for each failure."""

    def __init__(self, output_dir: str | None) -> None:
        from rich import console, progress

        super().__init__(output_dir)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[last]}", markup=False),
            console=console.Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("Loading", total=None, last="")
        self._bar.start()

    def say(self, text: str) -> None:
        console = self._bar.console
        console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def begin(self, activity: str, total: int) -> None:
        self._bar.reset(self._task, description=activity, total=total, last="")

    def step(self, cell: CellResult, failure_log: Path | None = None) -> None:
        if failure_log:
            self.say(_verdict(cell) + self._cause(cell, failure_log))
        self._bar.update(self._task, advance=1, last=_verdict(cell))

    def end(self) -> None:
        self._bar.stop()
        super().end()


def _verdict(cell: CellResult) -> str:
    kinds = ", ".join(caveat_kinds(cell))
    caveats = f", with a caveat ({kinds})" if kinds else ""
    return printable(f"{cell.example} with {cell.converter}: {cell.status}{caveats}")
