"""What the HTML page shows of one cell.

A cell's details are a list of blocks, each `[kind, title, content]` with nothing but text in it.
The page's script lays each kind out, and knows nothing of the records.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from jaxcross.reports import escape, ranking, speed, words
from jaxcross.reports.causes import Case, Cause
from jaxcross.reports.kept import KeptFile, KeptFiles
from jaxcross.reports.rerun import command_for, explain_words
from jaxcross.reports.results import (
    Accuracy,
    CellResult,
    Change,
    ExampleInfo,
    Finding,
    Results,
    Status,
)

Texts: TypeAlias = "str | Sequence[Texts]"
DetailBlock: TypeAlias = tuple[str, str, Texts]

_MAX_ROWS = 100


def blocks(
    results: Results,
    row: ExampleInfo,
    cell: CellResult,
    causes: Sequence[tuple[Cause, Case]],
    changes: Sequence[Change],
    kept: KeptFiles,
) -> list[DetailBlock]:
    """Returns the blocks that have something to say: what is wrong first, the figures last."""
    found: list[DetailBlock] = [
        *(("text", f"Baseline: {change.kind.label}", change.detail) for change in changes),
        *_causes(causes),
        ("text", "Lossy", _why_it_passes(cell) if is_lossy(results, cell) else ""),
        _worst(cell),
        *(block for finding in cell.findings for block in _finding(finding, kept)),
        _fallbacks(cell),
        *(("text", "Note", note) for note in cell.notes),
        *_commands(results, row, cell),
        ("links", "", [("Full log", escape.url(path)) for _, path in kept.under(cell.log)]),
        _downloads("Converted files", kept.under(cell.artifact)),
        ("facts", "Measurements", [fact for fact in _measurements(cell) if fact[1]]),
        _profile(cell),
        ("facts", "Where it ran", [fact for fact in _placement(cell) if fact[1]]),
        *_lossy(cell),
        ("folded", "Traceback", words.abridged(cell.traceback)),
    ]
    return [block for block in found if block[2]]


def is_lossy(results: Results, cell: CellResult) -> bool:
    """Whether the cell's file gives up precision on purpose."""
    has_floor = cell.accuracy is not None and cell.accuracy.min_snr_db is not None
    return has_floor or any(c.lossy and c.name == cell.converter for c in results.converters)


def _why_it_passes(cell: CellResult) -> str:
    opening = "This file gives up precision on purpose, so it is not held to the tolerances."
    accuracy = cell.accuracy or Accuracy()
    if cell.status != Status.PASS:
        return opening
    if metric := cell.metric:
        value, limit = words.precise(metric.value), words.precise(metric.limit)
        reason = f"its {metric.name} of {value} is no worse than the limit of {limit}"
        return f"{opening} It passes because {reason}."
    if accuracy.snr_db is None or accuracy.min_snr_db is None:
        return opening
    found, floor = (words.number(x, " dB") for x in (accuracy.snr_db, accuracy.min_snr_db))
    reasons = [f"its signal-to-noise ratio of {found} reaches the floor of {floor}"]
    if accuracy.agreement is not None:
        reasons.append(f"{accuracy.agreement:.1%} of its integers equal JAX's")
    return f"{opening} It passes because {words.listed(reasons)}. No metric judged it."


def _causes(causes: Sequence[tuple[Cause, Case]]) -> Iterator[DetailBlock]:
    for cause, case in causes:
        title = f"Caveat: {cause.kind}" if cause.is_caveat else "Error"
        yield "message", title, words.abridged(case.message)
        yield "phrase", "To do", case.advice
    for _, case in causes:
        if case.reason is not None:
            yield "text", "The baseline expects this", case.reason or "It gives no reason."


def _commands(results: Results, row: ExampleInfo, cell: CellResult) -> Iterator[DetailBlock]:
    if not cell.search:  # The run's command would convert without the recipe that was found.
        yield "command", "Run it again", command_for(results, row, cell.converter)
    if cell.caveats or (cell.status.blames_converter and not cell.findings):
        command = shlex.join(explain_words(results, row, [cell.converter]))
        yield "command", "Find the operation and its line", command


def _table(title: str, heads: Sequence[str], rows: Sequence[Sequence[str]]) -> DetailBlock:
    cut = f" (the first {_MAX_ROWS} of {len(rows):,})" if len(rows) > _MAX_ROWS else ""
    return "table", title + cut, [heads, *rows[:_MAX_ROWS]] if rows else []


def _worst(cell: CellResult) -> DetailBlock:
    rows = [
        (
            each.output,
            str(list(each.index)),
            each.expected,
            each.found,
            words.number(each.error_ratio),
        )
        for each in cell.worst_elements
    ]
    heads = ("Output", "At", "JAX", "Converted", "Error over tolerance")
    return _table("The worst elements", heads, rows)


