"""The colours, shapes and labels that all plots share."""

from __future__ import annotations

from jaxcross.reports import words
from jaxcross.reports.files import SIGNATURE
from jaxcross.reports.templating import render_template

PAPER, INK, RULE = "#ffffff", "#1f2328", "#d1d9e0"
DARK = {PAPER: "#0d1117", INK: "#e6edf3", RULE: "#3d444d"}

# Okabe and Ito's colours, which people with colour blindness tell apart, less the two that
# vanish on white or on black. Shapes, as SVG paths, tell the rest apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#8c8c8c")
SHAPES = (
    "m-4 0a4 4 0 0 0 8 0a4 4 0 0 0-8 0z",
    "m-3.5-3.5h7v7h-7z",
    "m0-4l4 8h-8z",
    "m0-5l5 5l-5 5l-5-5z",
    "m0 4l4-8h-8z",
    "m-4 0l8 4v-8z",
)

# More rows than this cannot be read in a picture. The tables and results.csv hold them all.
MAX_ROWS = 120
# In pixels, of the templates' fixed-width font.
CHARACTER_WIDTH = 6.7


def label(name: str) -> str:
    """Cuts a name so that it fits beside an axis."""
    return words.brief(name, 48)


def times(ratio: float) -> str:
    """Labels a ratio with a multiplication sign."""
    return words.number(ratio, "\N{MULTIPLICATION SIGN}")


def marker(index: int) -> tuple[str, str]:
    """The colour and shape of the converter in that column, the same in every plot."""
    return COLOURS[index % len(COLOURS)], SHAPES[index % len(SHAPES)]


def on_log_scale(value: float) -> float:
    """The nearest value that a logarithmic axis can show."""
    return min(value, 1e12) if value > 1e-6 else 1e-6 if value <= 1e-6 else 1e12


def bounded(value: float) -> float:
    """The nearest value that a linear axis can show."""
    return min(value, 1e100) if value > -1e100 else -1e100


def from_template(name: str, **variables: object) -> str:
    """The SVG text of a plot in templates/report/plots/."""
    colours = {"paper": PAPER, "ink": INK, "rule": RULE}
    text = render_template(f"report/plots/{name}.svg.jinja", light=colours, dark=DARK, **variables)
    return f"{text}{SIGNATURE}\n"
