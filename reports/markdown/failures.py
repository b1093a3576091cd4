"""What the report says about cells that do not pass, and about those with notes."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

from jaxcross.reports import escape, matrix, words
from jaxcross.reports.markdown import tables
from jaxcross.reports.markdown.summary import cell_anchor
from jaxcross.reports.rerun import command_for
from jaxcross.reports.results import CellResult, Results, Status

_MAX_LINES = 24
_MAX_LINE, _MAX_LONE_LINE = 300, 1500
_WIDTH = 116
_MAX_NAMES = 30


@dataclass(frozen=True)
class Entry:
    """The cells of one example that have the same status and message.

    Attributes:
        shown: The cells whose log and findings are given: one only, if JAX itself fails.
        reasons: Why the baseline expects this.
    """

    cells: list[CellResult]
    shown: list[CellResult]
    message: str
    commands: str
    reasons: list[str]


def entries(results: Results) -> dict[str, list[Entry]]:
    """The entries of each example that has any."""
    known = results.gate.known_failures if results.gate else ()
    reasons = {(failure.example, failure.converter): failure.reason for failure in known}
    found: dict[str, list[Entry]] = {}
    for row, cells in zip(results.examples, matrix.by_row(results).values(), strict=True):
        failed = [cell for cell in cells if cell.status != Status.PASS]
        for (status, _), alike in matrix.group(failed, _sameness).items():
            shown = alike[:1] if status == Status.MODEL_ERROR else alike
            commands = "\n".join(command_for(results, row, cell.converter) for cell in shown)
            why = (reasons.get((cell.example, cell.converter)) for cell in alike)
            expected = list(dict.fromkeys(reason for reason in why if reason is not None))
            entry = Entry(alike, shown, shorten(alike[0].message), commands, expected)
            found.setdefault(row.name, []).append(entry)
    return found


def _sameness(cell: CellResult) -> tuple[Status, str]:
    return cell.status, "" if cell.status == Status.MODEL_ERROR else cell.message


def shorten(message: str) -> str:
    """Bounds a message that its converter did not cut. A cause may stand at either end."""
    lines = message.strip("\n").splitlines()
    if (extra := len(lines) - _MAX_LINES) > 1:
        half = _MAX_LINES // 2
        lines = [*lines[:half], f"... {extra:,} more lines ...", *lines[-half:]]
    limit = _MAX_LINE if len(lines) > 3 else _MAX_LONE_LINE
    return "\n".join(_wrapped(words.cut(line, limit)) for line in lines)


def _wrapped(line: str) -> str:
    """GitHub does not wrap a fenced block, so the end of a long line would be out of sight."""
    if len(line) <= _WIDTH:
        return line
    return textwrap.fill(
        line, _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def shared_causes(results: Results) -> str:
    """A table of the causes that stop more than one example, with links to the cells."""
    shared = [cells for cells in _commonest(results) if len({c.example for c in cells}) > 1]
    return _cause_table(shared, links=True)


def causes(results: Results, limit: int) -> str:
    """A table of the commonest causes, without links."""
    found = _commonest(results)
    return _cause_table(found[:limit], links=False) + tables.and_more(len(found) - limit)


def _commonest(results: Results) -> list[list[CellResult]]:
    return sorted(matrix.by_cause(matrix.by_place(results).values()), key=len, reverse=True)


def _cause_table(found: list[list[CellResult]], links: bool) -> str:
    rows = []
    for cells in found:
        examples = [
            f"[{escape.code(name)}](#{cell_anchor(own[0])})" if links else escape.code(name)
            for name, own in matrix.group(cells, lambda cell: cell.example).items()
        ]
        converters = ", ".join(dict.fromkeys(escape.code(cell.converter) for cell in cells))
        cause = f"**{cells[0].status}**: {escape.text(words.brief(matrix.cause_of(cells[0]), 200))}"
        rows.append([cause, str(len(cells)), converters, words.some(examples, _MAX_NAMES)])
    return tables.table(["Cause", "Cells", "Converters", "Examples"], rows)


def notes(results: Results) -> str:
    """A table of the notes, each once, with the cells that it holds for."""
    noted = [(note, cell) for cell in matrix.by_place(results).values() for note in cell.notes]
    rows = []
    for note, pairs in matrix.group(noted, lambda pair: pair[0]).items():
        by_example = matrix.group((cell for _, cell in pairs), lambda cell: cell.example)
        converters = {name: tuple(c.converter for c in cells) for name, cells in by_example.items()}
        for columns, examples in matrix.group(converters, converters.__getitem__).items():
            rows.append(
                [
                    escape.text(note),
                    _names(examples, [row.name for row in results.examples]),
                    _names(list(columns), [column.name for column in results.converters]),
                ]
            )
    return tables.table(["Note", "Examples", "Converters"], rows)


def _names(names: list[str], every: list[str]) -> str:
    """The names, or those that are not among them if that is shorter."""
    chosen = set(names)
    others = [escape.code(name) for name in every if name not in chosen]
    if len(names) > max(2 * len(others), 3):
        return f"all but {words.some(others, _MAX_NAMES)}" if others else "all"
    return words.some([escape.code(name) for name in names], _MAX_NAMES)
