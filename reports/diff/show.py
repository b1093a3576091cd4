"""A diff in the terminal, and as Markdown for a pull request."""

from __future__ import annotations

from typing import TextIO

from jaxcross.reports import escape, matrix, words
from jaxcross.reports.diff.compare import REGRESSIONS, Diff, DiffItem, Kind
from jaxcross.reports.markdown import tables
from jaxcross.reports.terminal import Line, print_lines

# GitHub refuses a longer comment.
MAX_CHARACTERS = 65_536
_STYLES = dict.fromkeys(REGRESSIONS, "bold red") | {
    Kind.NEW_CAVEAT: "bold yellow",
    Kind.MENDED: "bold green",
}
_DETAIL_HEADS = {
    Kind.SIGNATURE: "Change",
    Kind.NEW_CAVEAT: "Caveat",
    Kind.LOST_CAVEAT: "Caveat",
    Kind.DRIFTED: "Measure",
}
# A selection that differs can make these lists long, and they say little.
_SELECTION = (Kind.ADDED, Kind.REMOVED)
_MAX_SELECTION = 10


def print_diff(diff: Diff, stream: TextIO) -> None:
    """Prints the differences, and their counts last."""
    lines: list[Line] = []
    if diff.versions:
        lines.append([("Versions", "bold")])
        lines += [[(f"  {name}: {old} -> {new}", "")] for name, (old, new) in diff.versions.items()]
    for kind, found in diff.differences.items():
        lines.append([(kind, _STYLES.get(kind, "bold"))])
        shown = found[:_MAX_SELECTION] if kind in _SELECTION else found
        for head, items in matrix.group(shown, _head).items():
            lines.append([(f"  {head}", "")])
            if kind != Kind.DRIFTED:
                lines += [[(f"      {item.detail}", "dim")] for item in items if item.detail]
        if len(shown) < len(found):
            lines.append([(f"  ... and {len(found) - len(shown):,} more.", "dim")])
    lines += [[(caution, "yellow")] for caution in diff.cautions]
    print_lines([*lines, [(f"{diff.headline}.", "bold")]], stream)


def _head(item: DiffItem) -> str:
    measure = f"{item.detail} " if item.kind == Kind.DRIFTED else ""
    change = " -> ".join(filter(None, (item.old, item.new)))
    place = words.place(item.example, item.converter)
    return f"{place}: {measure}{change}" if change else place


def diff_markdown(diff: Diff) -> str:
    """The diff as a comment. Its tables are shortened until it fits."""
    from jaxcross.reports.templating import render_template

    versions = [list(map(escape.text, (name, *pair))) for name, pair in diff.versions.items()]
    for limit in (200, 50, 10, 0):
        sections = [
            (
                kind,
                _table(kind, found[:limit]) + tables.and_more(len(found) - limit),
                kind in _SELECTION,
            )
            for kind, found in diff.differences.items()
        ]
        text = render_template(
            "report/diff.md.jinja",
            diff=diff,
            sections=sections,
            versions=tables.table(["Library", "Old", "New"], versions),
        )
        if len(text) <= MAX_CHARACTERS:
            break
    return text


def _table(kind: Kind, found: list[DiffItem]) -> str:
    heads = ["Example", "Converter", "Old", "New", _DETAIL_HEADS.get(kind, "Cause")]
    # In a comment, a bare @name or #12 in a message would notify someone or link an issue.
    show = escape.text if kind == Kind.DRIFTED else escape.code
    rows = [
        [
            escape.code(d.example),
            d.converter and escape.code(d.converter),
            d.old,
            d.new,
            d.detail and show(d.detail),
        ]
        for d in found
    ]
    return tables.without_empty_columns(heads, rows)
