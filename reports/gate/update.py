"""`--update_baseline`: the least edit that makes a baseline expect a run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import tomlkit

from jaxcross.reports import matrix, words
from jaxcross.reports.gate import blocks, edit
from jaxcross.reports.gate.baseline import Baseline, ExpectEntry, RowEntry
from jaxcross.reports.gate.matching import CellMatcher
from jaxcross.reports.gate.renaming import with_current_names
from jaxcross.reports.gate.rows import RowMatcher
from jaxcross.reports.gate.verdict import allowed, expected_converters
from jaxcross.reports.matrix import Place
from jaxcross.reports.results import CellResult, Results, Status

_HEADER = """\
# What jaxcross expects of each cell. A cell without an entry is expected to pass.
# Edit this file by hand or with --update_baseline, which keeps comments and reasons.

"""
_ABOUT_CONVERTERS = "# The gate fails if one of these drops out of the default set.\n"
_ABOUT_ROWS = "# The gate fails if one of these rows vanishes, or its inputs or outputs change.\n"


@dataclass(frozen=True)
class Update:
    """A baseline's new text, and how many entries were added, changed and removed.

    `[[row]]` entries are counted apart, and those that were removed are named.
    """

    text: str
    added: int
    changed: int
    removed: int
    rows_added: int = 0
    rows_changed: int = 0
    rows_removed: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Edits:
    """The text of each new entry, and the lines of the entries that change or go."""

    added: Sequence[str]
    changed: Mapping[int, edit.Values]
    removed: set[int]

    def applied_to(self, block: blocks.TomlBlock) -> str:
        """Returns the new text of an existing entry. A removed one leaves its comments."""
        if block.line in self.removed:
            return edit.comments(block.text)
        if block.line in self.changed:
            return edit.with_values(block.text, self.changed[block.line])
        return block.text


@dataclass(frozen=True)
class _Outcome:
    """What an `[[expect]]` entry allows."""

    statuses: tuple[Status, ...] = (Status.PASS,)
    caveats: frozenset[str] = frozenset()

    def set_in(self, entry: ExpectEntry) -> ExpectEntry:
        """Returns the entry with this outcome in the place of its own."""
        return dataclasses.replace(entry, statuses=self.statuses, caveats=tuple(self.caveats))


def update_baseline(baseline: Baseline, results: Results, *, remove_stale: bool = False) -> Update:
    """Edits the baseline to expect the run. What it says of cells without a verdict stays.

    Stale entries go only on request: they may belong to a harness file that was not loaded.
    """
    has_crlf = "\r\n" in baseline.text
    baseline = dataclasses.replace(baseline, text=baseline.text.replace("\r\n", "\n") or _HEADER)
    # Taken first, since renaming adds to each glob columns that the entry never named.
    named = expected_converters(baseline)
    baseline = with_current_names(baseline, results)
    matcher = CellMatcher(baseline, results)
    cells = _cell_edits(baseline, results, matcher, remove_stale)
    rows = _row_edits(baseline, results, remove_stale)
    listed = baseline.converters
    if listed is None:  # The new list takes over from the names in the entries.
        named = named if results.run.registered_converters else ()
        listed = tuple(matcher.column(name) for name in named if not matcher.is_gone(name))
    text = _edited(baseline, _converters(listed, results, matcher, remove_stale), cells, rows)
    return Update(
        text.replace("\n", "\r\n") if has_crlf else text,
        len(cells.added),
        len(cells.changed),
        len(cells.removed),
        len(rows.added),
        len(rows.changed),
        tuple(row.example for row in baseline.rows if row.line in rows.removed),
    )


def _edited(baseline: Baseline, converters: Sequence[str], cells: _Edits, rows: _Edits) -> str:
    """Applies the edits to the baseline's text."""
    head, *entries = blocks.split(baseline.text)
    texts = [_with_converters(head.text, converters)]
    texts += [(rows if "row" in block.data else cells).applied_to(block) for block in entries]
    # New expectations go above the rows that end the file, where a reader will see them.
    end = max((i for i, block in enumerate(entries, 1) if "row" not in block.data), default=0) + 1
    text = _inserted("".join(texts[:end]), cells.added, "".join(texts[end:]))
    if rows.added or rows.removed or cells.removed:
        about = "" if _ABOUT_ROWS in text or baseline.rows else _ABOUT_ROWS
        text = _extended(text, [about + first for first in rows.added[:1]] + [*rows.added[1:]])
    return text


def _inserted(above: str, entries: Sequence[str], below: str) -> str:
    """Puts new entries between two texts. The comments that end `above` stay with `below`."""
    if not entries:
        return above + below
    if not below:
        return _extended(above, entries)
    above, comments = edit.split_tail(above)
    return _extended(above, entries) + "\n" + comments.lstrip("\n") + below


def _extended(text: str, entries: Sequence[str]) -> str:
    return "\n".join([text.rstrip("\n") + "\n", *entries])


