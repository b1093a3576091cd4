"""Each runtime's latency against jitted JAX's."""

from __future__ import annotations

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcross.reports import matrix, ranking, words
from jaxcross.reports.plots import canvas, style
from jaxcross.reports.results import Results

_LEGEND_LINE = 0.19  # Inches.


def draw(results: Results) -> Figure:
    """Each runtime's median latency over jitted JAX's, with its spread as a bar."""
    timed = {
        place: (timing, timing.jax_ratio)
        for place, cell in matrix.by_place(results).items()
        if (timing := ranking.true_timing(cell)) and timing.jax_ratio
    }
    examples = list(dict.fromkeys(example for example, _ in timed))
    rows = examples[: style.MAX_ROWS]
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
                    (y + 0.7 * ((index + 0.5) / lanes - 0.5), *map(style.on_log_scale, ratios))
                )
        if points:
            ys, medians, lows, highs = zip(*points, strict=True)
            look = canvas.marker(index)
            axes.hlines(ys, lows, highs, color=look["color"], linewidth=1)
            axes.plot(medians, ys, linestyle="", markersize=4.5, label=column.name, **look)
    axes.axvline(1, color=style.INK, linewidth=0.8, zorder=1)
    axes.set_yticks(range(len(rows)), style.labels(rows))
    for y in range(1, len(rows)):
        axes.axhline(y - 0.5, color=style.RULE, linewidth=0.5, zorder=0)
    title = "Median latency over jitted JAX's. Left of the line is faster."
    if len(rows) < len(examples):
        title += f"\nThe first {len(rows)} examples of {len(examples):,}."
    axes.set(xscale="log", xlabel=title, ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(labeltop=len(rows) > 12)
    axes.grid(axis="x")
    _finish(axes)
    return figure


def _finish(axes: Axes) -> None:
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.45), max(high, 2.2))
    canvas.plain_log_ticks(axes.xaxis, lambda value: words.number(value, "\N{MULTIPLICATION SIGN}"))
    lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    names = style.labels(str(line.get_label()) for line in lines)
    axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1.01, 1), borderaxespad=0)
