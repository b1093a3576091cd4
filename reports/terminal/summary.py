"""The summary that ends a run."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from jaxcross.reports import matrix, ranking, speed, words
from jaxcross.reports.results import CellResult, Results, Status
from jaxcross.reports.terminal.lines import Line, print_lines

_MARKS = {
    Status.PASS: ("YES", "green"),
    Status.CONVERTED: ("cnv", "cyan"),
    Status.MODEL_ERROR: ("jax", "magenta"),
    Status.UNAVAILABLE: ("n/a", "yellow"),
}
_NO = ("NO", "bold red")
_CAVEAT = ("YES?", "bold yellow")
_NO_RESULT = ("-", "dim")
_LEGEND = {
    "YES?": "passes, with a caveat",
    "cnv": "converted, not run",
    "jax": "fails in JAX itself",
    "n/a": "not installed",
    "-": "no result",
}
_MAX_CAUSES, _MAX_SLOW = 40, 10


def print_summary(results: Results, stream: TextIO) -> None:
    """Prints the table, each failure's cause and each caveat in brief, and the counts."""
    width = max(shutil.get_terminal_size(fallback=(120, 24)).columns, 40)
    parts = _table, _causes, _caveats, _slow, _speeds, _totals
    blocks = [list(part(results, width)) for part in parts]
    print_lines([line for block in blocks if block for line in ([], *block)], stream)


def _mark(cell: CellResult | None) -> tuple[str, str]:
    if cell and matrix.caveat_kinds(cell):
        return _CAVEAT
    return _MARKS.get(cell.status, _NO) if cell else _NO_RESULT


def _table(results: Results, width: int) -> Iterator[Line]:
    """The table of marks. Columns whose names do not fit are numbered, and named below it."""
    if not results.examples:
        return
    names = [words.one_line(column.name) for column in results.converters]
    indent = max(len("example"), *(len(words.one_line(row.name)) for row in results.examples))
    least = len(_CAVEAT[0]) if matrix.with_caveats(results) else 3
    numbered = indent + sum(max(len(name), least) + 2 for name in names) > width
    heads = [str(index + 1) for index in range(len(names))] if numbered else names
    widths = [max(len(head), least) + (1 if numbered else 2) for head in heads]
    yield from _grid(results, heads, widths, min(indent, max(width - sum(widths), 12)))
    yield from _legend(results, width)
    if len(names) > 1 and (numbered or len(results.examples) > 1):
        yield []
        yield from _tallies(results, names, numbered, width)


def _grid(
    results: Results, heads: Sequence[str], widths: Sequence[int], indent: int
) -> Iterator[Line]:
    def line(label: str, style: str, marks: Iterable[tuple[str, str]]) -> Line:
        padded = [(text.rjust(w), colour) for (text, colour), w in zip(marks, widths, strict=True)]
        return [(label.ljust(indent), style), *padded]

    cells = matrix.by_place(results)
    yield line("example", "bold", ((head, "bold") for head in heads))
    for row in results.examples:
        label = words.one_line(row.name)
        if len(label) > indent:  # Variants differ at the end of their names, so none is cut.
            yield [(label, "")]
            label = ""
        yield line(label, "", (_mark(cells.get((row.name, c.name))) for c in results.converters))


def _legend(results: Results, width: int) -> Iterator[Line]:
    cells = matrix.by_place(results)
    seen = {_mark(cells.get(place))[0] for place in matrix.places(results)}
    legend = "; ".join(f"{mark}: {meaning}" for mark, meaning in _LEGEND.items() if mark in seen)
    return ([(text, "dim")] for text in textwrap.wrap(legend, width))


def _tallies(results: Results, names: Sequence[str], numbered: bool, width: int) -> Iterator[Line]:
    columns = zip(names, matrix.by_column(results).values(), strict=True)
    for number, (name, cells) in enumerate(columns, 1):
        start = (f"{number:>2} " if numbered else "") + name.ljust(max(map(len, names)) + 2)
        yield from _hanging(start, "bold", words.tally(cells) or "no results", width)


