"""What the report says about cells that pass with a caveat."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

from jaxcross.reports import escape, matrix, words
from jaxcross.reports.markdown import tables
from jaxcross.reports.markdown.failures import shorten
from jaxcross.reports.rerun import explain_words
from jaxcross.reports.results import CellResult, Results


@dataclass(frozen=True)
class CaveatGroup:
    """The cells of one example that have the same caveats, and the command that explains them."""

    cells: list[CellResult]
    messages: str
    command: str


def groups(results: Results) -> list[CaveatGroup]:
    """The cells with caveats, in the table's order."""
    rows = {row.name: row for row in results.examples}
    found = matrix.group(matrix.with_caveats(results), lambda cell: (cell.example, cell.caveats))
    return [
        CaveatGroup(
            cells,
            "\n".join(map(shorten, words.caveat_lines(cells[0]))),
            shlex.join(explain_words(results, rows[example], [cell.converter for cell in cells])),
        )
        for (example, _), cells in found.items()
    ]


def table(results: Results, limit: int) -> str:
    """A table of the caveats, without links."""
    found = matrix.by_caveat(results)
    rows = [
        [
            f"**{escape.text(caveat.kind)}**: {escape.text(words.brief(caveat.message, 300))}",
            escape.code(example),
            ", ".join(escape.code(cell.converter) for cell in cells),
        ]
        for (example, caveat), cells in list(found.items())[:limit]
    ]
    heads = ["Caveat", "Example", "Converters"]
    return tables.table(heads, rows) + tables.and_more(len(found) - limit)
