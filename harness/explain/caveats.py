"""What a search needs to follow a caveat, read from the caveat's own words."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.reports.results import Caveat, CaveatKind, Culprit, Finding

_LABEL = re.compile(r"(?:In|while running) ((?:trial|probe) \d+(?: \([^()]*\))?)")
_BODY = re.compile(r"(?:the \w+ branch|branch \d+|the body) of the (\w+) at (.+?:\d+)")


def focused(row: RowSpec, caveat: Caveat) -> RowSpec:
    """The row on just the inputs, and with the weights, on which it differs."""
    label = _LABEL.search(caveat.message)
    return replace(row, generic=caveat.kind == CaveatKind.WEIGHTS, focus=label and label[1])


def introduced(row: RowSpec, findings: Sequence[Finding]) -> list[Finding]:
    """The findings of a focused row, each saying where it holds."""

    def summary(text: str) -> str:
        where = f"In {row.focus or 'a probe'}: "
        opening = "With generic weights: " if row.generic else ""
        return opening + (text if row.focus and row.focus in text else where + text)

    return [replace(finding, summary=summary(finding.summary)) for finding in findings]


def untaken(caveat: Caveat) -> Finding:
    """Points to the branches and loops that did not run."""
    places = dict.fromkeys(_BODY.findall(caveat.message))
    culprits = (Culprit("while" if word == "loop" else "cond", "", at) for word, at in places)
    return Finding(f"Nothing is known to be wrong. {caveat.message}", tuple(culprits))
