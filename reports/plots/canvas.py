"""matplotlib in our style, with SVG that follows the reader's light or dark theme."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from jaxcross.reports.files import SIGNATURE
from jaxcross.reports.plots import style
from jaxcross.reports.plots.style import INK, PAPER, RULE

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxcross",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial"],
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": RULE,
    "axes.facecolor": PAPER,
    "axes.axisbelow": True,
    "figure.facecolor": PAPER,
    "grid.color": RULE,
    "grid.linewidth": 0.5,
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
}


def to_svg(draw: Callable[[], Figure]) -> str:
    """Draws a figure in our style, whatever the user's matplotlibrc says."""
    text = io.StringIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # The reader's browser draws the text, so a glyph that is missing here does not matter.
        warnings.filterwarnings("ignore", "Glyph")
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure = draw()
        # Measured here, as `bbox_inches="tight"` would draw everything twice.
        bounds = figure.get_tightbbox().padded(0.15)
        figure.savefig(text, format="svg", bbox_inches=bounds, metadata=metadata)
    # The background is opaque, so a viewer that ignores these rules still shows a legible plot.
    rules = "".join(
        f'[style*="{paint}: {light}"]{{{paint}:{dark}!important}}'
        for light, dark in style.DARK.items()
        for paint in ("fill", "stroke")
    )
    dark_theme = f"@media (prefers-color-scheme: dark){{{rules}}}</style>"
    return f"{text.getvalue().replace('</style>', dark_theme, 1)}{SIGNATURE}\n"


def new_axes(width: float, height: float) -> tuple[Figure, Axes]:
    """Axes of the given size in inches. Labels go around them, and the picture grows to fit."""
    figure = Figure(figsize=(width, height), dpi=72)
    FigureCanvasSVG(figure)
    return figure, figure.add_axes((0, 0, 1, 1))


def marker(index: int) -> dict[str, Any]:
    """`style.marker`, as arguments of `Axes.plot`."""
    return dict(zip(("color", "marker"), style.marker(index), strict=True))


def plain_log_ticks(axis: Axis, show: Callable[[float], str]) -> None:
    """Labels a logarithmic axis with plain numbers."""
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))
    axis.set_minor_locator(NullLocator())
