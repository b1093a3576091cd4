"""A chart of points, as SVG: one or more panels that share their vertical axis and a legend."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from jaxcross.reports.plots import style

Point: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class ChartAxis:
    """An axis, from its value at the left or the bottom to its value at the right or the top.

    Attributes:
        ticks: The label of each value that has a grid line.
        length: In pixels.
        limit: A value at which a strong line crosses the panel.
    """

    title: str
    start: float
    end: float
    ticks: dict[float, str]
    length: float
    log: bool = False
    limit: float | None = None

    def pixel(self, value: float) -> int:
        """Returns a value's distance from the start of the axis."""
        scale = math.log if self.log else float
        share = (scale(value) - scale(self.start)) / (scale(self.end) - scale(self.start))
        return round(self.length * share)


@dataclass(frozen=True)
class Series:
    """Points of one colour and shape.

    Attributes:
        label: The name in the legend. A series without one is left out of the legend.
        marker: The index of the colour and shape. See `style.marker`.
        hollow: Further points, which are drawn as outlines.
        lines: Lines to draw, each through its points.
    """

    label: str
    marker: int
    points: Sequence[Point]
    hollow: Sequence[Point] = ()
    lines: Sequence[Sequence[Point]] = ()


def log_axis(
    title: str,
    values: Sequence[float],
    label: Callable[[float], str],
    length: float,
    limit: float | None = None,
) -> ChartAxis:
    """Returns a logarithmic axis for ratios, which holds the values and a factor of 2 around 1."""
    start, end = min([0.52, *values]) / 1.15, max([1.92, *values]) * 1.15
    factors = (1, 2, 5) if end / start < 500 else (1,)
    powers = range(-6, 13, 1 if end / start < 1e8 else 3)
    ticks = (factor * 10.0**power for power in powers for factor in factors)
    labels = {tick: label(tick) for tick in ticks if start <= tick <= end}
    return ChartAxis(title, start, end, labels, length, True, limit)


def linear_axis(
    title: str,
    values: Sequence[float],
    label: Callable[[float], str],
    length: float,
    limit: float | None = None,
) -> ChartAxis:
    """Returns an axis that holds the values and the limit, with a few round numbers as ticks."""
    shown = [style.bounded(value) for value in (*values, *([] if limit is None else [limit]))]
    low, high = min(shown), max(shown)
    margin = max(0.06 * (high - low), 1e-4 * abs(high), 1e-12)
    start, end = low - margin, high + margin
    unit = 10.0 ** math.floor(math.log10((end - start) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 5.01 * unit * factor >= end - start)
    ticks = (index * step for index in range(math.ceil(start / step), math.floor(end / step) + 1))
    labels = {tick: label(tick) for tick in ticks}
    return ChartAxis(title, start, end, labels, length, limit=limit and style.bounded(limit))


def draw(y: ChartAxis, *panels: tuple[ChartAxis, Sequence[Series]], caption: str = "") -> str:
    """Returns the SVG text of panels side by side, each given by its horizontal axis and series."""
    return style.from_template(
        "chart",
        y=y,
        panels=panels,
        caption=caption,
        legend=[series for series in panels[0][1] if series.label],
        marker=style.marker,
        character=style.CHARACTER_WIDTH,
    )
