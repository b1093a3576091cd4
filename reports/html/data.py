"""The data that the HTML page's script filters, sorts and plots."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from jaxcross.reports import answers, causes, columns, matrix, ranking, words
from jaxcross.reports.html import details
from jaxcross.reports.kept import KeptFiles
from jaxcross.reports.results import CellResult, Results, Status

_Packed: TypeAlias = "int | list[_Packed]"

# The kind of a cell, which the page filters and colours by, and its mark.
_KINDS = {
    Status.CONVERTED: ("other", "converted"),
    Status.MODEL_ERROR: ("other", "model error"),
    Status.UNAVAILABLE: ("other", "unavailable"),
}


class _Strings:
    """Each text once. Ten thousand cells have few labels and messages between them."""

    def __init__(self) -> None:
        self.indices: dict[str, int] = {}

    def pack(self, value: details.Texts) -> _Packed:
        """The same nested lists, with an index in the place of each text."""
        if isinstance(value, str):
            return self.indices.setdefault(value, len(self.indices))
        return [self.pack(item) for item in value]


def of(
    results: Results, models: Sequence[answers.Answer], found: Sequence[causes.Cause]
) -> dict[str, object]:
    """The columns, and the rows with their cells. A cell without a result is null."""
    strings, cells, of_cell = _Strings(), matrix.by_place(results), causes.by_place(found)
    ordered, kept = columns.by_name(results), KeptFiles(results)
    rows = {row.name: row for row in results.examples}

    def one(answer: answers.Answer, converter: str) -> dict[str, object] | None:
        if (cell := cells.get((answer.example, converter))) is None:
            return None
        own = of_cell.get((cell.example, converter), [])
        changes = [change for change in answer.changes if change.converter == converter]
        blocks = details.blocks(results, rows[cell.example], cell, own, changes, kept)
        fields = {
            **_figures(cell),
            "changed": bool(changes) or None,
            "lossy": details.is_lossy(results, cell) or None,
            "slow": bool(cell.slow) or None,
            "metricName": words.one_line(cell.metric.name) if cell.metric else None,
            "causes": {cause.number: strings.pack(case.advice) for cause, case in own} or None,
            "texts": strings.pack([*_kind(cell), cell.status.value, blocks]),
        }
        return {name: value for name, value in fields.items() if value is not None}

    return {
        "columns": [
            {
                "name": words.one_line(column.name),
                "format": words.one_line(column.format_title),
                "precision": words.one_line(column.precision),
                "runtime": words.one_line(column.runtime_title),
            }
            for column in ordered.values()
        ],
        "rows": [
            {
                "name": words.one_line(answer.example),
                "outlook": answer.outlook.value,
                "where": words.one_line(answer.where),
                "cells": [one(answer, converter) for converter in ordered],
            }
            for answer in sorted(models, key=answers.urgency)
        ],
        "strings": list(map(words.printable, strings.indices)),
    }


def _kind(cell: CellResult) -> tuple[str, str]:
    if cell.status == Status.PASS:
        return ("caveat", "YES?") if cell.caveats else ("yes", "YES")
    return _KINDS.get(cell.status, ("no", "NO"))


def _figures(cell: CellResult) -> dict[str, float | None]:
    timing, accuracy = ranking.true_timing(cell), cell.accuracy
    figures = {
        "latency": timing.median_seconds if timing else None,
        "p25": timing.p25_seconds if timing else None,
        "p75": timing.p75_seconds if timing else None,
        "metric": cell.metric.value if cell.metric else None,
        "metricLimit": cell.metric.limit if cell.metric else None,
        "error": accuracy.error_ratio if accuracy else None,
        "snr": accuracy.snr_db if accuracy else None,
    }
    return {"size": cell.artifact_bytes} | {
        name: float(f"{min(value, 1e300):.5g}")
        for name, value in figures.items()
        if value is not None and math.isfinite(value)
    }
