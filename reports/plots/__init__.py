"""The report's SVG plots, which the templates in templates/report/plots/ draw."""

from __future__ import annotations

from collections.abc import Iterator

from jaxcross.reports import ranking
from jaxcross.reports.files import slug
from jaxcross.reports.plots import heat_map, latency, layers, search, sizes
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
    plots = dict(_plots_of_run(results))
    for name, errors in list(_layer_errors(results))[:MAX_LAYER_PLOTS]:
        plots[name] = layers.draw(errors)
    for cell in results.cells:
        if cell.search and cell.search.candidates:
            plots[search_plot_name(cell)] = search.draw(cell.search, cell.metric)
    return plots


def _plots_of_run(results: Results) -> Iterator[tuple[str, str]]:
    measured = [(cell, cell.accuracy) for cell in results.cells if cell.accuracy]
    if len(results.cells) > 1 and any(a.error_ratio is not None for _, a in measured):
        yield "errors", heat_map.draw(results)
    if len({c.converter for c, a in measured if a.snr_db is not None and c.artifact_bytes}) > 1:
        yield "size", sizes.draw(results)
    if any(t and t.jax_ratio for t in map(ranking.true_timing, results.cells)):
        yield "latency", latency.draw(results)


def _layer_errors(results: Results) -> Iterator[tuple[str, tuple[tuple[str, float], ...]]]:
    for cell in results.cells:
        for index, finding in enumerate(cell.findings):
            if finding.layer_errors:
                yield layers_plot_name(cell, index), finding.layer_errors
