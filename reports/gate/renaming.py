"""Rewrites a baseline that an earlier release wrote, so that it has today's names of columns."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from jaxcross.reports.gate import blocks, edit
from jaxcross.reports.gate.baseline import Baseline, CellEntry
from jaxcross.reports.gate.blocks import TomlBlock
from jaxcross.reports.gate.matching import CellMatcher
from jaxcross.reports.gate.read import parse_baseline
from jaxcross.reports.results import Results


def with_current_names(baseline: Baseline, results: Results) -> Baseline:
    """Replaces former names, and adds to each glob the columns that it matched by those.

    The baseline is returned as it is if that would change what it expects of any cell, as when
    it has different entries for a column's two names. Former names are then still understood.
    """
    matcher = CellMatcher(baseline, results)
    head, *rest = blocks.split(baseline.text)
    listed = baseline.converters or ()
    current = tuple(dict.fromkeys(map(matcher.column, listed)))
    texts = [head.text if current == listed else edit.with_list(head.text, "converters", current)]
    entries = {entry.line: entry for entry in baseline.cell_entries}
    texts += [_renamed_entry(block, entries, matcher) for block in rest]
    text = "".join(map(_with_comments_of, [head, *rest], texts))
    renamed = replace(parse_baseline(text, baseline.name), folder=baseline.folder)
    if baseline.has_former_names and _expected(renamed, results) != _expected(baseline, results):
        return baseline
    return renamed


def _renamed_entry(block: TomlBlock, entries: Mapping[int, CellEntry], matcher: CellMatcher) -> str:
    entry = entries.get(block.line)
    if entry is None or (names := _current(entry.converters, matcher)) == entry.converters:
        return block.text
    if any(replace(entry, converters=names, line=line) == twin for line, twin in entries.items()):
        return edit.comments(block.text)
    return edit.with_values(block.text, {"converter": names if len(names) > 1 else names[0]})


def _with_comments_of(block: TomlBlock, edited: str) -> str:
    """Puts back, on lines of their own, the comments that stood beside names that were removed."""
    lost = [comment for comment in re.findall(r"\s(# .*)", block.text) if comment not in edited]
    if not lost:
        return edited
    body, tail = edit.split_tail(edited)
    return body + "".join(f"{comment}\n" for comment in lost) + tail


def _current(patterns: Iterable[str], matcher: CellMatcher) -> tuple[str, ...]:
    names: list[str] = []
    for pattern in patterns:
        renamed = matcher.renamed_columns(pattern)
        names += renamed if any(renamed.values()) else [pattern, *renamed]
    return tuple(dict.fromkeys(names))


def _expected(baseline: Baseline, results: Results) -> object:
    governing = CellMatcher(baseline, results).governing(baseline.expectations)
    return {place: (entry.statuses, entry.caveats) for place, entry in governing.items()}
