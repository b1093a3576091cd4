"""The findings, as the terminal shows them."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterator
from typing import TextIO

from jaxcross.reports.results import CellResult, Finding, Results
from jaxcross.reports.terminal import Line, print_lines
from jaxcross.reports.words import count, number, one_line

_MOST_LAYERS = 12


def print_findings(results: Results, output_dir: str, stream: TextIO) -> None:
    """Prints what was found for each NO and caveat, and how many were traced to a line."""
    failed = [cell for cell in results.cells if cell.status.blames_converter or cell.caveats]
    width = max(shutil.get_terminal_size(fallback=(120, 24)).columns, 40)
    lines: list[Line] = []
    for cell in (cell for cell in failed if cell.findings):
        outcome = count(len(cell.caveats), "caveat") if cell.caveats else cell.status
        lines += [[], [(one_line(f"{cell.example} with {cell.converter}: {outcome}"), "bold")]]
        for finding in cell.findings:
            lines += _finding(finding, output_dir, width)
    total = "No converter failed on the selected cells, so there is nothing to explain."
    if failed:
        traced = sum(map(_is_traced, failed))
        noun = "cell" if any(cell.caveats for cell in failed) else "failing cell"
        total = f"Traced to a primitive and a line: {traced} of {count(len(failed), noun)}."
    print_lines([*lines, [], [(total, "bold")]], stream)


def _is_traced(cell: CellResult) -> bool:
    """Whether the failure that the cell reports has a primitive and a source line."""
    return any(culprit.source for finding in cell.findings[:1] for culprit in finding.culprits)


def _finding(finding: Finding, output_dir: str, width: int) -> Iterator[Line]:
    def wrapped(text: str, indent: int) -> Iterator[Line]:
        lines = textwrap.wrap(text, width - indent, break_long_words=False, break_on_hyphens=False)
        return ([(" " * indent + line, "")] for line in lines)

    yield from wrapped(one_line(finding.summary), 2)
    for culprit in finding.culprits:
        where = f" at {culprit.source}" if culprit.source else ""
        module = f" in {culprit.module}" if culprit.module else ""
        yield [(f"    {culprit.primitive}", "bold red"), (one_line(f"-{where}{module}")[1:], "")]
        yield from wrapped(one_line(culprit.signature), 6)
    step = -(len(finding.layer_errors) // -_MOST_LAYERS) or 1
    for layer, error in finding.layer_errors[::-step][::-1]:
        yield [(f"    {number(error):>8} times the tolerance after {one_line(layer)}", "")]
    if finding.repro:
        yield [(f"    Reproducer: {output_dir.rstrip('/')}/{finding.repro}", "")]
