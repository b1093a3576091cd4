"""The pass-rate badge."""

from __future__ import annotations

from jaxcross.reports import matrix, words
from jaxcross.reports.files import SIGNATURE
from jaxcross.reports.results import Results
from jaxcross.reports.templating import render_template

_GREEN, _AMBER, _RED = "#1a7f37", "#9a6700", "#cf222e"


def badge(results: Results) -> str:
    """An SVG badge. It is green only for a whole run that passes cleanly or meets its gate."""
    passed, total = matrix.passes(results.cells), len(matrix.places(results))
    value = f"{passed}/{total} pass{words.caveat_count(results.cells)}"
    if not results.complete:
        value, colour = f"{value}, incomplete", _RED
    elif matrix.checks_nothing(results):
        colour = _RED
    elif results.gate:
        colour = _GREEN if results.gate.passed else _RED
    else:
        clean = passed - len(matrix.with_caveats(results))
        colour = _GREEN if clean == total else _AMBER if 2 * passed >= total else _RED
    return f"{render_template('report/badge.svg.jinja', value=value, colour=colour)}{SIGNATURE}\n"
