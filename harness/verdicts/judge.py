"""The verdict on a cell's outputs."""

from __future__ import annotations

import decimal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxcross.harness.verdicts import lossy
from jaxcross.harness.verdicts.exact import describe_elements, exact_fault, misplaced
from jaxcross.harness.verdicts.floats import Pair, float_pairs
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.rounding import RMS_FACTOR, WORST_FACTOR, is_rounding
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.reports.results import Accuracy


class NoSecondOpinionError(Exception):
    """The model cannot be run in float64. The message says why."""


@dataclass(frozen=True)
class Verdict:
    """Whether outputs agree.

    Attributes:
        fault: What differs. None if they agree.
        may_be_rounding: Whether a second opinion in float64 could still clear them.
    """

    fault: str | None = None
    accuracy: Accuracy | None = None
    notes: tuple[str, ...] = ()
    may_be_rounding: bool = False


def judge(
    reference: Reference,
    actual: Sequence[Sequence[Array]],
    min_snr_db: float | None = None,
    in_float64: Callable[[int], Sequence[Array]] | None = None,
) -> Verdict:
    """Holds a converted model's outputs on every trial against JAX's.

    Args:
        reference: The trials, with JAX's outputs.
        actual: The converted model's outputs on each trial.
        min_snr_db: A lossy converter's floor, which then stands in for the tolerances.
        in_float64: Gives JAX's outputs in float64 on the trial of that index, or raises
            `NoSecondOpinionError`. Without it no second opinion is asked.
    """
    for trial, outputs in zip(reference.trials, actual, strict=True):
        if fault := exact_fault(reference.paths, trial, outputs):
            order = misplaced(reference.paths, trial, outputs)
            return Verdict("\n".join(filter(None, [f"In {trial.label}, {fault}", order])))
    pairs = float_pairs(reference, actual)
    if min_snr_db is not None:
        return _judge_lossy(reference, pairs, min_snr_db)
    accuracy = _accuracy(pairs)
    failing = [pair for pair in pairs if pair.ratio.max() > 1]
    if not failing:
        return Verdict(accuracy=accuracy)
    notes: tuple[str, ...] = ()
    if in_float64 and not reference.final:
        try:
            failing = [p for p in failing if not is_rounding(p, in_float64(p.trial)[p.output])]
        except NoSecondOpinionError as error:
            notes = (f"No second opinion in float64: {error}",)
        if not failing:
            return Verdict(accuracy=accuracy, notes=(_cleared(accuracy),))
    return Verdict(
        _describe(reference, actual, failing, pairs),
        accuracy,
        notes,
        may_be_rounding=in_float64 is None and not reference.final,
    )


def _accuracy(pairs: Sequence[Pair]) -> Accuracy:
    def finite(value: float) -> float:
        return min(float(value), sys.float_info.max)

    return Accuracy(
        max_abs_error=finite(max((pair.error.max() for pair in pairs), default=0)),
        error_ratio=finite(max((pair.ratio.max() for pair in pairs), default=0)),
        snr_db=min(lossy.signal_to_noise(pairs), default=lossy.MAX_SNR_DB),
    )


def _judge_lossy(reference: Reference, pairs: Sequence[Pair], floor: float) -> Verdict:
    accuracy = replace(
        _accuracy(pairs),
        cosine=min(map(lossy.cosine, pairs), default=None),
        top1=lossy.top1(pairs),
        min_snr_db=floor,
    )
    if accuracy.snr_db is None or accuracy.snr_db >= floor or not pairs:
        beyond = reference.final and any(pair.ratio.max() > 1 for pair in pairs)
        note = "Above the noise floor, but not within the model's own `rtol` and `atol`."
        return Verdict(accuracy=accuracy, notes=(note,) if beyond else ())
    worst = pairs[int(np.argmin(lossy.signal_to_noise(pairs)))]
    return Verdict(
        f"In {reference.trials[worst.trial].label}, {reference.paths[worst.output]} has a "
        f"signal-to-noise ratio of {accuracy.snr_db:.1f} dB, below the floor of {floor:g} dB.",
        accuracy,
    )


def _cleared(accuracy: Accuracy) -> str:
    return (
        f"Rounding: {accuracy.error_ratio:.3g} times the default tolerance, but against float64 "
        f"within {RMS_FACTOR:g} times JAX's own RMS error and {WORST_FACTOR:g} times its worst."
    )


def _describe(
    reference: Reference,
    actual: Sequence[Sequence[Array]],
    failing: Sequence[Pair],
    pairs: Sequence[Pair],
) -> str:
    worst = max(failing, key=lambda pair: float(pair.ratio.max()))
    trial, rtol = reference.trials[worst.trial], worst.tolerance.rtol
    elements = describe_elements(
        worst.ratio > 1, int(worst.ratio.argmax()), worst.expected, worst.found
    )
    needed = max((p.error - rtol * np.abs(p.values(p.expected))).max() for p in pairs)
    lines = [
        f"In {trial.label}, {reference.paths[worst.output]} {elements}",
        f"The tolerance is rtol={rtol:g}, atol={worst.tolerance.atol:.2g}. "
        f"The cell would pass with rtol={rtol:g}, atol={_round_up(float(needed)):g}.",
        misplaced(reference.paths, trial, actual[worst.trial]),
    ]
    wrong = {pair.trial for pair in failing}
    if right := [t.label for index, t in enumerate(reference.trials) if index not in wrong]:
        lines.append(f"It agrees in {', '.join(right[:5])}{' and more' * (len(right) > 5)}.")
    return "\n".join(filter(None, lines))


def _round_up(value: float) -> float:
    """To two digits, and upwards, so that the tolerance shown does pass."""
    return float(decimal.Context(prec=2, rounding=decimal.ROUND_UP).create_decimal(value * 1.001))
