"""The evidence that a check leaves for the review, which runs in another worker."""

from __future__ import annotations

import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from jaxcross.converters.loaders.session import Session
from jaxcross.harness.models import store
from jaxcross.harness.tasks.conversion import replay
from jaxcross.harness.tasks.specs import CellSpec, Check, Doubt
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.harness.verdicts.runs import Run, Suite

# The review takes this many of an entry point's first calls that differ, and as many of its worst.
_REVIEWED_CALLS = 8


def save_doubt(
    spec: CellSpec, check: Check, evidence: Sequence[Replayed], opening: str = ""
) -> Doubt:
    """Saves replays that differ from JAX, for the review to load."""
    descriptor, name = tempfile.mkstemp(".pickle", f"doubt-{check}-", spec.folder)
    os.close(descriptor)
    store.save(evidence, Path(name))
    return Doubt(check, Path(name), opening)


def suspect_calls(session: Session, suite: Suite) -> Replayed:
    """Makes every call again from JAX's state, and keeps the first and the worst that differ.

    Each such call is a plain trial of its entry point, in which no error has built up.
    """
    first = defaultdict[str, list[tuple[Run, Run]]](list)
    worst = defaultdict[str, list[tuple[tuple[bool, float], Run, Run]]](list)
    for call in (call for run in suite.runs for call in run.single_calls()):
        found, entry = replay(session, call), call.steps[0].entry
        verdict = Replayed(suite.with_runs([call]), [found]).verdict()
        if verdict.fault and len(first[entry]) < _REVIEWED_CALLS:
            first[entry].append((call, found))
            continue
        ratio = verdict.accuracy.error_ratio or 0 if verdict.accuracy else math.inf
        worst[entry].append(((verdict.fault is not None, ratio), call, found))
        worst[entry] = sorted(worst[entry], key=lambda each: each[0])[-_REVIEWED_CALLS:]
    kept = [pair for pairs in first.values() for pair in pairs]
    kept += [(call, found) for ranked in worst.values() for _, call, found in ranked]
    return Replayed(suite.with_runs(call for call, _ in kept), [found for _, found in kept])
