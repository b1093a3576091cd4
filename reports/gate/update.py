"""`--update_baseline`: the least edit that makes a baseline expect a run."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import tomlkit

from jaxcross.reports import matrix, words
from jaxcross.reports.gate import blocks
from jaxcross.reports.gate.baseline import Baseline, Expectation, Scope
from jaxcross.reports.gate.verdict import allowed, expected_converters
from jaxcross.reports.results import CellResult, Results, Status

_HEADER = """\
# What jaxcross expects of each cell. A cell without an entry is expected to pass.
# Edit this file by hand or with --update_baseline, which keeps comments and reasons.

"""
_ABOUT_CONVERTERS = "# The gate fails if one of these drops out of the default set.\n"


@dataclass(frozen=True)
class Update:
    """A baseline's new text, and how many entries were added, changed and removed."""

    text: str
    added: int
    changed: int
    removed: int


def update_baseline(baseline: Baseline, results: Results, *, remove_stale: bool = False) -> Update:
    """Records the run. What the baseline says of any cell without a verdict stays as it is.

    Stale entries go only on request: they may belong to a harness file that was not loaded.
    """
    scope = Scope(results)
    cells = {p: c for p, c in matrix.by_place(results).items() if c.status != Status.UNAVAILABLE}
    entries = {entry.line: entry for entry in baseline.expectations}
    governing = scope.governing(entries.values())

    # An entry is edited if this run gave all of its cells one status that it does not allow.
    edited = {}
    for line, places in matrix.group(governing, lambda place: governing[place].line).items():
        status, *others = {cells[place].status if place in cells else None for place in places}
        if status and not others and status not in entries[line].statuses:
            edited[line] = _allowing(status, entries[line])
            entries[line] = dataclasses.replace(entries[line], statuses=edited[line])

    # One that now expects a pass goes, unless it is an exception to a wider entry.
    mended = {line for line, statuses in edited.items() if statuses == (Status.PASS,)}
    beneath = scope.governing(entry for line, entry in entries.items() if line not in mended)
    mended -= {e.line for p, e in governing.items() if Status.PASS not in allowed(beneath.get(p))}
    every = (*baseline.expectations, *baseline.budgets)
    removed = mended | {entry.line for entry in every if remove_stale and scope.staleness(entry)}

    governing = scope.governing(entry for line, entry in entries.items() if line not in removed)
    added = [
        _new_entry(cell, governing.get(place))
        for place, cell in cells.items()
        if cell.status not in allowed(governing.get(place))
    ]

    head, *rest = blocks.split(baseline.text.replace("\r\n", "\n") or _HEADER)
    text = _with_converters(head.text, _converters(baseline, results, scope, remove_stale))
    for block in rest:
        if block.line in removed:
            text += _comments(block.text)
        elif block.line in edited:
            text += _with_status(block.text, edited[block.line])
        else:
            text += block.text
    if added or removed:
        text = "\n".join([text.rstrip("\n") + "\n", *added])
    if "\r\n" in baseline.text:
        text = text.replace("\n", "\r\n")
    return Update(text, len(added), len(edited.keys() - removed), len(removed))


def _allowing(status: Status, entry: Expectation | None) -> tuple[Status, ...]:
    """A list of statuses marks a known flake, of which one run shows only one side."""
    return (*entry.statuses, status) if entry and len(entry.statuses) > 1 else (status,)


def _converters(baseline: Baseline, results: Results, scope: Scope, prune: bool) -> list[str]:
    listed = baseline.converters
    if listed is None:  # The new list takes over from the names in the entries.
        named = expected_converters(baseline)
        listed = tuple(name for name in named if name in results.run.registered_converters)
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


def _status_value(statuses: Sequence[Status]) -> str | list[str]:
    return statuses[0].value if len(statuses) == 1 else [status.value for status in statuses]


def _with_status(block: str, statuses: Sequence[Status]) -> str:
    document = tomlkit.parse(block)
    table = document["expect"][0]
    if len(statuses) > 1:
        table["status"].append(statuses[-1].value)
    else:
        table["status"] = statuses[0].value
    return document.as_string()


def _comments(block: str) -> str:
    """The comment lines of a removed entry. Those at its end speak of the next one."""
    (tables,) = tomlkit.parse(block).values()
    return "".join(_comment_lines(tables[0]))


def _comment_lines(table: tomlkit.items.Table) -> Iterable[str]:
    started = False
    for _, item in table.value.body:
        if isinstance(item, tomlkit.items.Table):
            yield from _comment_lines(item)
        elif isinstance(item, tomlkit.items.Comment):
            started = True
            yield item.as_string()
        elif started and isinstance(item, tomlkit.items.Whitespace):
            yield item.as_string()


def _new_entry(cell: CellResult, wider: Expectation | None) -> str:
    """An entry for one cell. It takes the versions of the one that it makes an exception to."""
    table = tomlkit.table()
    table.update(example=cell.example, converter=cell.converter)
    table["status"] = _status_value(_allowing(cell.status, wider))
    if wider and wider.versions:
        table["versions"] = tomlkit.inline_table()
        table["versions"].update(wider.versions)
    if cell.message:
        table["reason"] = words.brief(matrix.cause_of(cell))
    return f"[[expect]]\n{table.as_string()}"
