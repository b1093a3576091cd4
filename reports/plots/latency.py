"""Each runtime's median latency over jitted JAX's, with its spread as a bar."""

from __future__ import annotations

from jaxcross.reports import matrix, ranking
from jaxcross.reports.plots import chart, style
from jaxcross.reports.results import Results


def draw(results: Results) -> str:
    """Returns the plot's SVG text. Each example is a row, in which each converter has a lane."""
    ratios = _ratios(results)
    examples = list(dict.fromkeys(example for example, _ in ratios))
    rows, lanes = examples[: style.MAX_ROWS], len(results.converters)
    series = []
    for lane, column in enumerate(results.converters):
        offset = 0.7 * ((lane + 0.5) / lanes - 0.5)
        bars = [
            [(ratio, index + offset) for ratio in ratios[row, column.name]]
            for index, row in enumerate(rows)
            if (row, column.name) in ratios
        ]
        if bars:
            medians = [median for _, median, _ in bars]
            series.append(chart.Series(style.label(column.name), lane, medians, lines=bars))
    ticks = {float(index): style.label(row) for index, row in enumerate(rows)}
    y = chart.ChartAxis(
        "", len(rows) - 0.5, -0.5, ticks, max(len(rows) * min(18 + 2 * lanes, 40), 100)
    )
    drawn = [ratio for each in series for bar in each.lines for ratio, _ in bar]
    title = "Median latency over jitted JAX's. Left of the line is faster."
    cut = f"The first {len(rows)} examples of {len(examples):,}." if rows != examples else ""
    return chart.draw(y, (chart.log_axis(title, drawn, style.times, 520, 1), series), caption=cut)


def _ratios(results: Results) -> dict[matrix.Place, list[float]]:
    """Returns each timed cell's 25th, 50th and 75th percentiles, over JAX's median."""
    found = {}
    for place, cell in matrix.by_place(results).items():
        if (timing := ranking.true_timing(cell)) and timing.jax_ratio:
            scale = timing.jax_ratio / (timing.median_seconds or 1)
            ratios = timing.p25_seconds * scale, timing.jax_ratio, timing.p75_seconds * scale
            found[place] = list(map(style.on_log_scale, ratios))
    return found
