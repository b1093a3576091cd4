"""The verdict on the outputs of one function: a plain model, or one entry point."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcross.converters.base import MIN_AGREEMENT
from jaxcross.harness.verdicts import floors, lossy, wording
from jaxcross.harness.verdicts.pairs import Pair, pairs_of
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.rounding import (
    DisturbedRuns,
    NoSecondOpinionError,
    Totals,
    leans,
    second_opinion,
)
from jaxcross.harness.verdicts.tolerance import Array, is_float
from jaxcross.harness.verdicts.variation import Variation, variation_of
from jaxcross.reports.results import Accuracy, Caveat, Element, Fault, FaultKind
from jaxcross.reports.words import count

_UNSTABLE = (
    "JAX's own values there are mostly rounding, so they vouch for nothing. Check the model on "
    "inputs where it is stable, or set `rtol` and `atol`."
)


@dataclass(frozen=True)
class Verdict:
    """Whether outputs agree.

    Attributes:
        fault: What differs. None if they agree.
        may_be_rounding: Whether a second opinion could still clear them.
        caveats: Why a lossy file that reaches its floors may still not do. One of each kind.
    """

    fault: Fault | None = None
    accuracy: Accuracy | None = None
    notes: tuple[str, ...] = ()
    may_be_rounding: bool = False
    worst: tuple[Element, ...] = ()
    caveats: tuple[Caveat, ...] = ()

    @property
    def message(self) -> str:
        """The fault in words. Empty if the outputs agree."""
        return self.fault.message if self.fault else ""


@dataclass(frozen=True)
class _Suspect:
    """An output of one trial, with its elements that are wrong."""

    pair: Pair
    wrong: Array
    remark: str | None = None


def judge(
    reference: Reference,
    actual: Sequence[Sequence[Array]],
    min_snr_db: float | None = None,
    disturbed: Callable[[int], DisturbedRuns] | None = None,
    min_agreement: float = MIN_AGREEMENT,
    by_metric: bool = False,
    sampling: floors.Sampling | None = None,
) -> Verdict:
    """Holds a converted model's outputs on every trial against JAX's.

    Args:
        reference: The trials, with JAX's outputs.
        actual: The converted model's outputs on each trial.
        min_snr_db: A lossy converter's floor, which then stands in for the tolerances.
        disturbed: Gives JAX's disturbed runs on the trial of that index, or raises
            `NoSecondOpinionError`. Without it no second opinion is asked.
        min_agreement: A lossy converter's floor for the integers that come from floats.
        by_metric: Whether a metric will decide, in the place of both floors.
        sampling: How a lossy converter's trials are to be read.
    """
    for trial, outputs in zip(reference.trials, actual, strict=True):
        if form := wording.wrong_form(reference, trial, outputs):
            order = wording.misplaced(reference.paths, trial, outputs)
            return Verdict(replace(form, remarks=(order,) if order else ()))
    pairs = pairs_of(reference, actual)
    if min_snr_db is None:
        return _judge_exact(reference, actual, pairs, disturbed)
    if unequal := [p for p in pairs if p.unequal.any() and p.output not in reference.derived]:
        return _failed(reference, actual, _Suspect(unequal[0], unequal[0].unequal), unequal, [])
    sampling = sampling or floors.Sampling()
    return _judge_lossy(reference, pairs, min_snr_db, min_agreement, by_metric, sampling)


def combined(verdicts: Sequence[Verdict]) -> Verdict:
    """Merges the entry points' verdicts: the first fault, and the worst of each measure."""
    failed = [verdict for verdict in verdicts if verdict.fault]
    first = failed[0] if failed else Verdict()
    is_measured = not failed or first.accuracy is not None
    caveats: dict[str, Caveat] = {}
    for caveat in (caveat for verdict in verdicts for caveat in verdict.caveats):
        caveats.setdefault(caveat.kind, caveat)
    return replace(
        first,
        accuracy=_worst_accuracy(verdicts) if is_measured else None,
        notes=tuple(dict.fromkeys(note for each in failed or verdicts for note in each.notes)),
        may_be_rounding=bool(failed) and all(verdict.may_be_rounding for verdict in failed),
        caveats=tuple(caveats.values()),
    )


def _worst_accuracy(verdicts: Sequence[Verdict]) -> Accuracy | None:
    found = [vars(verdict.accuracy) for verdict in verdicts if verdict.accuracy]

    def worst(name: str) -> Any:
        choose = max if name in ("max_abs_error", "error_ratio", "near_ties") else min
        return choose((each[name] for each in found if each[name] is not None), default=None)

    return Accuracy(**{name: worst(name) for name in found[0]}) if found else None