def _hanging(start: str, style: str, text: str, width: int) -> Iterator[Line]:
    lines = textwrap.wrap(
        text, max(width - len(start), 30), break_long_words=False, break_on_hyphens=False
    )
    for index, line in enumerate(lines):
        yield [(" " * len(start), "") if index else (start, style), (line, "")]


def _causes(results: Results, width: int) -> Iterator[Line]:
    causes = matrix.by_cause(matrix.by_place(results).values())
    for cells in causes[:_MAX_CAUSES]:
        first = cells[0]
        where = words.some(list(dict.fromkeys(cell.example for cell in cells)), 3)
        if first.status != Status.MODEL_ERROR:
            where += " with " + words.some(list(dict.fromkeys(cell.converter for cell in cells)), 3)
        yield from _hanging(f"{first.status}: ", _mark(first)[1], words.one_line(where), width)
        yield from _hanging("    ", "", words.brief(matrix.cause_of(first), 2 * width), width)
        # A note may put a mismatch in doubt, as when the second opinion timed out.
        notes = (note for cell in cells if cell.status == Status.MISMATCH for note in cell.notes)
        for note in dict.fromkeys(notes):
            yield from _hanging("    Note: ", "yellow", words.brief(note, 2 * width), width)
    if len(causes) > _MAX_CAUSES:
        yield [(f"... and {words.count(len(causes) - _MAX_CAUSES, 'more cause')}.", "dim")]


def _caveats(results: Results, width: int) -> Iterator[Line]:
    found = matrix.by_caveat(results)
    for (example, caveat), cells in list(found.items())[:_MAX_CAUSES]:
        where = words.place(example, words.some([cell.converter for cell in cells], 3))
        label = f"caveat ({words.brief(caveat.kind, 30)}): "
        yield from _hanging(label, _CAVEAT[1], words.one_line(where), width)
        yield from _hanging("    ", "", words.brief(caveat.message, 4 * width), width)
    if len(found) > _MAX_CAUSES:
        yield [(f"... and {words.count(len(found) - _MAX_CAUSES, 'more caveat')}.", "dim")]


def _slow(results: Results, width: int) -> Iterator[Line]:
    slow = [cell for cell in matrix.by_place(results).values() if cell.slow]
    for cell in slow[:_MAX_SLOW]:
        where = words.one_line(words.place(cell.example, cell.converter))
        yield from _hanging("note (slow): ", "yellow", where, width)
        for note in speed.notes(cell):
            yield from _hanging("    ", "", words.brief(note, 4 * width), width)
    if len(slow) > _MAX_SLOW:
        yield [(f"... and {words.count(len(slow) - _MAX_SLOW, 'more slow cell')}.", "dim")]


def _speeds(results: Results, width: int) -> Iterator[Line]:
    for example, cells in matrix.by_row(results).items():
        best = [
            f"{cell.converter} ({words.duration(cell.timing.median_seconds)}"
            f"{words.caveat_remark(cell)})"
            for cell in ranking.fastest([c for c in cells if not c.caveats])
            or ranking.fastest(cells)
            if cell.timing
        ]
        if best:
            text = " or ".join(best) + (", tied" if len(best) > 1 else "")
            yield from _hanging(f"Fastest for {words.one_line(example)}: ", "bold", text, width)


def _totals(results: Results, width: int) -> Iterator[Line]:
    if results.left_out:
        names = ", ".join(results.left_out)
        yield from _hanging(
            "Left out, not installed: ", "dim", f"{names} (see `jaxcross doctor`)", width
        )
    total = words.count(len(results.cells), "cell")
    if results.run.seconds is not None:
        total += f" in {words.duration(results.run.seconds)}"
    if cached := sum(cell.cached for cell in results.cells):
        total += f" ({cached:,} cached)"
    yield from _hanging(f"{total}: ", "bold", words.tally(results.cells) or "no results", width)
    if not results.complete:
        yield [(f"INCOMPLETE. {results.incomplete_reason}", "bold red")]
    elif matrix.checks_nothing(results):
        yield [(words.NO_CELLS, "bold red")]
