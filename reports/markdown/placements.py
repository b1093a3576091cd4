"""Where each file ran: the adapter, the ops that it left to the CPU, and the oldest runtime."""

from __future__ import annotations

from jaxcross.reports import escape, matrix, words
from jaxcross.reports.markdown import tables
from jaxcross.reports.results import CellResult, Placement, Results

_MAX_FALLBACKS = 8


def table(results: Results) -> str:
    """A row for each cell whose runtime said where its ops ran."""
    rows = [
        [
            escape.code(cell.example),
            escape.code(cell.converter),
            escape.text(words.adapter(placement)),
            words.share(placement.delegated),
            fallbacks(cell),
            escape.text(placement.oldest_runtime),
            words.size(placement.arena_bytes),
            words.size(placement.flash_bytes),
        ]
        for cell in matrix.by_place(results).values()
        if (placement := cell.placement) and placement != Placement(backend=placement.backend)
    ]
    heads = ["Example", "Converter", "Adapter", "Its share of the ops", "Fell back"]
    return tables.without_empty_columns([*heads, "Oldest runtime", "Arena", "Flash"], rows)


def is_accelerated(cell: CellResult) -> bool:
    """Whether the cell is an accelerator's, where a fallback is a caveat."""
    return cell.placement is not None and cell.placement.is_accelerated


def fallbacks(cell: CellResult) -> str:
    """The ops that the cell's adapter did not run, with their lines, for a table."""
    found = cell.placement.fallbacks if cell.placement else ()
    lines = [
        escape.code(each.op)
        + (f" \N{MULTIPLICATION SIGN}{each.count}" if each.count > 1 else "")
        + (f" at {escape.code(each.source)}" if each.source else "")
        + (f" in {escape.code(each.module)}" if each.module else "")
        for each in found[:_MAX_FALLBACKS]
    ]
    more = [f"and {len(found) - len(lines)} more"] if len(found) > len(lines) else []
    return "<br>".join(lines + more)
