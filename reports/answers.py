"""For each model: whether it can ship, where, and with which file."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxcross.reports import columns, matrix, ranking, words
from jaxcross.reports.results import CellResult, Change, Results, Status


class Outlook(enum.IntEnum):
    """Whether a model can ship, the worst first."""

    BLOCKED = enum.auto()
    UNCHECKED = enum.auto()
    CAVEAT = enum.auto()
    SHIPS = enum.auto()


@dataclass(frozen=True)
class Answer:
    """What a run says of one model.

    Attributes:
        formats: The model's cells in each of the run's formats, by the format's title.
        changes: How the model differs from the baseline.
    """

    example: str
    formats: Mapping[str, list[CellResult]]
    changes: Sequence[Change]

    @cached_property
    def cells(self) -> list[CellResult]:
        """The model's cells, format by format."""
        return [cell for cells in self.formats.values() for cell in cells]

    @property
    def outlook(self) -> Outlook:
        """The best that any of the model's cells offers."""
        return outlook(self.cells)

    @property
    def changed(self) -> dict[str, bool]:
        """Each kind of change in words, and whether it fails the gate."""
        kinds = matrix.group(self.changes, lambda change: change.kind)
        return {
            kind.label + (f" ({len(alike)})" if len(alike) > 1 else ""): any(c.fails for c in alike)
            for kind, alike in kinds.items()
        }

    @property
    def where(self) -> str:
        """The formats in which some cell passes, such as `all but IREE`."""
        found = {title: outlook(cells) for title, cells in self.formats.items()}
        good = [title for title in found if found[title] >= Outlook.CAVEAT]
        if not good:
            return "nothing" if self.outlook == Outlook.BLOCKED else "not checked"
        others = [title for title in found if title not in good]
        if len(good) <= max(3, len(others)):
            said = words.listed(good)
        else:
            said = f"all but {words.listed(others)}" if others else f"all {len(good)} formats"
        doubted = [title for title in good if found[title] == Outlook.CAVEAT]
        if doubted == good:
            return f"{said}, with a caveat"
        return f"{said} ({words.listed(doubted)} with a caveat)" if doubted else said


def outlook(cells: Sequence[CellResult]) -> Outlook:
    """Whether these cells hold a file to ship."""
    if passing := [cell for cell in cells if cell.status == Status.PASS]:
        return Outlook.CAVEAT if all(cell.caveats for cell in passing) else Outlook.SHIPS
    statuses = {cell.status for cell in cells} - {Status.UNAVAILABLE}
    return Outlook.BLOCKED if statuses and Status.CONVERTED not in statuses else Outlook.UNCHECKED


def find(results: Results) -> list[Answer]:
    """The answer for each model, in the table's order."""
    cells, formats = matrix.by_place(results), columns.by_format(results)
    changes = matrix.group(results.gate.changes if results.gate else (), lambda c: c.example)
    return [
        Answer(
            row.name,
            {
                title: [cell for column in alike if (cell := cells.get((row.name, column.name)))]
                for title, alike in formats.items()
            },
            changes.get(row.name, []),
        )
        for row in results.examples
    ]


def urgency(answer: Answer) -> tuple[bool, Outlook, bool]:
    """Sorts the models that fail the gate first, and then those that cannot ship."""
    return not any(change.fails for change in answer.changes), answer.outlook, not answer.changes


def verdict(answers: Sequence[Answer]) -> str:
    """The answer for the whole run, such as `29 of 31 models can ship, and 2 cannot`."""
    counts = Counter(answer.outlook for answer in answers)
    if len(answers) == 1:
        return f"The model {in_words(answers[0])}"
    if not answers:
        return "No model was checked"
    good = counts[Outlook.SHIPS] + counts[Outlook.CAVEAT]
    every = "Both" if good == 2 else f"All {good:,}"
    said = f"{every if good == len(answers) else f'{good:,} of {len(answers):,}'} models can ship"
    if counts[Outlook.CAVEAT]:
        said += f" ({counts[Outlook.CAVEAT]:,} only with a caveat)"
    others = ((Outlook.BLOCKED, "cannot"), (Outlook.UNCHECKED, "went unchecked"))
    rest = [f"{counts[kind]:,} {text}" for kind, text in others if counts[kind]]
    return f"{said}; {words.listed(rest)}" if rest else said


def in_words(answer: Answer) -> str:
    """What follows a model's name, such as `can ship in ONNX and LiteRT`."""
    if answer.outlook >= Outlook.CAVEAT:
        return f"can ship in {answer.where}"
    return "cannot ship" if answer.outlook == Outlook.BLOCKED else "was not checked"


@dataclass(frozen=True)
class Pick:
    """The best cell by one measure.

    Attributes:
        figure: The cell's size or latency, in words.
        tied: The cells whose latency cannot be told from this cell's.
    """

    cell: CellResult
    figure: str
    tied: Sequence[CellResult] = ()


def smallest(cells: Sequence[CellResult]) -> list[Pick]:
    """The smallest file that passes with no caveat, and then any smaller one that has a caveat."""

    def best(among: Sequence[CellResult]) -> Pick | None:
        found = sorted(ranking.smallest(among), key=lambda cell: bool(cell.caveats))
        return Pick(found[0], words.size(found[0].artifact_bytes)) if found else None

    return _clean_first(best, cells)


def fastest(cells: Sequence[CellResult]) -> list[Pick]:
    """The fastest file that passes with no caveat, and then any faster one that has a caveat."""

    def best(among: Sequence[CellResult]) -> Pick | None:
        timed = [(c, c.timing.median_seconds) for c in ranking.fastest(among) if c.timing]
        if not timed:
            return None
        cell, seconds = min(timed, key=lambda pair: (bool(pair[0].caveats), pair[1]))
        return Pick(cell, words.duration(seconds), [c for c, _ in timed if c is not cell])

    return _clean_first(best, cells)


def _clean_first(
    best: Callable[[Sequence[CellResult]], Pick | None], cells: Sequence[CellResult]
) -> list[Pick]:
    if (overall := best(cells)) is None:
        return []
    clean = best([cell for cell in cells if not cell.caveats]) if overall.cell.caveats else None
    return [clean, overall] if clean else [overall]
