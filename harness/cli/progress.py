"""Showing how a run goes: a bar on a terminal, and a line for each cell elsewhere."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jaxcross.harness.matrix.ledger import Progress
from jaxcross.reports.matrix import caveat_kinds
from jaxcross.reports.results import CellResult
from jaxcross.reports.words import printable

if TYPE_CHECKING:
    import rich.progress


@contextlib.contextmanager
def show_progress() -> Iterator[Progress]:
    """The kind of progress that suits standard error."""
    if not sys.stderr.isatty() or os.environ.get("CI") or os.environ.get("TERM") == "dumb":
        yield _Lines()
        return
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[last]}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    )
    with bar:
        yield _Bar(bar)


def _words(cell: CellResult) -> str:
    kinds = ", ".join(caveat_kinds(cell))
    caveats = f", with a caveat ({kinds})" if kinds else ""
    return printable(f"{cell.example} with {cell.converter}: {cell.status}{caveats}")


class _Lines(Progress):
    def __init__(self) -> None:
        self._activity, self._done, self._total = "", 0, 0

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):  # A closed pipe must not cost the results.
            print(printable(text), file=sys.stderr, flush=True)

    def begin(self, activity: str, total: int) -> None:
        self._activity, self._done, self._total = activity, 0, total

    def step(self, cell: CellResult) -> None:
        self._done += 1
        cached = " (cached)" if cell.cached else ""
        self.say(f"{self._activity} [{self._done}/{self._total}] {_words(cell)}{cached}")


class _Bar(Progress):
    def __init__(self, bar: rich.progress.Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("Loading", total=None, last="")

    def say(self, text: str) -> None:
        self._bar.console.print(printable(text), markup=False, highlight=False, emoji=False)

    def begin(self, activity: str, total: int) -> None:
        self._bar.reset(self._task, description=activity, total=total, last="")

    def step(self, cell: CellResult) -> None:
        self._bar.update(self._task, advance=1, last=_words(cell))

    def end(self) -> None:
        self._bar.stop()
