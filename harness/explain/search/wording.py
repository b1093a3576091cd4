"""A finding while it is being worked out, and the phrases that it is made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from jaxcross.reports.results import CellResult, Culprit, Finding, Status
from jaxcross.reports.words import brief

_VERBS = {
    Status.MISMATCH: "gives other results than JAX",
    Status.CONVERT_ERROR: "does not convert",
    Status.RUN_ERROR: "converts but does not run",
    Status.CRASH: "crashes the worker",
}


@dataclass
class FindingDraft:
    """A finding that can be reported as it stands, since the budget may end at any moment."""

    sentences: list[str]
    culprits: Sequence[Culprit] = ()
    repro: str | None = None
    layer_errors: Sequence[tuple[str, float]] = ()

    def finding(self) -> Finding:
        """The finding as the report holds it."""
        summary = " ".join(self.sentences)
        return Finding(summary, tuple(self.culprits), self.repro, tuple(self.layer_errors))


def failure(result: CellResult, patience: float) -> str:
    """What a program does wrong, as the predicate of a sentence."""
    return _VERBS.get(result.status, f"does not finish in {patience:.3g} s")


def quoted(result: CellResult) -> str:
    """The start of a failure's message, as a sentence."""
    first = result.message.partition("\n")[0]
    return f"{brief(first, 200).rstrip('.')}."


def place(culprit: Culprit) -> str:
    """An operation with its line, such as `tanh at model.py:12`."""
    return f"{culprit.primitive} at {culprit.source}" if culprit.source else culprit.primitive


def span(culprits: Sequence[Culprit]) -> str:
    """Where a run of operations starts and ends."""
    ends = [place(c) + (f" in {c.module}" if c.module else "") for c in (culprits[0], culprits[-1])]
    if len(culprits) == 1:
        return f"1 operation, {ends[0]}"
    return f"{len(culprits):,} operations, from {ends[0]} to {ends[1]}"
