"""Markdown tables."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

from jaxcross.reports import escape, matrix
from jaxcross.reports.results import CellResult, Results

# More columns than this make GitHub scroll sideways, which takes the rows' names out of sight.
MAX_COLUMNS = 7


def table(
    heads: Sequence[str], rows: Sequence[Sequence[str]], align: str = "left", labels: int = 1
) -> str:
    """A table of Markdown cells, or nothing if it has no rows.

    The first `labels` columns stand left, and the others as `align` says.
    """
    if not rows:
        return ""
    import pandas as pd

    frame = pd.DataFrame(
        [[cell.replace("|", r"\|") for cell in row] for row in rows],
        columns=[head.replace("|", r"\|") for head in heads],
        dtype=object,
    )
    aligns = ["left" if index < labels else align for index in range(len(heads))]
    text: str = frame.to_markdown(index=False, disable_numparse=True, colalign=aligns)
    # Padding every cell to its column's longest link would make the file several times larger.
    head, rule, *body = re.sub(r"(?<=[^\\]\|) {2,}|(?<! ) {2,}(?=\|)", " ", text).split("\n")
    return "\n".join([head, re.sub("-{4,}", "---", rule), *body])


def grid(results: Results, show: Callable[[CellResult | None], str], align: str) -> str:
    """Examples down and converters across, in several tables if there are many converters."""
    cells = matrix.by_place(results)
    names = [column.name for column in results.converters]
    parts = math.ceil(len(names) / MAX_COLUMNS)
    tables = []
    for part in range(parts):
        start, stop = (math.ceil(edge * len(names) / parts) for edge in (part, part + 1))
        columns = names[start:stop]
        rows = [
            [escape.code(row.name), *(show(cells.get((row.name, name))) for name in columns)]
            for row in results.examples
        ]
        tables.append(table(["Example", *map(escape.text, columns)], rows, align))
    return "\n\n".join(tables).strip()


def and_more(rows: int) -> str:
    """What follows a table that was cut short by so many rows."""
    return f"\n\nAnd {rows:,} more." if rows > 0 else ""
