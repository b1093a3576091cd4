"""The table of verdicts, the count for each converter, and the changes from the baseline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from jaxcross.reports import columns, escape, matrix, words
from jaxcross.reports.markdown import tables
from jaxcross.reports.markdown.links import Links
from jaxcross.reports.results import CellResult, Change, Results, Status

TABLE_ANCHOR = "the-table"
_MOST_LOSSY = 100

_LABELS = {
    Status.CONVERTED: ("converted", "a file was written, but not run and compared"),
    Status.MODEL_ERROR: ("model error", "JAX itself cannot run the example"),
    Status.UNAVAILABLE: ("unavailable", "the back end is not installed"),
}
_CAVEAT = "YES?"
_CAVEAT_MEANING = "passes its trials, with a caveat: a concrete reason not to rely on it"
_FLAGS = {
    "L": "lossy, judged by its noise or by the model's metric",
    "N": "has a note of its own",
}


def verdicts(results: Results, links: Links | None) -> str:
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
            mark = links.around(mark, cell.example, cell.converter) if links else mark
        if cell.status.blames_converter:
            mark = f"**{mark}**"
        noted = links is not None and any(
            (cell.converter, note) not in routine for note in cell.notes
        )
        holds = (passed and cell.converter in lossy, noted)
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


def lossy_passes(results: Results) -> str:
    """What was measured of each lossy cell that passes, in words."""
    rows = [
        [escape.code(cell.example), escape.code(cell.converter), escape.text(words.measured(cell))]
        for cell in matrix.by_place(results).values()
        if cell.status == Status.PASS and words.measured(cell)
    ]
    table = tables.table(["Example", "Converter", "What its YES rests on"], rows[:_MOST_LOSSY])
    return table + tables.and_more(max(0, len(rows) - _MOST_LOSSY))


def _routine_notes(results: Results) -> set[tuple[str, str]]:
    """Finds the notes that most cells of a column have. Marking those would hide the rare ones."""
    counts = Counter((cell.converter, note) for cell in results.cells for note in cell.notes)
    return {pair for pair, times in counts.items() if times > max(len(results.examples) / 2, 4)}


def pass_counts(results: Results, links: bool = True) -> str:
    """For each converter, under its format, how many examples pass and what became of the rest."""
    by_column = matrix.by_column(results)
    rows = []
    for title, alike in columns.by_format(results).items():
        for column in alike:
            cells, label = by_column[column.name], escape.code(column.name)
            label = f"[{label}](#{escape.anchor('converter', column.name)})" if links else label
            rows.append(
                [
                    f"**{escape.text(title)}**" if column is alike[0] else "",
                    escape.text(column.precision),
                    escape.text(column.runtime_title),
                    label,
                    f"{matrix.passes(cells)} of {len(results.examples)}{words.caveat_count(cells)}",
                    words.tally(cell for cell in cells if cell.status != Status.PASS),
                ]
            )
    heads = ["Format", "Precision", "Runtime", "Converter", "Passes", "Others"]
    return tables.without_empty_columns(heads, rows)


def changes(some: Sequence[Change], links: Links | None, root: str = "") -> str:
    """A table of differences from the baseline."""
    rows = []
    for change in some:
        label = change.kind.label
        label = links.around(label, change.example, change.converter, root) if links else label
        names = [escape.code(change.example), change.converter and escape.code(change.converter)]
        rows.append([f"**{label}**" if change.fails else label, *names, escape.text(change.detail)])
    return tables.table(["Change", "Example", "Converter", "Detail"], rows)
