"""The error along a model's layers, where it builds up and no one operation is at fault."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jaxcross.reports import words
from jaxcross.reports.plots import chart, style

_MAX_LABELS = 24


def draw(layer_errors: Sequence[tuple[str, float]]) -> str:
    """Draws the layers from top to bottom, against their error as a multiple of the tolerance."""
    count = len(layer_errors)
    named = range(count - 1, -1, -math.ceil(count / _MAX_LABELS))
    ticks = {float(index): style.label(layer_errors[index][0]) for index in named}
    y = chart.ChartAxis("", count - 0.5, -0.5, ticks, max(100, 16 * len(named)))
    errors = [style.on_log_scale(error) for _, error in layer_errors]
    title = "Error over tolerance. Right of the line fails."
    points = [(error, index) for index, error in enumerate(errors)]
    series = chart.Series("", 0, points, lines=[points])
    return chart.draw(y, (chart.log_axis(title, errors, words.number, 440, 1), [series]))
