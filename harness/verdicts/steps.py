"""The verdict on a stateful model's run, call by call."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxcross.harness.verdicts.history import Change, History
from jaxcross.harness.verdicts.judge import Verdict, judge
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.rounding import DisturbedRuns
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.reports.results import Accuracy
from jaxcross.reports.words import GREW

# A call is wrong by itself if it is this far out, or has this share of the error that was found.
_FAR_OUT, _SHARE = 10.0, 0.3


@dataclass(frozen=True)
class Rules:
    """The paths of each entry point's outputs and of the state, and the model's own tolerance."""

    outputs: Mapping[str, Sequence[str]]
    state: Sequence[str]
    rtol: float | None = None
    atol: float | None = None


Cut = Callable[[Sequence[Array]], list[Array]]


def compared(
    rules: Rules, own: History, found: History
) -> Iterator[tuple[Reference, list[Array], Cut]]:
    """For each call: JAX's outputs and what it wrote, the other's, and what cuts a third's so."""
    states = itertools.islice(zip(own.states(), found.states(), strict=False), 1, None)
    for index, (expected, state) in enumerate(states):
        step, outputs = own.steps[index], found.steps[index].outputs
        places = list(map(_touched, own.changes[index], found.changes[index]))
        cut = functools.partial(_cut, places)
        paths = [
            path if at is None else f"what the call wrote to {path}"
            for path, at in zip(rules.state, places, strict=True)
        ]
        run = step.label, step.inputs, cut([*step.outputs, *expected])
        reference = Reference.of(
            [*rules.outputs[step.entry], *paths], [run], rules.rtol, rules.atol
        )
        trial = reference.trials[0]
        tolerances = [*step.tolerances, *trial.tolerances[len(step.outputs) :]]
        trial = replace(trial, tolerances=tolerances, lenient=step.lenient)
        yield replace(reference, trials=[trial]), cut([*outputs, *state]), cut


def step_verdicts(
    rules: Rules,
    own: History,
    found: History,
    disturbed: Callable[[int], DisturbedRuns] | None = None,
) -> Iterator[Verdict]:
    """For each call in turn. `disturbed` gives JAX's runs at a call, each with its own state."""
    for index, (reference, arrays, cut) in enumerate(compared(rules, own, found)):
        runs = disturbed and functools.partial(_cut_runs, disturbed, index, cut)
        yield judge(reference, [arrays], disturbed=runs)


def _cut(places: Sequence[Array | None], arrays: Sequence[Array]) -> list[Array]:
    first = len(arrays) - len(places)
    pairs = zip(arrays[first:], places, strict=True)
    return [*arrays[:first], *(x if at is None else x.ravel()[at] for x, at in pairs)]


def _cut_runs(runs: Callable[[int], DisturbedRuns], index: int, cut: Cut, _: int) -> DisturbedRuns:
    return DisturbedRuns(*(list(map(cut, each)) for each in vars(runs(index)).values()))


def _touched(one: Change, other: Change) -> Array | None:
    """The elements that either changed. The rest were compared when they last changed."""
    if one.places is None or other.places is None:
        return None
    return np.union1d(one.places, other.places)


def culprit(alone: Sequence[Verdict], index: int, verdict: Verdict) -> int | None:
    """The call, up to the one that failed, which is wrong even when it is given JAX's state."""
    found = _ratio(verdict)
    wrong = (
        place
        for place, each in enumerate(alone[: index + 1])
        if each.fault and _ratio(each) >= min(_FAR_OUT, _SHARE * found)
    )
    return next(wrong, None)


def diagnosed(alone: Sequence[Verdict], index: int, verdict: Verdict) -> str:
    """A fault, with whether one call is wrong or an error grew."""
    if (place := culprit(alone, index, verdict)) is None:
        worst = max(map(_ratio, alone[: index + 1]), default=0)
        return (
            f"{verdict.fault}\n{GREW} Given JAX's state, no call up to "
            f"this one is off by more than {worst:.2g} times the tolerance."
        )
    if place == index:
        return f"{verdict.fault}\nThis one step is wrong: it differs even when given JAX's state."
    first = str(alone[place].fault).partition("\n")[0]
    return f"{verdict.fault}\nAn earlier step is wrong, even when given JAX's state. {first}"


def _ratio(verdict: Verdict) -> float:
    ratio = verdict.accuracy.error_ratio if verdict.accuracy else None
    return np.inf if ratio is None else ratio


def combined(fault: str | None, verdicts: Sequence[Verdict]) -> Verdict:
    """One verdict on all the calls, with the elements of the first that is wrong."""
    worst = next((verdict.worst for verdict in verdicts if verdict.fault), ())
    return Verdict(fault, worst_accuracy(verdicts), worst=worst)


def worst_accuracy(verdicts: Sequence[Verdict]) -> Accuracy | None:
    """The worst of each measure."""
    found = [vars(verdict.accuracy) for verdict in verdicts if verdict.accuracy]

    def worst(name: str) -> object:
        choose = max if name in ("max_abs_error", "error_ratio", "near_ties") else min
        return choose((each[name] for each in found if each[name] is not None), default=None)

    return Accuracy(**{name: worst(name) for name in found[0]}) if found else None  # type: ignore[arg-type]
