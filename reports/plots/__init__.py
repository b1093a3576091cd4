"""The report's SVG plots.

matplotlib takes a second to import and another to draw, which is longer than a cached run. So
templates draw the two plots that nearly every run has, and matplotlib draws the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from jaxcross.reports import ranking
from jaxcross.reports.files import slug
from jaxcross.reports.plots import heat_map, sizes
from jaxcross.reports.results import CellResult, Results

MAX_LAYER_PLOTS = 20


def layers_plot_name(cell: CellResult, index: int) -> str:
    """The name of the plot that belongs to one of a cell's findings."""
    return f"layers-{slug(cell.example)}-{slug(cell.converter)}-{index + 1}"


def search_plot_name(cell: CellResult) -> str:
    """The name of the plot of a cell's search."""
    return f"search-{slug(cell.example)}-{slug(cell.converter)}"


def draw_plots(results: Results) -> dict[str, str]:
    """Returns the SVG text of each plot that has something to compare, by name."""
    return _from_templates(results) | _from_matplotlib(results)


def _from_templates(results: Results) -> dict[str, str]:
    measured = [(cell, cell.accuracy) for cell in results.cells if cell.accuracy]
    plots = {}
    if len(results.cells) > 1 and any(a.error_ratio is not None for _, a in measured):
        plots["errors"] = heat_map.draw(results)
    if len({c.converter for c, a in measured if a.snr_db is not None and c.artifact_bytes}) > 1:
        plots["size"] = sizes.draw(results)
    return plots


def _from_matplotlib(results: Results) -> dict[str, str]:
    has_latency = any(t and t.jax_ratio for t in map(ranking.true_timing, results.cells))
    layered = list(_layer_errors(results))[:MAX_LAYER_PLOTS]
    searched = [(c, c.search) for c in results.cells if c.search and c.search.candidates]
    if not (has_latency or layered or searched):
        return {}

    from jaxcross.reports.plots import canvas, latency, layers, search

    plots = {"latency": canvas.to_svg(partial(latency.draw, results))} if has_latency else {}
    for name, errors in layered:
        plots[name] = canvas.to_svg(partial(layers.draw, errors))
    for cell, found in searched:
        plots[search_plot_name(cell)] = canvas.to_svg(partial(search.draw, found, cell.metric))
    return plots


def _layer_errors(results: Results) -> Iterator[tuple[str, tuple[tuple[str, float], ...]]]:
    for cell in results.cells:
        for index, finding in enumerate(cell.findings):
            if finding.layer_errors:
                yield layers_plot_name(cell, index), finding.layer_errors
