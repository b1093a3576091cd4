"""The report's tables of time, size and accuracy."""

from __future__ import annotations

from collections.abc import Callable

from jaxcross.reports import escape, matrix, ranking
from jaxcross.reports.markdown import tables
from jaxcross.reports.results import CellResult, Results, Timing
from jaxcross.reports.words import caveat_remark, duration, number, size


def choices(results: Results) -> list[str]:
    """For each example, a line that names the fastest and the smallest runtime that passed."""
    lossy = {column.name for column in results.converters if column.lossy}

    def name(cell: CellResult, figure: str) -> str:
        loss = ", lossy" if cell.converter in lossy else ""
        return f"{escape.code(cell.converter)} ({figure}{loss}{caveat_remark(cell)})"

    lines = []
    for example, cells in matrix.by_row(results).items():
        parts = []
        quick = ranking.fastest(cells)
        if names := [name(c, duration(c.timing.median_seconds)) for c in quick if c.timing]:
            tie = ", tied" if len(names) > 1 else ""
            parts.append(f"fastest {' or '.join(names)}{tie}")
        if names := [name(cell, size(cell.artifact_bytes)) for cell in ranking.smallest(cells)]:
            parts.append(f"smallest {' or '.join(names)}")
        if parts:
            lines.append(f"{escape.code(example)}: {'; '.join(parts)}.")
    return lines


def latencies(results: Results) -> str:
    """Everything that `--benchmark` measured, with jitted JAX first for each example."""
    rows = []
    for row, cells in zip(results.examples, matrix.by_row(results).values(), strict=True):
        lines = [["*jitted JAX*", *_timing(row.jax_timing, False)]] if row.jax_timing else []
        lines += [[escape.code(c.converter), *_timing(c.timing, True)] for c in cells if c.timing]
        rows += [["" if i else escape.code(row.name), *line] for i, line in enumerate(lines)]
    heads = ["Example", "Runtime", "Median", "Spread", "p95", "To JAX", "Load", "First call"]
    return tables.table([*heads, "Memory"], rows, "right", labels=2)


def _timing(timing: Timing, loaded: bool) -> list[str]:
    figures = [
        duration(timing.median_seconds),
        f"{duration(timing.p25_seconds)} to {duration(timing.p75_seconds)}",
        duration(timing.p95_seconds),
        number(timing.jax_ratio, "\N{MULTIPLICATION SIGN}"),
        duration(timing.load_seconds) if loaded else "",
        duration(timing.first_call_seconds),
        size(timing.peak_memory_bytes),
    ]
    return list(map(_unbroken, figures))


def lossy_accuracy(results: Results) -> str:
    """How near each lossy cell comes to float JAX."""
    lossy = {column.name for column in results.converters if column.lossy}
    rows = [
        [
            escape.code(cell.example),
            escape.code(cell.converter),
            cell.status,
            _unbroken(number(accuracy.snr_db, " dB")),
            _unbroken(number(accuracy.min_snr_db, " dB")),
            "" if accuracy.cosine is None else f"{accuracy.cosine:.6f}",
            "" if accuracy.top1 is None else f"{accuracy.top1:.1%}",
            _unbroken(size(cell.artifact_bytes)),
        ]
        for cell in matrix.by_place(results).values()
        if (accuracy := cell.accuracy) and cell.converter in lossy
    ]
    heads = ["Example", "Converter", "Status", "Signal to noise", "Floor", "Cosine", "Top-1"]
    return tables.table([*heads, "Size"], rows, "right", labels=3)


def sizes(results: Results) -> str:
    """The size of each artifact."""
    return _figures(results, lambda cell: size(cell.artifact_bytes))


def conversion_times(results: Results) -> str:
    """The time that each conversion took."""
    return _figures(results, lambda cell: duration(cell.convert_seconds))


def errors(results: Results) -> str:
    """Each cell's largest error as a multiple of its tolerance."""
    return _figures(results, lambda c: number(c.accuracy.error_ratio if c.accuracy else None))


def _figures(results: Results, figure: Callable[[CellResult], str]) -> str:
    if not any(map(figure, results.cells)):
        return ""
    return tables.grid(results, lambda cell: _unbroken(figure(cell)) if cell else "", "right")


def _unbroken(figure: str) -> str:
    """Keeps a number and its unit on one line of a narrow column."""
    return " to ".join(part.replace(" ", "\N{NO-BREAK SPACE}") for part in figure.split(" to "))
