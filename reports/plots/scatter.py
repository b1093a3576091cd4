"""The plots that set runtimes side by side: latency against JAX, and size against accuracy."""

from __future__ import annotations

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcross.reports import matrix, words
from jaxcross.reports.plots import canvas
from jaxcross.reports.results import Results

# Equal outputs have no noise. Drawn where they belong, they would squeeze all the others.
_TOP_DB = 160
_LEGEND_LINE = 0.19  # Inches.


def latency(results: Results) -> Figure:
    """Each runtime's median latency over jitted JAX's, with its spread as a bar."""
    timed = {
        place: (cell.timing, cell.timing.jax_ratio)
        for place, cell in matrix.by_place(results).items()
        if cell.timing and cell.timing.jax_ratio
    }
    examples = list(dict.fromkeys(example for example, _ in timed))
    rows = examples[: canvas.MAX_ROWS]
    lanes = len(results.converters)
    height = len(rows) * min(0.2 + 0.02 * lanes, 0.45)
    figure, axes = canvas.new_axes(6, max(height, 1.2, _LEGEND_LINE * lanes))
    for index, column in enumerate(results.converters):
        points = []
        for y, row in enumerate(rows):
            if (row, column.name) in timed:
                timing, ratio = timed[row, column.name]
                scale = ratio / (timing.median_seconds or 1)
                ratios = (ratio, timing.p25_seconds * scale, timing.p75_seconds * scale)
                points.append(
                    (y + 0.7 * ((index + 0.5) / lanes - 0.5), *map(canvas.on_log_scale, ratios))
                )
        if points:
            ys, medians, lows, highs = zip(*points, strict=True)
            style = canvas.marker(index)
            axes.hlines(ys, lows, highs, color=style["color"], linewidth=1)
            axes.plot(medians, ys, linestyle="", markersize=4.5, label=column.name, **style)
    axes.axvline(1, color=canvas.INK, linewidth=0.8, zorder=1)
    axes.set_yticks(range(len(rows)), canvas.labels(rows))
    for y in range(1, len(rows)):
        axes.axhline(y - 0.5, color=canvas.RULE, linewidth=0.5, zorder=0)
    title = "Median latency over jitted JAX's. Left of the line is faster."
    if len(rows) < len(examples):
        title += f"\nThe first {len(rows)} examples of {len(examples):,}."
    axes.set(xscale="log", xlabel=title, ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(labeltop=len(rows) > 12)
    axes.grid(axis="x")
    _finish(axes)
    return figure


def size_against_accuracy(results: Results) -> Figure:
    """Each cell's size, over the median of its example's, against its signal-to-noise ratio."""
    usual = {}
    for example, cells in matrix.by_row(results).items():
        if sizes := sorted(cell.artifact_bytes for cell in cells if cell.artifact_bytes):
            usual[example] = sizes[len(sizes) // 2]
    figure, axes = canvas.new_axes(6, 3.2)
    for index, (name, cells) in enumerate(matrix.by_column(results).items()):
        # Points that would cover each other are drawn once, which bounds the file's size.
        points = {
            (
                _rounded(canvas.on_log_scale(cell.artifact_bytes / usual[cell.example])),
                round(max(min(cell.accuracy.snr_db, _TOP_DB), -20)),
                cell.status.is_ok,
            )
            for cell in cells
            if cell.artifact_bytes and cell.accuracy and cell.accuracy.snr_db is not None
        }
        style = {"linestyle": "", "markersize": 5.5, "alpha": 0.8, **canvas.marker(index)}
        if points:
            axes.plot([], [], label=name, **style)
        for ok, fill in ((True, "full"), (False, "none")):
            if chosen := sorted(point[:2] for point in points if point[2] == ok):
                axes.plot(*zip(*chosen, strict=True), fillstyle=fill, **style)
    axes.set(
        xscale="log",
        xlabel="Artifact size over the median for its example. Hollow: the cell fails.",
        ylabel=f"Signal to noise in dB ({_TOP_DB}: that or better)",
    )
    axes.grid()
    _finish(axes)
    return figure


def _rounded(ratio: float) -> float:
    return math.exp(round(math.log(ratio) * 50) / 50)


def _finish(axes: Axes) -> None:
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.45), max(high, 2.2))
    canvas.plain_log_ticks(axes.xaxis, lambda value: words.number(value, "\N{MULTIPLICATION SIGN}"))
    lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    names = canvas.labels(str(line.get_label()) for line in lines)
    axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1.01, 1), borderaxespad=0)
