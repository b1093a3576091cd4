"""The verdict on a cell's outputs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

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
from jaxcross.reports.results import Accuracy, Caveat, Element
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

    fault: str | None = None
    accuracy: Accuracy | None = None
    notes: tuple[str, ...] = ()
    may_be_rounding: bool = False
    worst: tuple[Element, ...] = ()
    caveats: tuple[Caveat, ...] = ()


@dataclass(frozen=True)
class _Fault:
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
    scope: floors.Scope | None = None,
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
        scope: How a lossy converter's trials are to be read.
    """
    for trial, outputs in zip(reference.trials, actual, strict=True):
        if form := wording.wrong_form(reference.paths, trial, outputs):
            order = wording.misplaced(reference.paths, trial, outputs)
            return Verdict("\n".join(filter(None, [f"In {trial.label}, {form}", order])))
    pairs = pairs_of(reference, actual)
    floats = [pair for pair in pairs if is_float(pair.expected.dtype)]
    unequal = [pair for pair in pairs if pair.unequal.any()]
    if min_snr_db is not None:
        if unequal := [pair for pair in unequal if pair.output not in reference.derived]:
            return _failed(reference, actual, _Fault(unequal[0], unequal[0].unequal), unequal, [])
        limits = min_snr_db, min_agreement
        return _judge_lossy(reference, pairs, *limits, by_metric, scope or floors.Scope())
    beyond = [
        pair
        for pair in floats
        if not pair.unequal.any() and (pair.wrong.any() or (not reference.final and leans(pair)))
    ]
    suspects = [*unequal, *sorted(beyond, key=lambda pair: -pair.ratio.max())]
    if not suspects:
        return Verdict(accuracy=_accuracy(floats))
    # The user's tolerance is final, but says nothing of integers.
    settled = [p for p in suspects if reference.final and is_float(p.expected.dtype)]
    first = (settled or suspects)[0]
    fault: _Fault | None = _Fault(first, first.wrong if first.wrong.any() else first.error > 0)
    notes: tuple[str, ...] = ()
    if disturbed and not settled:
        try:
            fault = _beyond_rounding(reference, suspects, disturbed)
        except NoSecondOpinionError as error:
            notes = (f"No second opinion on rounding: {error}",)
    if fault is None:
        ties = max((int(pair.unequal.sum()) for pair in unequal), default=None)
        accuracy = replace(_accuracy(floats), near_ties=ties)
        return Verdict(accuracy=accuracy, notes=(_cleared(suspects),))
    verdict = _failed(reference, actual, fault, suspects, floats)
    return replace(verdict, notes=notes, may_be_rounding=not (disturbed or settled))


def _beyond_rounding(
    reference: Reference, suspects: Sequence[Pair], disturbed: Callable[[int], DisturbedRuns]
) -> _Fault | None:
    """The first difference that rounding does not explain, trial by trial."""
    totals: dict[int, Totals] = {}
    for trial in dict.fromkeys(pair.trial for pair in suspects):
        runs = disturbed(trial)
        for pair in (pair for pair in suspects if pair.trial == trial):
            opinion = second_opinion(pair, runs, reference.trials[trial].lenient)
            if opinion.wrong.any():
                return _Fault(pair, opinion.wrong, _UNSTABLE if opinion.unstable else None)
            if (own := opinion.totals) is None:
                continue
            totals[pair.output] = totals[pair.output] + own if pair.output in totals else own
            if excess := own.excess() or totals[pair.output].excess():
                return _Fault(pair, pair.wrong if pair.wrong.any() else pair.error > 0, excess)
    return None


def _failed(
    reference: Reference,
    actual: Sequence[Sequence[Array]],
    fault: _Fault,
    suspects: Sequence[Pair],
    floats: Sequence[Pair],
) -> Verdict:
    pair = fault.pair
    trial, measured = reference.trials[pair.trial], not (fault.wrong & pair.unequal).any()
    doubted = {each.trial for each in suspects}
    right = [t.label for index, t in enumerate(reference.trials) if index not in doubted]
    more = " and more" if len(right) > 5 else ""
    lines = [
        f"In {trial.label}, {reference.paths[pair.output]} "
        f"{wording.wrong_elements(pair, fault.wrong)}",
        fault.remark,
        wording.tolerance_needed(pair, floats) if measured else None,
        wording.misplaced(reference.paths, trial, actual[pair.trial]),
        f"It agrees in {', '.join(right[:5])}{more}." if right else None,
    ]
    return Verdict(
        "\n".join(filter(None, lines)),
        _accuracy(floats) if measured else None,
        worst=wording.worst_elements(reference.paths[pair.output], pair, fault.wrong),
    )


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
    scope: floors.Scope,
) -> Verdict:
    pairs = [pair for pair in outputs if is_float(pair.expected.dtype)]
    integers = [pair for pair in outputs if pair.output in reference.derived]
    worst_integers = lossy.least_agreement(integers)
    ratios = lossy.signal_to_noise(pairs)
    ratios = lossy.pooled(pairs, ratios, len(reference.trials) - scope.further)
    floats, classes = (variation_of(reference, each, scope.typical) for each in (pairs, integers))
    accuracy = replace(
        _accuracy(pairs, ratios),
        cosine=min(map(lossy.cosine, pairs), default=None),
        top1=lossy.top1(pairs),
        min_snr_db=floor,
        near_ties=max((int(pair.unequal.sum()) for pair in integers), default=0) or None,
        agreement=worst_integers[0] if worst_integers else None,
        varying_snr_db=min((each.snr_db for each in floats.values() if each.varies), default=None),
    )
    if by_metric:
        return Verdict(accuracy=accuracy)
    if worst_integers and worst_integers[0] < min_agreement:
        share, total, output = worst_integers
        return Verdict(
            f"{reference.paths[output]} equals JAX's in {share:.1%} of {count(total, 'element')}, "
            f"below the floor of {min_agreement:.1%}.",
            accuracy,
        )
    if ratios and min(ratios) < floor:
        worst = pairs[int(np.argmin(ratios))]
        label = reference.trials[worst.trial].label
        if scope.further > 1 and worst.trial >= len(reference.trials) - scope.further:
            label += f" and the {scope.further - 1:,} after it"
        return Verdict(
            f"In {label}, {reference.paths[worst.output]} has a "
            f"signal-to-noise ratio of {accuracy.snr_db:.1f} dB, below the floor of {floor:g} dB.",
            accuracy,
            worst=wording.worst_elements(reference.paths[worst.output], worst, worst.error > 0),
        )
    if fault := next(_ruins(reference.paths, floats, classes, floor, min_agreement), None):
        return Verdict(fault, accuracy)
    doubts: dict[str, Caveat] = {}
    for caveat in _doubts(reference.paths, floats, classes, floor, scope.is_coarse):
        doubts.setdefault(caveat.kind, caveat)
    beyond = reference.final and any(pair.ratio.max() > 1 for pair in pairs)
    note = "Above the noise floor, but not within the model's own `rtol` and `atol`."
    return Verdict(None, accuracy, (note,) if beyond else (), caveats=tuple(doubts.values()))


def _ruins(
    paths: Sequence[str],
    floats: Mapping[int, Variation],
    integers: Mapping[int, Variation],
    floor: float,
    min_agreement: float,
) -> Iterator[str]:
    for index, output in floats.items():
        yield from floors.float_faults(paths[index], output, floor)
    for index, output in integers.items():
        yield from floors.integer_faults(paths[index], output, min_agreement)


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
