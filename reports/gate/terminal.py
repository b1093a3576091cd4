"""The gate's outcome in the terminal."""

from __future__ import annotations

import shlex
from typing import TextIO

from jaxcross.reports import words
from jaxcross.reports.results import Gate
from jaxcross.reports.terminal import Line, print_lines

_MAX_CHANGES = 50


def print_gate(gate: Gate, stream: TextIO) -> None:
    """Prints each change from the baseline, the verdict, and the command that accepts the run."""
    lines: list[Line] = [[]]
    for change in gate.changes[:_MAX_CHANGES]:
        label = (f"{change.kind.label}: ", "bold red" if change.fails else "yellow")
        lines.append([label, (f"{change.example} with {change.converter}", "")])
        lines.append([(f"    {change.detail}", "")])
    if len(gate.changes) > _MAX_CHANGES:
        lines.append([(f"... and {len(gate.changes) - _MAX_CHANGES:,} more in the report.", "dim")])
    verdict = ("The gate passes", "bold green") if gate.passed else ("The gate FAILS", "bold red")
    changes = words.count(len(gate.changes), "change")
    known = words.count(len(gate.known_failures), "known failure")
    lines.append([verdict, (f": {changes} from {gate.baseline}, and {known}.", "")])
    if gate.update_command:
        lines.append([("To accept this run as the baseline:", "")])
        lines.append([(f"    {shlex.join(gate.update_command)}", "")])
    print_lines(lines, stream)
