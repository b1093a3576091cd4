"""The top of the report: the table of verdicts, and the count for each converter."""

from __future__ import annotations

from collections import Counter

from jaxcross.reports import escape, matrix, words
from jaxcross.reports.markdown import tables
from jaxcross.reports.results import CellResult, Results, Status

TABLE_ANCHOR = "the-table"

_LABELS = {
    Status.CONVERTED: ("converted", "a file was written, but not run and compared"),
    Status.MODEL_ERROR: ("model error", "JAX itself cannot run the example"),
    Status.UNAVAILABLE: ("unavailable", "the back end is not installed"),
}
_CAVEAT = "YES?"
_CAVEAT_MEANING = "passes its trials, with a caveat: a concrete reason not to rely on it"
_FLAGS = {
    "L": "lossy, judged by signal-to-noise ratio",
    "N": "has a note of its own",
    "C": "cached: reused from an earlier run",
}


def cell_anchor(cell: CellResult) -> str:
    """Where a cell that does not pass, or has a caveat, is explained."""
    return escape.anchor("cell", cell.example, cell.converter)


def verdicts(results: Results, links: bool = True) -> str:
    """The table of YES and NO, with a legend of the marks that it uses."""
    lossy = {column.name for column in results.converters if column.lossy}
    routine = _routine_notes(results)
    used: set[str] = set()

    def show(cell: CellResult | None) -> str:
        if cell is None:
            return "*no result*"
        passed = cell.status == Status.PASS
        mark = "YES" if passed else _LABELS.get(cell.status, ("NO",))[0]
        mark = _CAVEAT if matrix.caveat_kinds(cell) else mark
        if mark != "YES":
            mark = f"[{mark}](#{cell_anchor(cell)})" if links else mark
        if cell.status.blames_converter:
            mark = f"**{mark}**"
        noted = links and any((cell.converter, note) not in routine for note in cell.notes)
        holds = (passed and cell.converter in lossy, noted, cell.cached)
        flags = [flag for flag, held in zip(_FLAGS, holds, strict=True) if held]
        used.update(flags)
        return f"{mark} <sup>{' '.join(flags)}</sup>" if flags else mark

    table = tables.grid(results, show, "center")
    statuses = {cell.status for cell in results.cells}
    legend = [f"*{mark}*: {meaning}." for s, (mark, meaning) in _LABELS.items() if s in statuses]
    if matrix.with_caveats(results):
        legend.insert(0, f"*{_CAVEAT}*: {_CAVEAT_MEANING}.")
    legend += [f"<sup>{flag}</sup> {meaning}." for flag, meaning in _FLAGS.items() if flag in used]
    return f"{table}\n\n{' '.join(legend)}".strip()


def _routine_notes(results: Results) -> set[tuple[str, str]]:
    """(converter, note) where most of a column has the note. Its marks would hide the rare ones."""
    counts = Counter((cell.converter, note) for cell in results.cells for note in cell.notes)
    return {pair for pair, times in counts.items() if times > max(len(results.examples) / 2, 4)}


def pass_counts(results: Results, links: bool = True) -> str:
    """For each converter, how many examples pass and what became of the others."""
    rows = []
    for name, cells in matrix.by_column(results).items():
        label = escape.code(name)
        rows.append(
            [
                f"[{label}](#{escape.anchor('converter', name)})" if links else label,
                f"{matrix.passes(cells)} of {len(results.examples)}{words.caveat_count(cells)}",
                words.tally(cell for cell in cells if cell.status != Status.PASS),
            ]
        )
    return tables.table(["Converter", "Passes", "Others"], rows)


def changes(results: Results, limit: int | None = None, links: bool = True) -> str:
    """The differences from the baseline, the gravest first."""
    cells = matrix.by_place(results)
    rows = []
    for change in results.gate.changes[:limit] if results.gate else ():
        label = change.kind.label
        cell = cells.get((change.example, change.converter))
        if links and cell and (cell.status != Status.PASS or cell.caveats):
            label = f"[{label}](#{cell_anchor(cell)})"
        names = [escape.code(change.example), change.converter and escape.code(change.converter)]
        rows.append([f"**{label}**" if change.fails else label, *names, escape.text(change.detail)])
    table = tables.table(["Change", "Example", "Converter", "Detail"], rows)
    return table + tables.and_more(len(results.gate.changes) - len(rows) if results.gate else 0)


def headline(results: Results) -> str:
    """`110 of 112 cells pass (3 with caveats)`."""
    total = words.count(len(results.examples) * len(results.converters), "cell")
    passed = matrix.passes(results.cells)
    verb = "passes" if passed == 1 else "pass"
    return f"{passed:,} of {total} {verb}{words.caveat_count(results.cells)}"
