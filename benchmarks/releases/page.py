"""The sweep's results, and their page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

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
        """Whether the file is wrong, or does not run where jaxcross says that it does."""
        return self.outcome is Outcome.WRONG or (self.is_claimed and self.outcome != Outcome.RIGHT)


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
    """A Markdown table with a line for each place, and a list of the faults."""
    table = []
    for place in dict.fromkeys(result.place for result in results):
        here = [result for result in results if result.place == place]
        usual = ([x for x in here if not x.is_own and x.file.variant == v] for v in VARIANTS)
        table.append([place, *map(_counts, usual), _counts(x for x in here if x.is_own)])
    rows = {result.file.row for result in results}
    lines = faults(results)
    parts = (
        "# Files in each release",
        f"`python -m benchmarks.releases` wrote this page, from {len(rows)} rows. "
        "[Old runtimes](../runtimes.md#old-runtimes) describes the method.",
        f"Of {len(results):,} runs of a file: {_counts(results)}.",
        tabulate(table, ["Release", *VARIANTS, "The release's own column"], "github"),
        *(("## Faults", "\n".join(lines)) if lines else ()),
    )
    return "\n\n".join(parts) + "\n"


def _counts(results: Iterable[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in Outcome if counts[outcome])
