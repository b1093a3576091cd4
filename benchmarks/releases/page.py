"""The sweep's results, and their page."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tabulate import tabulate

from benchmarks.releases.files import VARIANTS, File
from benchmarks.releases.judging import Outcome, Place


@dataclass(frozen=True)
class Result:
    """One file in one place.

    Attributes:
        is_own: Whether the release's own column wrote the file, in place of the usual `file`.
        is_claimed: Whether jaxcross says that the file runs there.
    """

    file: File
    place: Place
    is_own: bool
    is_claimed: bool
    outcome: Outcome
    reason: str

    @property
    def is_fault(self) -> bool:
        """Whether the file is wrong, fails once loaded, or is refused where it should run."""
        return self.is_claimed if self.outcome is Outcome.REFUSED else self.outcome != Outcome.RIGHT


def faults(results: Sequence[Result]) -> list[str]:
    """A line for each faulty file and outcome, with the places and the first one's reason."""
    groups: dict[str, list[Result]] = {}
    for each in (result for result in results if result.is_fault):
        which = "the release's own file" if each.is_own else f"for {each.file.oldest}"
        title = f"`{each.file.row}`, {each.file.variant}, {which}: {each.outcome}"
        groups.setdefault(title, []).append(each)
    return [
        f"- {title} in {', '.join(str(each.place) for each in group)}. "
        + " ".join(group[0].reason.split())
        for title, group in groups.items()
    ]


def page(results: Sequence[Result]) -> str:
    """A Markdown table of the outcomes by release, and a list of the faults."""
    rows = {result.file.row for result in results}
    lossy = {result.file.row for result in results if result.file.variant != "float32"}
    releases = {(result.place.format, result.place.release) for result in results}
    lines = faults(results)
    parts = (
        "# Files in each release",
        f"`python -m benchmarks.releases` wrote this page, from {len(releases)} releases and "
        f"{len(rows)} rows, {len(lossy)} of them in every precision. "
        "[Old runtimes](../runtimes.md#old-runtimes) describes the method.",
        f"Of {len(results):,} runs of a file: {_counts(results)}.",
        "A line gives the counts for each of its releases. In LiteRT, they are the same with and "
        "without XNNPACK unless the line says otherwise.",
        tabulate(_table(results), ["Releases", *VARIANTS, "The release's own column"], "github"),
        *(("## Faults", "\n".join(lines)) if lines else ()),
    )
    return "\n\n".join(parts) + "\n"


def _table(results: Sequence[Result]) -> Iterator[list[str]]:
    """Yields one line for each stretch of releases that have the same counts."""
    cells: dict[Place, list[str]] = {}
    for place, group in itertools.groupby(results, lambda result: result.place):
        here = list(group)
        usual = ([x for x in here if not x.is_own and x.file.variant == v] for v in VARIANTS)
        cells[place] = [*map(_counts, usual), _counts(x for x in here if x.is_own)]
    shown = [x for x in cells if x.xnnpack or cells[x] != cells[replace(x, xnnpack=True)]]
    for (_, counts), stretch in itertools.groupby(
        shown, lambda x: ((x.format, x.xnnpack), cells[x])
    ):
        first, *later = stretch
        rest = f" to {later[-1].release} ({1 + len(later)} releases)" if later else ""
        yield [f"{first}{rest}", *counts]


def _counts(results: Iterable[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in Outcome if counts[outcome])
