"""The matrix as a heat map of error relative to tolerance."""

from __future__ import annotations

import math

from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from jaxcross.reports import matrix
from jaxcross.reports.plots import canvas
from jaxcross.reports.results import CellResult, Results, Status

_LOW, _HIGH = 1e-3, 1e3
# Blues are within the tolerance and oranges beyond it, with a step at 1. All are light enough
# for dark figures on them, in either theme.
_SCALE = [(0, "#deebf7"), (0.5, "#6baed6"), (0.5, "#fdd0a2"), (1, "#f16913")]
_FIGURES = "#101418"
_WORDS = {
    Status.PASS: "yes",
    Status.CONVERTED: "not run",
    Status.MODEL_ERROR: "model",
    Status.UNAVAILABLE: "n/a",
}
_CELL_WIDTH, _CELL_HEIGHT = 0.62, 0.22
_MAX_COLUMNS = 20


def draw(results: Results) -> Figure:
    """The heat map. Of a large table it shows the rows with the largest errors."""
    cells = matrix.by_place(results)
    worst = {
        name: max((_ratio(cell) or 0 for cell in row), default=0)
        for name, row in matrix.by_row(results).items()
    }
    shown = set(sorted(worst, key=lambda name: -worst[name])[: canvas.MAX_ROWS])
    rows = [name for name in worst if name in shown]
    columns = [column.name for column in results.converters][:_MAX_COLUMNS]
    width, height = _CELL_WIDTH * len(columns), _CELL_HEIGHT * len(rows)
    figure, axes = canvas.new_axes(width, height)
    colours = LinearSegmentedColormap.from_list("error", _SCALE)
    norm = LogNorm(_LOW, _HIGH)

    values = [[math.nan] * len(columns) for _ in rows]
    for y, row in enumerate(rows):
        for x, column in enumerate(columns):
            if (cell := cells.get((row, column))) is None:
                continue
            if (ratio := _ratio(cell)) is not None:
                values[y][x] = min(max(ratio, _LOW), _HIGH)
            mark = _WORDS.get(cell.status, "NO") if ratio is None else _figure(ratio)
            axes.text(
                x + 0.5,
                y + 0.5,
                f"{mark}?" if matrix.caveat_kinds(cell) else mark,
                color=canvas.INK if ratio is None else _FIGURES,
                weight="bold" if cell.status.blames_converter else "normal",
                size=7.5,
                ha="center",
                va="center_baseline",
                in_layout=False,
            )
    axes.pcolormesh(values, cmap=colours, norm=norm, edgecolors=canvas.PAPER, linewidth=1)
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0), frame_on=False)
    axes.xaxis.tick_top()
    axes.set_xticks([x + 0.5 for x in range(len(columns))], canvas.labels(columns))
    axes.set_yticks([y + 0.5 for y in range(len(rows))], canvas.labels(rows))
    axes.tick_params(length=0)
    for label in axes.get_xticklabels():
        label.set(rotation=35, ha="left", rotation_mode="anchor")

    key = figure.add_axes((0, -0.3 / height, max(1, 3 / width), 0.1 / height))
    title = "Largest error over tolerance. Bold: the cell fails."
    if matrix.with_caveats(results):
        title += "\n?: it passes with a caveat."
    if len(rows) < len(worst):
        title += f"\nThe {len(rows)} examples with the largest errors, of {len(worst):,}."
    if len(columns) < len(results.converters):
        title += f"\nThe first {len(columns)} converters."
    steps = [10 ** (half / 2) for half in range(-6, 7)]
    scale = ScalarMappable(norm, colours)
    bar = figure.colorbar(scale, key, orientation="horizontal", label=title, boundaries=steps)
    bar.set_ticks([_LOW, 0.1, 1, 10, _HIGH], labels=["≤0.001", "0.1", "1", "10", "≥1000"])
    key.xaxis.set_minor_locator(NullLocator())
    return figure


def _ratio(cell: CellResult) -> float | None:
    ratio = cell.accuracy.error_ratio if cell.accuracy else None
    return ratio if ratio is not None and math.isfinite(ratio) else None


def _figure(ratio: float) -> str:
    if 0 < ratio < _LOW:
        return f"<{_LOW}"
    if ratio < 0.1:
        return f"{ratio:.1g}"
    return f"{ratio:.2g}" if ratio < 99.5 else f"{ratio:.0f}" if ratio < 1e5 else f"{ratio:.0e}"
