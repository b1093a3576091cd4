"""Why a gate fails: the changes from the baseline, or each failure in full."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TextIO

from jaxcross.reports import matrix, words
from jaxcross.reports.folder import Part
from jaxcross.reports.results import CellResult, Gate, Status
from jaxcross.reports.terminal.lines import Line, print_lines

_MAX_CHANGES = 50
_MAX_LOG_BYTES = 20_000


def print_gate(gate: Gate, stream: TextIO) -> None:
    """Prints each change from the baseline, the verdict, and the command that accepts the run."""
    lines: list[Line] = [[]]
    for change in gate.changes[:_MAX_CHANGES]:
        label = (f"{change.kind.label}: ", "bold red" if change.fails else "yellow")
        lines.append([label, (words.place(change.example, change.converter), "")])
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


def failures_in_full(parts: Sequence[Part]) -> list[Line]:
    """Each failure with its whole traceback or, where nothing was raised, the end of its log."""
    lines: list[Line] = []
    for part in parts:
        failed = (cell for cell in part.results.cells if not cell.status.is_ok)
        for (status, where), (cell, *_) in matrix.group(failed, _sameness).items():
            lines += [[], [(f"{status}: ", "bold red"), (where, "bold")]]
            more = cell.traceback.strip()
            if not more and (log := part.find(cell.log)) and log.is_file():
                more = log.read_bytes()[-_MAX_LOG_BYTES:].decode(errors="replace").strip()
            message = cell.message.strip()
            texts = [more] if message in more else [message] if more in message else [message, more]
            lines += [[(text, "")] for text in texts]
    return lines


def _sameness(cell: CellResult) -> tuple[Status, str]:
    converter = "" if cell.status == Status.MODEL_ERROR else cell.converter
    return cell.status, words.place(cell.example, converter)
