"""A search's recipes: their size and their latency against the metric."""

from __future__ import annotations

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxcross.reports import words
from jaxcross.reports.plots import canvas, style
from jaxcross.reports.results import MetricResult, SearchResult


def draw(search: SearchResult, metric: MetricResult | None) -> Figure:
    """Two panels that share the metric's axis."""
    figure, left = canvas.new_axes(7, 2.6)
    left.set_position((0, 0, 0.47, 1))
    right = figure.add_axes((0.53, 0, 0.47, 1), sharey=left)
    right.tick_params(labelleft=False)
    panels = (left, "artifact_bytes", "Size", "B"), (right, "seconds", "Time for a batch", "s")
    for axes, name, title, unit in panels:
        for index, kind in enumerate(("qualifies", "does not", "chosen")):
            found = [c for c in search.candidates if (2 if c.chosen else 1 - c.meets) == index]
            if found:
                points = [getattr(c, name) for c in found], [c.value for c in found]
                axes.plot(*points, linestyle="", label=kind, **canvas.marker(index))
        if metric:
            axes.axhline(metric.limit, color=style.COLOURS[3], linewidth=1, label="limit")
        axes.set_xlim(0, 1.1 * max(getattr(c, name) for c in search.candidates) or 1)
        axes.xaxis.set(major_formatter=EngFormatter(unit), major_locator=MaxNLocator(4))
        axes.set_xlabel(title)
        axes.grid()
    left.ticklabel_format(axis="y", useOffset=False)
    left.set_ylabel(f"{words.brief(metric.name, 30) if metric else 'Metric'}, when tuning")
    right.legend(loc="upper left", bbox_to_anchor=(1.02, 1), borderaxespad=0)
    return figure
