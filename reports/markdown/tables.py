"""Markdown tables."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from jaxcross.reports import columns, escape, matrix
from jaxcross.reports.markdown import paging
from jaxcross.reports.results import CellResult, ConverterInfo, Results

# More columns than this make GitHub scroll sideways, which takes the rows' names out of sight.
MAX_COLUMNS = 7
_RULES = {"left": ":---", "center": ":---:", "right": "---:"}


def table(
    heads: Sequence[str], rows: Sequence[Sequence[str]], align: str = "left", labels: int = 1
) -> str:
    """A table of Markdown cells, or nothing if it has no rows.

    The first `labels` columns stand left, and the others as `align` says. Nothing is padded:
    with links in it, that would make the file several times larger.
    """
    if not rows:
        return ""
    rule = "|".join(_RULES["left" if index < labels else align] for index in range(len(heads)))
    return "\n".join([_line(heads), f"|{rule}|", *map(_line, rows)])


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def without_empty_columns(
    heads: Sequence[str], rows: Sequence[Sequence[str]], align: str = "left", labels: int = 1
) -> str:
    """A table of the columns in which some row has something to say."""
    used = [index for index in range(len(heads)) if any(row[index] for row in rows)]
    kept = [[row[i] for i in used] for row in rows]
    return table([heads[i] for i in used], kept, align, sum(i < labels for i in used))


def grid(results: Results, show: Callable[[CellResult | None], str], align: str) -> str:
    """Examples down and converters across, by format. Many converters make several tables."""
    cells = matrix.by_place(results)
    runs = paging.split(list(_pieces(results)), MAX_COLUMNS, len)
    tables = []
    for run in runs if results.examples else ():
        names = [column.name for piece in run for column in piece]
        rows = [
            [escape.code(row.name), *(show(cells.get((row.name, name))) for name in names)]
            for row in results.examples
        ]
        if len(runs) > 1:
            titles = dict.fromkeys(escape.text(piece[0].format_title) for piece in run)
            tables.append(f"**{' · '.join(titles)}**")
        tables.append(table(["Example", *map(escape.text, names)], rows, align))
    return "\n\n".join(tables)


def _pieces(results: Results) -> Iterator[list[ConverterInfo]]:
    """The columns of each format. Too many for one table are parted between precisions."""
    for alike in columns.by_format(results).values():
        if len(alike) <= MAX_COLUMNS:
            yield alike
            continue
        for some in matrix.group(alike, lambda column: column.precision).values():
            yield from paging.split(some, math.ceil(len(some) / math.ceil(len(some) / MAX_COLUMNS)))


def unbroken(figure: str) -> str:
    """Keeps a number and its unit on one line of a narrow column."""
    return " to ".join(part.replace(" ", "\N{NO-BREAK SPACE}") for part in figure.split(" to "))


def and_more(rows: int) -> str:
    """What follows a table that was cut short by so many rows."""
    return f"\n\nAnd {rows:,} more." if rows > 0 else ""
