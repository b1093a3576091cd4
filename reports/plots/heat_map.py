"""The matrix as a heat map of error relative to tolerance."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass

from jaxcross.reports import columns, matrix
from jaxcross.reports.plots import style
from jaxcross.reports.results import CellResult, Results, Status

# The most that each colour stands for. Blues are within the tolerance and oranges beyond it. All
# are light enough for dark figures on them, in either theme.
_LIMITS = (1e-3, 1e-2, 0.1, 1, 10, 100, 1e3)
_COLOURS = ("#eff3ff", "#c6dbef", "#9ecae1", "#6baed6", "#fdd0a2", "#fdae6b", "#fd8d3c", "#f16913")
_WORDS = {
    Status.PASS: "yes",
    Status.CONVERTED: "not run",
    Status.MODEL_ERROR: "model",
    Status.UNAVAILABLE: "n/a",
}
_MAX_COLUMNS = 20


@dataclass(frozen=True)
class _Tile:
    text: str
    colour: str | None
    bold: bool


def draw(results: Results) -> str:
    """The heat map. Of a large table it shows the rows with the largest errors."""
    cells = matrix.by_place(results)
    worst = {
        name: max((_ratio(cell) or 0 for cell in row), default=0)
        for name, row in matrix.by_row(results).items()
    }
    shown = set(sorted(worst, key=lambda name: -worst[name])[: style.MAX_ROWS])
    rows = [name for name in worst if name in shown]
    names = list(columns.by_name(results))[:_MAX_COLUMNS]
    remarks = ["Largest error over tolerance. Bold: the cell fails."]
    if matrix.with_caveats(results):
        remarks.append("?: it passes with a caveat.")
    if len(rows) < len(worst):
        remarks.append(f"The {len(rows)} examples with the largest errors, of {len(worst):,}.")
    if len(names) < len(results.converters):
        remarks.append(f"The first {len(names)} converters.")
    row_labels, column_labels = list(map(style.label, rows)), list(map(style.label, names))
    return style.from_template(
        "heat_map",
        rows=row_labels,
        columns=column_labels,
        row_width=max(map(len, row_labels), default=0) * style.CHARACTER_WIDTH,
        column_width=max(map(len, column_labels), default=0) * style.CHARACTER_WIDTH,
        tiles=[[_tile(cells.get((row, name))) for name in names] for row in rows],
        colours=_COLOURS,
        limits=[f"{limit:g}" for limit in _LIMITS],
        remarks=remarks,
    )


def _tile(cell: CellResult | None) -> _Tile:
    if cell is None:
        return _Tile("", None, False)
    ratio = _ratio(cell)
    mark = _WORDS.get(cell.status, "NO") if ratio is None else _figure(ratio)
    return _Tile(
        f"{mark}?" if matrix.caveat_kinds(cell) else mark,
        None if ratio is None else _COLOURS[bisect.bisect_left(_LIMITS, ratio)],
        cell.status.blames_converter,
    )


def _ratio(cell: CellResult) -> float | None:
    ratio = cell.accuracy.error_ratio if cell.accuracy else None
    return ratio if ratio is not None and math.isfinite(ratio) else None


def _figure(ratio: float) -> str:
    if 0 < ratio < _LIMITS[0]:
        return f"<{_LIMITS[0]}"
    if ratio < 0.1:
        return f"{ratio:.1g}"
    return f"{ratio:.2g}" if ratio < 99.5 else f"{ratio:.0f}" if ratio < 1e5 else f"{ratio:.0e}"