def _cell_edits(baseline: Baseline, results: Results, matcher: CellMatcher, prune: bool) -> _Edits:
    cells = {p: c for p, c in matrix.by_place(results).items() if c.status != Status.UNAVAILABLE}
    governing = matcher.governing(baseline.expectations)
    edited = _new_outcomes(governing, cells)
    entries = [edited.get(e.line, _outcome(e)).set_in(e) for e in baseline.expectations]
    removed = _needless(edited, entries, governing, matcher)
    removed |= {entry.line for entry in baseline.cell_entries if prune and matcher.staleness(entry)}

    governing = matcher.governing(entry for entry in entries if entry.line not in removed)
    added = [
        _new_entry(cell, governing.get(place))
        for place, cell in cells.items()
        if _allowing(cell, governing.get(place)) != _outcome(governing.get(place))
    ]
    changed = {line: _values(outcome) for line, outcome in edited.items() if line not in removed}
    return _Edits(added, changed, removed)


def _new_outcomes(
    governing: Mapping[Place, ExpectEntry], cells: Mapping[Place, CellResult]
) -> dict[int, _Outcome]:
    """Finds, by line, each entry whose cells all ran and had one outcome that it does not allow."""
    found = {}
    for line, places in matrix.group(governing, lambda place: governing[place].line).items():
        entry = governing[places[0]]
        wanted, *others = {_allowing(cells[p], entry) if p in cells else None for p in places}
        if wanted and not others and wanted != _outcome(entry):
            found[line] = wanted
    return found


def _needless(
    edited: Mapping[int, _Outcome],
    entries: Sequence[ExpectEntry],
    governing: Mapping[Place, ExpectEntry],
    matcher: CellMatcher,
) -> set[int]:
    """Finds the edited entries that now expect a clean pass, and are no exception to another."""
    lines = {line for line, outcome in edited.items() if outcome == _Outcome()}
    beneath = matcher.governing(entry for entry in entries if entry.line not in lines)
    for place, entry in governing.items():
        if Status.PASS not in allowed(wider := beneath.get(place)) or _outcome(wider).caveats:
            lines.discard(entry.line)
    return lines


def _outcome(entry: ExpectEntry | None) -> _Outcome:
    return _Outcome(entry.statuses, frozenset(entry.caveats)) if entry else _Outcome()


def _allowing(cell: CellResult, entry: ExpectEntry | None) -> _Outcome:
    """Returns the outcome that an entry needs in order to allow the cell.

    A list of statuses marks a known flake, of which one run shows only one side, so it only grows.
    """
    statuses = allowed(entry)
    if cell.status not in statuses:
        statuses = (*statuses, cell.status) if len(statuses) > 1 else (cell.status,)
    if cell.status != Status.PASS and Status.PASS in statuses:
        return _Outcome(statuses, _outcome(entry).caveats)
    return _Outcome(statuses, frozenset(matrix.caveat_kinds(cell)))


def _values(outcome: _Outcome) -> edit.Values:
    statuses = [status.value for status in outcome.statuses]
    return {
        "status": statuses if len(statuses) > 1 else statuses[0],
        "caveats": sorted(outcome.caveats) or None,
    }


def _new_entry(cell: CellResult, wider: ExpectEntry | None) -> str:
    """Writes an entry for one cell, with the versions of the entry that it is an exception to."""
    reason = cell.caveats[0].message if matrix.caveat_kinds(cell) else matrix.cause_of(cell)
    values = {
        "example": cell.example,
        "converter": cell.converter,
        **_values(_allowing(cell, wider)),
        "versions": wider.versions if wider and wider.versions else None,
        "reason": words.brief(reason) or None,
    }
    return edit.new_entry("expect", values)


def _row_edits(baseline: Baseline, results: Results, prune: bool) -> _Edits:
    rows, known = RowMatcher(baseline, results), set(baseline.rows)
    recorded = [row for row in rows.recorded() if row not in known]
    return _Edits(
        [edit.new_entry("row", _row_values(row)) for row in recorded if not row.line],
        {row.line: _row_values(row) for row in recorded if row.line},
        {row.line for row in (*rows.vanished(), *(rows.stale() if prune else ()))},
    )


def _row_values(row: RowEntry) -> edit.Values:
    return {
        "example": row.example,
        "harness_file": row.harness_file or None,
        "default": None if row.default else False,
        "inputs": None if row.inputs is None else list(map(str, row.inputs)),
        "outputs": None if row.outputs is None else list(map(str, row.outputs)),
    }


def _converters(
    listed: Sequence[str], results: Results, matcher: CellMatcher, prune: bool
) -> list[str]:
    """Returns the baseline's new list of columns: those that it had, and those that ran."""
    ran = {cell.converter: None for cell in results.cells if cell.status != Status.UNAVAILABLE}
    known = set(map(matcher.column, listed))
    return [
        name
        for name in dict.fromkeys([*listed, *(name for name in ran if name not in known)])
        if matcher.column(name) not in results.left_out and not (prune and matcher.is_gone(name))
    ]


def _with_converters(head: str, names: Sequence[str]) -> str:
    if "converters" not in tomlkit.parse(head):
        # A comment right above the first entry belongs to that entry, so the list goes before it.
        top, gap, attached = head.rpartition("\n\n")
        setting = tomlkit.dumps({"converters": tomlkit.item(list(names)).multiline(len(names) > 5)})
        return f"{top}{gap}{_ABOUT_CONVERTERS}{setting}\n{attached}"
    return edit.with_list(head, "converters", names)
