"""What a search needs to follow a caveat."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.reports.results import Caveat, CaveatKind, Finding


def focused(row: RowSpec, caveat: Caveat) -> RowSpec:
    """The row on just the inputs, and with the weights, on which it differs."""
    entry, call = (caveat.fault.entry, caveat.fault.call) if caveat.fault else ("", "")
    return replace(row, generic=caveat.kind == CaveatKind.WEIGHTS, entry=entry, focus=call or None)


def introduced(row: RowSpec, findings: Sequence[Finding]) -> list[Finding]:
    """The findings of a focused row, each saying where it holds."""

    def summary(text: str) -> str:
        where = f"In {row.focus or 'a probe'}: "
        opening = "With generic weights: " if row.generic else ""
        return opening + (text if row.focus and row.focus in text else where + text)

    return [replace(finding, summary=summary(finding.summary)) for finding in findings]


def untaken(caveat: Caveat) -> Finding:
    """Points to the branches and loops that did not run."""
    return Finding(f"Nothing is known to be wrong. {caveat.message}", caveat.places)
