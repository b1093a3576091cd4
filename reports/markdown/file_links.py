"""Links to the kept files, each by its name."""

from __future__ import annotations

from collections.abc import Sequence

from jaxcross.reports import escape, matrix
from jaxcross.reports.kept import KeptFile, KeptFiles
from jaxcross.reports.markdown import tables
from jaxcross.reports.results import Results


def each(files: Sequence[KeptFile], root: str = "") -> list[str]:
    """A link for each file. `root` leads from a linked page to the report's folder."""
    return [f"[{escape.text(name)}]({root}{escape.url(path)})" for name, path in files]


def table(results: Results) -> str:
    """Every file of every kept artifact."""
    kept = KeptFiles(results)
    rows = [
        [
            escape.code(cell.example),
            escape.code(cell.converter),
            cell.status,
            ", ".join(each(files)),
        ]
        for cell in matrix.by_place(results).values()
        if (files := kept.under(cell.artifact))
    ]
    return tables.table(["Example", "Converter", "Status", "Files"], rows)