def _finding(finding: Finding, kept: KeptFiles) -> Iterator[DetailBlock]:
    yield "text", "What explain found", finding.summary
    culprits = [(c.primitive, c.source, c.module, c.signature) for c in finding.culprits]
    yield _table("", ("Operation", "Source line", "Module", "Signature"), culprits)
    layers = [(name, words.number(error)) for name, error in finding.layer_errors]
    yield _table("The error along the layers", ("Layer", "Error over tolerance"), layers)
    yield _downloads("Reproducer: save these in one folder", kept.of_reproducer(finding))


def _downloads(title: str, files: Sequence[KeptFile]) -> DetailBlock:
    return "downloads", title, [(name, escape.url(path)) for name, path in files]


def _profile(cell: CellResult) -> DetailBlock:
    rows = [
        (line.entry, speed.source(line), words.share(line.share), ", ".join(line.ops))
        for line in cell.profile
    ]
    return _table("Where the time goes", ("Entry point", "Source line", "Share", "Ops"), rows)


def _fallbacks(cell: CellResult) -> DetailBlock:
    found = cell.placement.fallbacks if cell.placement else ()
    rows = [(each.op, str(each.count), each.source, each.module) for each in found]
    return _table("Ops that fell back", ("Op", "Count", "Source line", "Module"), rows)


def _placement(cell: CellResult) -> Iterator[tuple[str, str]]:
    if placement := cell.placement:
        yield "Adapter", words.adapter(placement)
        yield "Its share of the ops", words.share(placement.delegated)
        yield "Oldest runtime", placement.oldest_runtime
        yield "Arena", words.size(placement.arena_bytes)
        yield "Flash", words.size(placement.flash_bytes)


def _measurements(cell: CellResult) -> Iterator[tuple[str, str]]:
    yield "Size", words.size(cell.artifact_bytes)
    if timing := ranking.true_timing(cell):
        spread = " to ".join(map(words.duration, (timing.p25_seconds, timing.p75_seconds)))
        yield "Latency", f"{words.duration(timing.median_seconds)} ({spread})"
        yield "Over jitted JAX", words.number(timing.jax_ratio, "\N{MULTIPLICATION SIGN}")
        yield "Load", words.duration(timing.load_seconds)
        yield "First call", words.duration(timing.first_call_seconds)
        yield "Peak memory", words.size(timing.peak_memory_bytes)
        yield "To the first output", words.duration(timing.first_output_seconds)
        for entry in timing.entries:
            yield f"A call of {entry.name}", words.duration(entry.median_seconds)
    if accuracy := cell.accuracy:
        yield "Largest error", words.number(accuracy.max_abs_error)
        yield "Error over tolerance", words.number(accuracy.error_ratio)
        yield "Signal to noise", words.number(accuracy.snr_db, " dB")
        yield "Floor", "" if cell.metric else words.number(accuracy.min_snr_db, " dB")
        yield "Of what varies", words.number(accuracy.varying_snr_db, " dB")
        yield "Cosine", "" if accuracy.cosine is None else f"{accuracy.cosine:.6f}"
        for name, share in (("Same top-1", accuracy.top1), ("Equal integers", accuracy.agreement)):
            yield name, "" if share is None else f"{share:.1%}"
    yield "Conversion", words.duration(cell.convert_seconds)
    yield "Result", "from the cache" if cell.cached else ""


def _lossy(cell: CellResult) -> Iterator[DetailBlock]:
    yield "text", "Metric", words.metric_line(cell.metric) if cell.metric else ""
    yield "text", "Measured", "" if cell.metric else words.measured(cell)
    if record := cell.quantisation:
        shares = (("Weights", record.weights), ("Multiply-adds", record.multiply_adds))
        facts = [(name, words.shares(found)) for name, found in shares if found]
        yield "facts", "Quantised", [*facts, ("The float file", words.size(record.float_bytes))]
        kept = [(each.name, each.precision, each.reason, each.source) for each in record.kept]
        yield _table("Kept in more bits", ("Layer", "Kept as", "Why", "Source line"), kept)
    if search := cell.search:
        title = "The recipe" if cell.status == Status.PASS else "The closest recipe"
        yield "command", title, search.recipe
        tried = [
            (
                c.title,
                words.size(c.artifact_bytes),
                words.duration(c.seconds),
                words.precise(c.value),
            )
            for c in search.candidates
        ]
        yield _table("The recipes that were tried", ("Recipe", "Size", "A batch", "Metric"), tried)
