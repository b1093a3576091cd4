"""The report's tables of time, size and accuracy."""

from __future__ import annotations

from collections.abc import Callable

from jaxcross.reports import escape, matrix, ranking, speed
from jaxcross.reports.markdown import tables
from jaxcross.reports.markdown.tables import unbroken
from jaxcross.reports.results import CellResult, Results, Timing
from jaxcross.reports.words import duration, number, share, size


def latencies(results: Results) -> str:
    """Everything that `--benchmark` measured, with jitted JAX first for each example."""
    rows = []
    for row, cells in zip(results.examples, matrix.by_row(results).values(), strict=True):
        lines = [["*jitted JAX*", *_timing(row.jax_timing, False)]] if row.jax_timing else []
        lines += [
            [escape.code(c.converter), *_timing(t, True)]
            for c in cells
            if (t := ranking.true_timing(c))
        ]
        rows += [["" if i else escape.code(row.name), *line] for i, line in enumerate(lines)]
    heads = ["Example", "Runtime", "Median", "Spread", "p95", "To JAX", "Load", "First call"]
    return tables.table([*heads, "Memory"], rows, "right", labels=2)


def entry_points(results: Results) -> str:
    """For stateful rows: the wait for the first output, such as a token, and each entry's rate."""
    rows = []
    for row, cells in zip(results.examples, matrix.by_row(results).values(), strict=True):
        timed = [
            ("*jitted JAX*", row.jax_timing),
            *((escape.code(c.converter), ranking.true_timing(c)) for c in cells),
        ]
        rows += [
            [
                *(escape.code(row.name), runtime, escape.code(entry.name)),
                unbroken(duration(entry.median_seconds)),
                number(1 / max(entry.median_seconds, 1e-9)),
                "" if index else unbroken(duration(timing.first_output_seconds)),
            ]
            for runtime, timing in timed
            if timing
            for index, entry in enumerate(timing.entries)
        ]
    heads = ["Example", "Runtime", "Entry point", "A call", "Calls a second", "To the first output"]
    return tables.table(heads, rows, "right", labels=3)


def profiles(results: Results) -> str:
    """The source lines that take each profiled file's time."""
    rows = [
        [
            *("" if index else escape.code(name) for name in (cell.example, cell.converter)),
            line.entry and escape.code(line.entry),
            escape.code(line.source) if line.source else speed.source(line),
            escape.text(", ".join(line.ops)),
            share(line.share),
        ]
        for cell in matrix.by_place(results).values()
        for index, line in enumerate(cell.profile)
    ]
    heads = ["Example", "Converter", "Entry point", "Source line", "Ops", "Share of a call"]
    return tables.without_empty_columns(heads, rows, "right", labels=5)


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
    return list(map(unbroken, figures))


def lossy_accuracy(results: Results) -> str:
    """How near each lossy cell comes to float JAX."""
    lossy = {column.name for column in results.converters if column.lossy}
    rows = [
        [
            escape.code(cell.example),
            escape.code(cell.converter),
            cell.status,
            unbroken(number(accuracy.snr_db, " dB")),
            "" if cell.metric else unbroken(number(accuracy.min_snr_db, " dB")),
            unbroken(number(accuracy.varying_snr_db, " dB")),
            "" if accuracy.cosine is None else f"{accuracy.cosine:.6f}",
            *("" if x is None else f"{x:.1%}" for x in (accuracy.top1, accuracy.agreement)),
            unbroken(size(cell.artifact_bytes)),
        ]
        for cell in matrix.by_place(results).values()
        if (accuracy := cell.accuracy) and cell.converter in lossy
    ]
    heads = ["Example", "Converter", "Status", "Signal to noise", "Floor", "Of what varies"]
    heads += ["Cosine", "Top-1", "Integers", "Size"]
    return tables.without_empty_columns(heads, rows, "right", labels=3)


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
    return tables.grid(results, lambda cell: unbroken(figure(cell)) if cell else "", "right")
