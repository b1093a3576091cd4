"""The error along a model's layers, where it builds up and no one operation is at fault."""

from __future__ import annotations

import math
from collections.abc import Sequence

from matplotlib.figure import Figure

from jaxcross.reports import words
from jaxcross.reports.plots import canvas, style

_MAX_LABELS = 24


def draw(layer_errors: Sequence[tuple[str, float]]) -> Figure:
    """The layers from top to bottom, against their error as a multiple of the tolerance."""
    count = len(layer_errors)
    named = range(count - 1, -1, -math.ceil(count / _MAX_LABELS))
    figure, axes = canvas.new_axes(5, max(1.2, 0.2 * len(named)))
    errors = [style.on_log_scale(error) for _, error in layer_errors]
    axes.plot(errors, range(count), markersize=3, **canvas.marker(0))
    axes.axvline(1, color=style.COLOURS[3], linewidth=1)
    axes.set_yticks(named, style.labels(layer_errors[index][0] for index in named))
    axes.set(xscale="log", ylim=(count - 0.5, -0.5))
    axes.set_xlabel("Error over tolerance. Right of the line fails.")
    axes.grid()
    canvas.plain_log_ticks(axes.xaxis, words.number)
    return figure