def _judge_exact(
    reference: Reference,
    actual: Sequence[Sequence[Array]],
    pairs: Sequence[Pair],
    disturbed: Callable[[int], DisturbedRuns] | None,
) -> Verdict:
    floats = [pair for pair in pairs if is_float(pair.expected.dtype)]
    if not (suspects := _suspects(reference, pairs)):
        return Verdict(accuracy=_accuracy(floats))
    # The user's tolerance is final, but says nothing of integers.
    settled = [p for p in suspects if reference.final and is_float(p.expected.dtype)]
    first = _earliest_first(reference, settled or suspects)[0]
    wrong: _Suspect | None = _Suspect(first, first.blamed)
    notes: tuple[str, ...] = ()
    if disturbed and not settled:
        try:
            wrong = _beyond_rounding(reference, _earliest_first(reference, suspects), disturbed)
        except NoSecondOpinionError as error:
            notes = (f"No second opinion on rounding: {error}",)
    if wrong is None:
        ties = max(int(pair.unequal.sum()) for pair in suspects) or None
        accuracy = replace(_accuracy(floats), near_ties=ties)
        return Verdict(accuracy=accuracy, notes=(_cleared(suspects),))
    verdict = _failed(reference, actual, wrong, suspects, floats)
    return replace(verdict, notes=notes, may_be_rounding=not (disturbed or settled))


def _suspects(reference: Reference, pairs: Sequence[Pair]) -> list[Pair]:
    """The outputs that do not agree: first the unequal ones, and then the furthest out."""
    unequal = [pair for pair in pairs if pair.unequal.any()]
    outside = [
        pair
        for pair in pairs
        if not pair.unequal.any() and (pair.wrong.any() or (not reference.final and leans(pair)))
    ]
    return [*unequal, *sorted(outside, key=lambda pair: -pair.ratio.max())]


def _earliest_first(reference: Reference, suspects: Sequence[Pair]) -> list[Pair]:
    """Puts the calls of each run in their order, since a wrong call spoils those after it."""
    ranks: dict[str, int] = {}

    def position(pair: Pair) -> tuple[int, int]:
        call = reference.trials[pair.trial]
        return ranks.setdefault(call.trial or call.label, len(ranks)), call.step or 0

    return sorted(suspects, key=position)


def _beyond_rounding(
    reference: Reference, suspects: Sequence[Pair], disturbed: Callable[[int], DisturbedRuns]
) -> _Suspect | None:
    """The first difference that rounding does not explain, trial by trial."""
    totals: dict[int, Totals] = {}
    for trial in dict.fromkeys(pair.trial for pair in suspects):
        runs = disturbed(trial)
        for pair in (pair for pair in suspects if pair.trial == trial):
            opinion = second_opinion(pair, runs, reference.trials[trial].lenient)
            if opinion.wrong.any():
                return _Suspect(pair, opinion.wrong, _UNSTABLE if opinion.unstable else None)
            if (own := opinion.totals) is None:
                continue
            totals[pair.output] = totals[pair.output] + own if pair.output in totals else own
            if excess := own.excess() or totals[pair.output].excess():
                return _Suspect(pair, pair.blamed, excess)
    return None


def _failed(
    reference: Reference,
    actual: Sequence[Sequence[Array]],
    blamed: _Suspect,
    suspects: Sequence[Pair],
    floats: Sequence[Pair],
) -> Verdict:
    pair, wrong = blamed.pair, blamed.wrong
    trial, measured = reference.trials[pair.trial], not (wrong & pair.unequal).any()
    name = reference.describe(pair.output)
    detail = f"{name} {wording.wrong_elements(pair, wrong, reference.subject)}"
    suggests = measured and reference.suggests_tolerance
    remarks = [
        blamed.remark,
        wording.tolerance_needed(pair, floats) if suggests else None,
        wording.misplaced(reference.paths, trial, actual[pair.trial]),
        _agreeing(reference, suspects),
    ]
    fault = trial.fault(FaultKind.VALUES, detail, reference.paths[pair.output])
    return Verdict(
        replace(fault, remarks=tuple(filter(None, remarks))),
        _accuracy(floats) if measured else None,
        worst=wording.worst_elements(name, pair, wrong),
    )


def _agreeing(reference: Reference, suspects: Sequence[Pair]) -> str | None:
    """Names the trials that agree. The steps of a longer run are not listed."""
    doubted = {pair.trial for pair in suspects}
    right = [t.label for n, t in enumerate(reference.trials) if n not in doubted and not t.step]
    more = " and more" if len(right) > 5 else ""
    return f"It agrees in {', '.join(right[:5])}{more}." if right else None


def _accuracy(pairs: Sequence[Pair], ratios: Sequence[float] | None = None) -> Accuracy:
    def finite(value: float) -> float:
        return min(float(value), sys.float_info.max)

    return Accuracy(
        max_abs_error=finite(max((pair.error.max() for pair in pairs), default=0)),
        error_ratio=finite(max((pair.ratio.max() for pair in pairs), default=0)),
        snr_db=min(ratios or lossy.signal_to_noise(pairs), default=lossy.MAX_SNR_DB),
    )


