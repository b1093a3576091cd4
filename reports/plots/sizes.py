"""Each cell's size, over the median of its example's, against its signal-to-noise ratio."""

from __future__ import annotations

import math
from dataclasses import dataclass

from jaxcross.reports import matrix, words
from jaxcross.reports.plots import style
from jaxcross.reports.results import Results

# Equal outputs have no noise. Drawn where they belong, they would squeeze all the others.
_TOP_DB, _BOTTOM_DB, _STEP_DB = 160, -20, 20
_WIDTH, _HEIGHT = 520, 280


@dataclass(frozen=True)
class _Series:
    """A converter's points, in pixels. Points that coincide are drawn once."""

    label: str
    colour: str
    shape: str
    passing: list[tuple[int, int]]
    failing: list[tuple[int, int]]


def draw(results: Results) -> str:
    """Returns the plot's SVG text."""
    points = _points(results)
    every = [point for some in points.values() for point in some]
    left = min([0.45, *(ratio / 1.15 for ratio, _, _ in every)])
    right = max([2.2, *(ratio * 1.15 for ratio, _, _ in every)])
    bottom = int(min([0, *(db for _, db, _ in every)])) - 6

    def x(ratio: float) -> int:
        return round(_WIDTH * math.log(ratio / left) / math.log(right / left))

    def y(db: float) -> int:
        return round(_HEIGHT * (_TOP_DB + 6 - db) / (_TOP_DB + 6 - bottom))

    series = []
    for index, (label, some) in enumerate(zip(style.labels(points), points.values(), strict=True)):
        colour, shape = style.marker(index)
        passing, failing = (
            sorted({(x(ratio), y(db)) for ratio, db, ok in some if ok == wanted})
            for wanted in (True, False)
        )
        series += [_Series(label, colour, style.SHAPES[shape], passing, failing)] if some else []
    times = "\N{MULTIPLICATION SIGN}"
    return style.from_template(
        "sizes",
        plot_width=_WIDTH,
        plot_height=_HEIGHT,
        legend_width=max((len(each.label) for each in series), default=0) * style.CHARACTER_WIDTH,
        series=series,
        across=[(x(tick), words.number(tick, times)) for tick in _log_ticks(left, right)],
        down=[(y(db), db) for db in range(_TOP_DB, bottom, -_STEP_DB)],
        top_db=_TOP_DB,
    )


def _log_ticks(left: float, right: float) -> list[float]:
    span = right / left
    factors = (1, 2, 5) if span < 500 else (1,)
    ticks = (f * 10.0**power for power in range(-6, 13, 1 if span < 1e8 else 3) for f in factors)
    return [tick for tick in ticks if left <= tick <= right]


def _points(results: Results) -> dict[str, list[tuple[float, float, bool]]]:
    """For each converter: relative size, decibels, and whether the cell is acceptable."""
    usual = {}
    for example, cells in matrix.by_row(results).items():
        if sizes := sorted(cell.artifact_bytes for cell in cells if cell.artifact_bytes):
            usual[example] = sizes[len(sizes) // 2]
    return {
        name: [
            (
                style.on_log_scale(cell.artifact_bytes / usual[cell.example]),
                min(cell.accuracy.snr_db, _TOP_DB)
                if cell.accuracy.snr_db > _BOTTOM_DB
                else _BOTTOM_DB,
                cell.status.is_ok,
            )
            for cell in cells
            if cell.artifact_bytes and cell.accuracy and cell.accuracy.snr_db is not None
        ]
        for name, cells in matrix.by_column(results).items()
    }
