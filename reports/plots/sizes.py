"""Each cell's size, over the median of its example's, against its signal-to-noise ratio."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from jaxcross.reports import matrix
from jaxcross.reports.plots import chart, style
from jaxcross.reports.results import CellResult, Results

# Equal outputs have no noise. Drawn where they belong, they would squeeze all the others.
_TOP_DB, _BOTTOM_DB, _STEP_DB = 160, -20, 20


def draw(results: Results) -> str:
    """Returns the plot's SVG text."""
    medians = _median_sizes(results)
    series = []
    for index, (name, cells) in enumerate(matrix.by_column(results).items()):
        passing = _points((cell for cell in cells if cell.status.is_ok), medians)
        failing = _points((cell for cell in cells if not cell.status.is_ok), medians)
        if passing or failing:
            series.append(chart.Series(style.label(name), index, passing, failing))
    every = [point for each in series for point in (*each.points, *each.hollow)]
    bottom = int(min([0, *(db for _, db in every)])) - 6
    ticks = {float(db): str(db) for db in range(_TOP_DB, bottom, -_STEP_DB)}
    y = chart.ChartAxis(
        f"Signal to noise in dB ({_TOP_DB}: or better)", bottom, _TOP_DB + 6, ticks, 280
    )
    title = "Artifact size over the median for its example. Hollow: the cell fails."
    x = chart.log_axis(title, [ratio for ratio, _ in every], style.times, 520)
    return chart.draw(y, (x, series))


def _median_sizes(results: Results) -> dict[str, int]:
    medians = {}
    for example, cells in matrix.by_row(results).items():
        if sizes := sorted(cell.artifact_bytes for cell in cells if cell.artifact_bytes):
            medians[example] = sizes[len(sizes) // 2]
    return medians


def _points(cells: Iterable[CellResult], medians: Mapping[str, int]) -> list[chart.Point]:
    """Returns relative sizes and decibels, rounded so that a large run draws each spot once."""
    points = set()
    for cell in cells:
        if cell.artifact_bytes and cell.accuracy and (db := cell.accuracy.snr_db) is not None:
            ratio = style.on_log_scale(cell.artifact_bytes / medians[cell.example])
            db = round(min(db, _TOP_DB)) if db > _BOTTOM_DB else _BOTTOM_DB
            points.add((float(f"{ratio:.3g}"), float(db)))
    return sorted(points)