def _judge_lossy(
    reference: Reference,
    outputs: Sequence[Pair],
    floor: float,
    min_agreement: float,
    by_metric: bool,
    sampling: floors.Sampling,
) -> Verdict:
    pairs = [pair for pair in outputs if is_float(pair.expected.dtype)]
    integers = [pair for pair in outputs if pair.output in reference.derived]
    ratios = lossy.signal_to_noise(pairs)
    ratios = lossy.pooled(pairs, ratios, len(reference.trials) - sampling.further)
    floats, classes = (
        variation_of(reference, each, sampling.typical) for each in (pairs, integers)
    )
    accuracy = _lossy_accuracy(pairs, ratios, integers, floats, floor)
    if by_metric:
        return Verdict(accuracy=accuracy)
    if (worst := lossy.least_agreement(integers)) and worst[0] < min_agreement:
        share, total, output = worst
        path = reference.paths[output]
        detail = (
            f"{path} equals JAX's in {share:.1%} of {count(total, 'element')}, "
            f"below the floor of {min_agreement:.1%}."
        )
        return Verdict(_fault_throughout(reference, output, detail), accuracy)
    if ratios and min(ratios) < floor:
        return _too_noisy(reference, pairs[int(np.argmin(ratios))], accuracy, sampling.further)
    if ruin := next(_ruins(reference.paths, floats, classes, floor, min_agreement), None):
        return Verdict(_fault_throughout(reference, *ruin), accuracy)
    doubts = _doubts(reference.paths, floats, classes, floor, sampling.is_coarse)
    return combined([Verdict(accuracy=accuracy, caveats=tuple(doubts))])


def _lossy_accuracy(
    pairs: Sequence[Pair],
    ratios: Sequence[float],
    integers: Sequence[Pair],
    floats: Mapping[int, Variation],
    floor: float,
) -> Accuracy:
    worst_integers = lossy.least_agreement(integers)
    return replace(
        _accuracy(pairs, ratios),
        cosine=min(map(lossy.cosine, pairs), default=None),
        top1=lossy.top1(pairs),
        min_snr_db=floor,
        near_ties=max((int(pair.unequal.sum()) for pair in integers), default=0) or None,
        agreement=worst_integers[0] if worst_integers else None,
        varying_snr_db=min((each.snr_db for each in floats.values() if each.varies), default=None),
    )


def _too_noisy(reference: Reference, worst: Pair, accuracy: Accuracy, further: int) -> Verdict:
    trial, path = reference.trials[worst.trial], reference.paths[worst.output]
    detail = (
        f"{path} has a signal-to-noise ratio of {accuracy.snr_db:.1f} dB, "
        f"below the floor of {accuracy.min_snr_db:g} dB."
    )
    fault = trial.fault(FaultKind.VALUES, detail, path)
    if further > 1 and worst.trial >= len(reference.trials) - further:
        detail = f"In {trial.label} and the {further - 1:,} after it, {detail}"
        fault = _fault_throughout(reference, worst.output, detail)
    return Verdict(fault, accuracy, worst=wording.worst_elements(path, worst, worst.error > 0))


def _fault_throughout(reference: Reference, output: int, detail: str) -> Fault:
    """A fault of many calls together."""
    entry, path = reference.trials[0].entry, reference.paths[output]
    return Fault(FaultKind.VALUES, detail, entry=entry, output=path)


def _ruins(
    paths: Sequence[str],
    floats: Mapping[int, Variation],
    integers: Mapping[int, Variation],
    floor: float,
    min_agreement: float,
) -> Iterator[tuple[int, str]]:
    """Yields the place of each output that is below a floor, with the reason."""
    for index, output in floats.items():
        yield from ((index, x) for x in floors.float_faults(paths[index], output, floor))
    for index, output in integers.items():
        yield from ((index, x) for x in floors.integer_faults(paths[index], output, min_agreement))


def _doubts(
    paths: Sequence[str],
    floats: Mapping[int, Variation],
    integers: Mapping[int, Variation],
    floor: float,
    is_coarse: bool,
) -> Iterator[Caveat]:
    for index, output in floats.items():
        yield from floors.float_doubts(paths[index], output, floor, is_coarse)
    for index, output in integers.items():
        yield from floors.integer_doubts(paths[index], output, is_coarse)


def _cleared(suspects: Sequence[Pair]) -> str:
    ties = sum(int(pair.unequal.sum()) for pair in suspects)
    ratios = [pair.ratio.max() for pair in suspects if is_float(pair.expected.dtype)]
    parts = [
        f"up to {max(ratios):.3g} times the default tolerance" if any(ratios) else None,
        f"{count(ties, 'element')} on the other side of a near tie" if ties else None,
    ]
    return (
        f"Rounding: {' and '.join(filter(None, parts))}. "
        "JAX moves as far when its own roundings are disturbed."
    )
