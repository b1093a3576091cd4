"""The report's tables on lossy cells: their metrics, what was quantised, and searches."""

from __future__ import annotations

from jaxcross.reports import escape, matrix, words
from jaxcross.reports.markdown import tables
from jaxcross.reports.results import CellResult, KeptLayer, Results, SearchResult, Sensitivity

_MOST_KEPT = 200


def metrics(results: Results) -> str:
    """JAX's value and the file's, for each cell that a metric decided."""
    rows = [
        [
            *_place(cell),
            escape.text(metric.name),
            cell.status,
            *map(words.precise, (metric.reference, metric.value)),
            "" if metric.margin is None else f"\N{PLUS-MINUS SIGN}{metric.margin:.2g}",
            words.precise(metric.limit),
            f"{metric.samples:,}",
        ]
        for cell in matrix.by_place(results).values()
        for metric in (cell.metric.with_others if cell.metric else ())
    ]
    heads = ["Example", "Converter", "Metric", "Status", "JAX", "File", "Margin", "Limit"]
    return tables.table([*heads, "Samples"], rows, "right", labels=4)


def shares(results: Results) -> str:
    """How much of each file is in each precision."""
    rows = [
        [
            *_place(cell),
            escape.text(words.shares(record.weights)),
            escape.text(words.shares(record.multiply_adds)),
            f"{(cell.artifact_bytes or 0) / max(record.float_bytes, 1):.0%}",
        ]
        for cell in matrix.by_place(results).values()
        if (record := cell.quantisation)
    ]
    return tables.table(
        ["Example", "Converter", "Weights", "Multiply-adds", "Size over float"], rows
    )


def kept(results: Results) -> str:
    """The layers that have more bits than their column's, and why."""
    rows = [
        [*_place(cell), escape.code(x.name), *map(escape.text, (x.precision, x.reason)), _line(x)]
        for cell in matrix.by_place(results).values()
        for x in (cell.quantisation.kept if cell.quantisation else ())
    ]
    table = tables.table(
        ["Example", "Converter", "Layer", "Kept as", "Why", "Line"], rows[:_MOST_KEPT]
    )
    return table + (f"\n\nresults.json has all {len(rows):,}." if len(rows) > _MOST_KEPT else "")


def candidates(search: SearchResult) -> str:
    """The recipes that a search tried."""
    rows = [
        [
            escape.text(each.title),
            "chosen" if each.chosen else "qualifies" if each.meets else "",
            words.size(each.artifact_bytes),
            words.duration(each.seconds),
            words.precise(each.value),
        ]
        for each in search.candidates
    ]
    return tables.table(["Recipe", "", "Size", "A batch", "Metric"], rows, "right", labels=2)


def sensitive(search: SearchResult) -> str:
    """The layers that cause the most error."""
    rows = [
        [escape.code(x.name), _line(x), escape.text(x.precision), f"{x.share:.1%}"]
        for x in search.sensitive
    ]
    return tables.table(
        ["Layer", "Line", "Precision", "Share of the error"], rows, "right", labels=3
    )


def _line(layer: KeptLayer | Sensitivity) -> str:
    return escape.code(layer.source) if layer.source else ""


def _place(cell: CellResult) -> list[str]:
    return [escape.code(cell.example), escape.code(cell.converter)]
