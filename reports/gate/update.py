"""`--update_baseline`: the least edit that makes a baseline expect a run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import tomlkit

from jaxcross.reports import matrix, words
from jaxcross.reports.gate import blocks, edit
from jaxcross.reports.gate.baseline import Baseline, Expectation, KnownRow, Scope
from jaxcross.reports.gate.rows import Rows
from jaxcross.reports.gate.verdict import allowed, expected_converters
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
    """The text of each new entry, and by their lines the entries that change and that go."""

    added: Sequence[str]
    changed: Mapping[int, edit.Values]
    removed: set[int]


@dataclass(frozen=True)
class _Outcome:
    """What an `[[expect]]` entry allows."""

    statuses: tuple[Status, ...] = (Status.PASS,)
    caveats: frozenset[str] = frozenset()


def update_baseline(baseline: Baseline, results: Results, *, remove_stale: bool = False) -> Update:
    """Records the run. What the baseline says of any cell without a verdict stays as it is.

    Stale entries go only on request: they may belong to a harness file that was not loaded.
    """
    scope = Scope(results)
    cells = _cell_edits(baseline, results, scope, remove_stale)
    rows = _row_edits(baseline, results, remove_stale)
    changed, removed = {**cells.changed, **rows.changed}, cells.removed | rows.removed

    head, *rest = blocks.split(baseline.text.replace("\r\n", "\n") or _HEADER)
    texts = [_with_converters(head.text, _converters(baseline, results, scope, remove_stale))]
    for block in rest:
        if block.line in removed:
            texts.append(edit.comments(block.text))
        elif block.line in changed:
            texts.append(edit.with_values(block.text, changed[block.line]))
        else:
            texts.append(block.text)
    # New expectations go above the rows that end the file, where a reader will see them.
    end = max((i for i, block in enumerate(rest, 1) if "row" not in block.data), default=0) + 1
    text, below = "".join(texts[:end]), "".join(texts[end:])
    if cells.added:
        text, tail = edit.split_tail(text) if below else (text, "")
        text = _extended(text, cells.added) + ("\n" if below else "") + tail.lstrip("\n")
    text += below
    if rows.added or removed:
        about = "" if _ABOUT_ROWS in text or baseline.rows else _ABOUT_ROWS
        text = _extended(text, [about + first for first in rows.added[:1]] + [*rows.added[1:]])
    if "\r\n" in baseline.text:
        text = text.replace("\n", "\r\n")
    return Update(
        text,
        len(cells.added),
        len(cells.changed),
        len(cells.removed),
        len(rows.added),
        len(rows.changed),
        tuple(row.example for row in baseline.rows if row.line in rows.removed),
    )


def _extended(text: str, entries: Sequence[str]) -> str:
    return "\n".join([text.rstrip("\n") + "\n", *entries])


def _cell_edits(baseline: Baseline, results: Results, scope: Scope, prune: bool) -> _Edits:
    cells = {p: c for p, c in matrix.by_place(results).items() if c.status != Status.UNAVAILABLE}
    entries = {entry.line: entry for entry in baseline.expectations}
    governing = scope.governing(entries.values())

    # An entry is edited if this run gave all of its cells one outcome that it does not allow.
    edited = {}
    for line, places in matrix.group(governing, lambda place: governing[place].line).items():
        entry = entries[line]
        wanted, *others = {_allowing(cells[p], entry) if p in cells else None for p in places}
        if wanted and not others and wanted != _outcome(entry):
            edited[line] = wanted
            entries[line] = dataclasses.replace(
                entry, statuses=wanted.statuses, caveats=tuple(wanted.caveats)
            )

    # One that now expects a clean pass goes, unless it is an exception to a wider entry.
    mended = {line for line, outcome in edited.items() if outcome == _Outcome()}
    beneath = scope.governing(entry for line, entry in entries.items() if line not in mended)
    for place, entry in governing.items():
        if Status.PASS not in allowed(wider := beneath.get(place)) or _outcome(wider).caveats:
            mended.discard(entry.line)
    every = (*baseline.expectations, *baseline.budgets)
    removed = mended | {entry.line for entry in every if prune and scope.staleness(entry)}

    governing = scope.governing(entry for line, entry in entries.items() if line not in removed)
    added = [
        _new_entry(cell, governing.get(place))
        for place, cell in cells.items()
        if _allowing(cell, governing.get(place)) != _outcome(governing.get(place))
    ]
    changed = {line: _values(outcome) for line, outcome in edited.items() if line not in removed}
    return _Edits(added, changed, removed)


def _outcome(entry: Expectation | None) -> _Outcome:
    return _Outcome(entry.statuses, frozenset(entry.caveats)) if entry else _Outcome()


def _allowing(cell: CellResult, entry: Expectation | None) -> _Outcome:
    """A list of statuses marks a known flake, of which one run shows only one side."""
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


def _new_entry(cell: CellResult, wider: Expectation | None) -> str:
    """An entry for one cell. It takes the versions of the one that it makes an exception to."""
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
    rows, known = Rows(baseline, results), set(baseline.rows)
    recorded = [row for row in rows.recorded() if row not in known]
    return _Edits(
        [edit.new_entry("row", _row_values(row)) for row in recorded if not row.line],
        {row.line: _row_values(row) for row in recorded if row.line},
        {row.line for row in (*rows.vanished(), *(rows.stale() if prune else ()))},
    )


def _row_values(row: KnownRow) -> edit.Values:
    return {
        "example": row.example,
        "harness_file": row.harness_file or None,
        "default": None if row.default else False,
        "inputs": None if row.inputs is None else list(map(str, row.inputs)),
        "outputs": None if row.outputs is None else list(map(str, row.outputs)),
    }


def _converters(baseline: Baseline, results: Results, scope: Scope, prune: bool) -> list[str]:
    listed = baseline.converters
    if listed is None:  # The new list takes over from the names in the entries.
        named = expected_converters(baseline)
        knows = bool(results.run.registered_converters)
        listed = tuple(name for name in named if knows and not scope.is_gone(name))
    ran = [cell.converter for cell in results.cells if cell.status != Status.UNAVAILABLE]
    return [
        name
        for name in dict.fromkeys([*listed, *ran])
        if name not in results.left_out and not (prune and scope.is_gone(name))
    ]


def _with_converters(head: str, names: Sequence[str]) -> str:
    document = tomlkit.parse(head)
    listed = document.get("converters")
    if listed is None:
        # A comment right above the first entry belongs to that entry, so the list goes before it.
        top, gap, attached = head.rpartition("\n\n")
        setting = tomlkit.dumps({"converters": tomlkit.item(list(names)).multiline(len(names) > 5)})
        return f"{top}{gap}{_ABOUT_CONVERTERS}{setting}\n{attached}"
    if isinstance(listed, str):
        document["converters"] = list(names)
    else:
        for name in [name for name in listed if name not in names]:
            listed.remove(name)
        listed.extend([name for name in names if name not in listed])
    return document.as_string()
