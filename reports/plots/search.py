"""A search's recipes: their size and their latency against the metric."""

from __future__ import annotations

from collections.abc import Callable

from jaxcross.reports import matrix, words
from jaxcross.reports.plots import chart, style
from jaxcross.reports.results import Candidate, MetricResult, SearchResult

_KINDS = ("qualifies", "does not", "chosen")


def draw(search: SearchResult, metric: MetricResult | None) -> str:
    """Draws two panels that share the metric's axis."""
    kinds = matrix.group(search.candidates, lambda c: 2 if c.chosen else 0 if c.meets else 1)

    def panel(
        title: str, measure: Callable[[Candidate], float], label: Callable[[float], str]
    ) -> tuple[chart.ChartAxis, list[chart.Series]]:
        series = []
        for kind, candidates in sorted(kinds.items()):
            points = [(style.bounded(measure(c)), style.bounded(c.value)) for c in candidates]
            series.append(chart.Series(_KINDS[kind], kind, points))
        return chart.linear_axis(title, [0, *map(measure, search.candidates)], label, 300), series

    title = f"{words.brief(metric.name, 20) if metric else 'Metric'}, when tuning"
    values = [candidate.value for candidate in search.candidates]
    return chart.draw(
        chart.linear_axis(title, values, words.precise, 230, metric.limit if metric else None),
        panel("Size", lambda candidate: candidate.artifact_bytes, words.size),
        panel("Time for a batch", lambda candidate: candidate.seconds, words.duration),
        caption="The line is the metric's limit." if metric else "",
    )
