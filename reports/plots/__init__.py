"""The report's SVG plots. matplotlib takes a second to import, so only a plot to draw does that."""

from __future__ import annotations

from functools import partial

from jaxcross.reports.files import slug
from jaxcross.reports.results import CellResult, Results

MAX_LAYER_PLOTS = 20


def layers_plot_name(cell: CellResult, index: int) -> str:
    """The name of the plot that belongs to one of a cell's findings."""
    return f"layers-{slug(cell.example)}-{slug(cell.converter)}-{index + 1}"


def draw_plots(results: Results) -> dict[str, str]:
    """The SVG text of each plot that has something to compare, by name."""
    measured = [(cell, cell.accuracy) for cell in results.cells if cell.accuracy]
    sized = {c.converter for c, a in measured if a.snr_db is not None and c.artifact_bytes}
    has_errors = len(results.cells) > 1 and any(a.error_ratio is not None for _, a in measured)
    has_latency = any(cell.timing and cell.timing.jax_ratio for cell in results.cells)
    layered = [
        (layers_plot_name(cell, index), finding.layer_errors)
        for cell in results.cells
        for index, finding in enumerate(cell.findings)
        if finding.layer_errors
    ]
    if not (has_errors or has_latency or len(sized) > 1 or layered):
        return {}

    from jaxcross.reports.plots import canvas, heat_map, layers, scatter

    plots = {}
    if has_errors:
        plots["errors"] = canvas.to_svg(lambda: heat_map.draw(results))
    if has_latency:
        plots["latency"] = canvas.to_svg(lambda: scatter.latency(results))
    if len(sized) > 1:
        plots["size"] = canvas.to_svg(lambda: scatter.size_against_accuracy(results))
    for name, errors in layered[:MAX_LAYER_PLOTS]:
        plots[name] = canvas.to_svg(partial(layers.draw, errors))
    return plots
