"""The report's table of notes."""

from __future__ import annotations

from jaxcross.reports import escape, matrix, words
from jaxcross.reports.markdown import tables
from jaxcross.reports.results import Results

_MAX_NAMES = 30


def table(results: Results, limit: int | None = None) -> str:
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
    shown = rows[:limit]
    more = tables.and_more(len(rows) - len(shown))
    return tables.table(["Note", "Examples", "Converters"], shown) + more


def _names(names: list[str], every: list[str]) -> str:
    """The names, or those that are not among them if that is shorter."""
    chosen = set(names)
    others = [escape.code(name) for name in every if name not in chosen]
    if len(names) > max(2 * len(others), 3):
        return f"all but {words.some(others, _MAX_NAMES)}" if others else "all"
    return words.some([escape.code(name) for name in names], _MAX_NAMES)
