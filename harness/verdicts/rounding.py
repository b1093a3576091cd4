"""The second opinion: is a difference no more than rounding?

JAX runs the model many times with every rounding disturbed. A converted model passes if it lies
no further from JAX than those runs do: in each element, in all, and in any one direction.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcross.harness.verdicts.pairs import Pair, rms
from jaxcross.harness.verdicts.tolerance import Array, is_float, scale_of, widen

# The runs are disturbed by this many roundings, so that they also reach the ties that one
# rounding only just reaches. The furthest of them lies about 8 standard deviations out.
RUNS, STRENGTH = 24, 4.0
ROUGH_RUNS, ROUGH_STRENGTH = 6, 64.0
# Larger disturbances do not cover smaller ones where the size of the rounding steers the model. An
# adaptive solver whose error estimate is pure rounding takes shorter steps in every one of those
# runs. So further runs are disturbed about as much as a real runtime is. Where errors grow in
# proportion they add nothing, even with their margin.
GENTLE_RUNS, GENTLE_STRENGTHS = 64, (0.5, 0.7, 1.0, 1.2)
_GENTLE_MARGIN, _GENTLE_MARGIN_IN_TOTALS = 2.0, 3.0
# Where rounding moves an element by more than this share of its size, and the rough runs move it
# hardly further, it has flipped or is chaos. "As near as the runs" would be true of any answer.
_LOUD, _GROWTH = 0.02, 2.0
# Above this share, rounding may no longer move an element in proportion, as under a root near zero.
_BENT = 0.1
_MANY_VALUES = 4
# Totals over many elements vary less than one element does, so they get less of the runs' reach.
_SHARE_IN_ALL, _SHARE_IN_ONE_DIRECTION = 0.5, 0.6


class NoSecondOpinionError(Exception):
    """The model cannot be run with disturbances. The message says why."""


@dataclass(frozen=True)
class DisturbedRuns:
    """JAX's outputs on one trial, in each of many runs.

    Attributes:
        usual: At `STRENGTH`.
        rough: At `ROUGH_STRENGTH`.
        overflows: Undisturbed, and then with stand-ins for whatever overflows on the way.
        gentle: At the `GENTLE_STRENGTHS`. A large model has fewer than `GENTLE_RUNS`.
    """

    usual: Sequence[Sequence[Array]]
    rough: Sequence[Sequence[Array]]
    overflows: Sequence[Sequence[Array]]
    gentle: Sequence[Sequence[Array]] = ()


@dataclass(frozen=True)
class Totals:
    """Sums over an output's elements, each weighted by how little rounding moves it.

    Each array has an entry for the converted model, one for the tolerance, and one for each run.
    The totals of several trials add up.

    Attributes:
        power: The squared differences.
        gain: The differences times JAX's values.
        offset: The differences.
    """

    power: Array
    gain: Array
    offset: Array

    def __add__(self, other: Totals) -> Totals:
        return Totals(self.power + other.power, self.gain + other.gain, self.offset + other.offset)

    def excess(self) -> str | None:
        """How the differences, taken together, are more than rounding."""
        for sums, words in ((self.gain, "in proportion to the values"), (self.offset, "one way")):
            found, tolerated, *runs = np.abs(sums)
            if found > tolerated + _SHARE_IN_ONE_DIRECTION * max(runs):
                return f"Rounding would scatter the differences, and they run {words}."
        found, tolerated, *runs = np.sqrt(self.power)
        if found > tolerated + _SHARE_IN_ALL * max(runs):
            return "Taken together, the differences are larger than rounding makes them."
        return None


@dataclass(frozen=True)
class Opinion:
    """What the disturbed runs say of one output in one trial.

    Attributes:
        wrong: Marks the elements that lie beyond them.
        unstable: Whether some of those are such that JAX's own value is mostly rounding.
    """

    wrong: Array
    unstable: bool = False
    totals: Totals | None = None


def second_opinion(pair: Pair, runs: DisturbedRuns, lenient: bool) -> Opinion:
    """Holds one output against the runs.

    Args:
        lenient: Whether the inputs are jaxcross's own, so that an element says nothing where JAX
            overflows or is unstable.
    """
    usual = [run[pair.output] for run in runs.usual]
    matched, kept = ~pair.wrong, np.zeros(pair.expected.shape)
    for run in usual:
        matched = matched | pair.near(run, pair.found)
        kept += pair.near(run, pair.expected)
    gentle = [run[pair.output] for run in runs.gentle]
    for run in gentle:
        matched = matched | pair.near(run, pair.found)
    reach, spread = _reach_and_spread(pair, usual)
    gentle_reach = _reach_and_spread(pair, gentle or [pair.expected])[0]
    ignored = np.zeros(pair.expected.shape, bool)
    if lenient:
        plain, *others = (run[pair.output] for run in runs.overflows)
        ignored = ~np.all([pair.near(other, plain) for other in others], axis=0)
    size = np.maximum(np.abs(pair.values(pair.expected)), scale_of(pair.expected))
    loud = spread > STRENGTH * _LOUD * size
    # The rough runs have the same disturbances as the first of the usual ones, only larger.
    rough = _reach_and_spread(pair, [run[pair.output] for run in runs.rough])[1]
    alike = _reach_and_spread(pair, usual[: len(runs.rough)])[1]
    growth = rough / np.where(alike > 0, alike, np.where(spread > 0, spread, 1))
    unstable = loud & bool(loud.any() and np.median(growth[loud]) < _GROWTH)
    # An element that often stays put, and else jumps, hangs on a tie.
    jumps = (kept >= len(usual) / 4) & (reach > pair.allowed)
    if not is_float(pair.expected.dtype):
        matched |= _among_many_ties(pair, usual) | ((reach > 0) & lenient)
        return Opinion(~(matched | ignored | ((pair.error <= reach) & ~jumps & ~unstable)))

    if unstable.any():  # Around each value that a run gave, there is the usual rounding.
        slack = np.median(reach[~loud]) if not loud.all() else 0.0
        for run in usual:
            matched |= unstable & (np.abs(pair.values(run) - pair.values(pair.found)) <= slack)
        ignored |= unstable & lenient
    furthest = np.maximum(reach, _GENTLE_MARGIN * gentle_reach * ~(loud | jumps))
    within = pair.finite & ~unstable & (pair.error <= pair.allowed + furthest)
    wrong = ~(matched | ignored | within)
    # A share of the runs' reach stands for one rounding only where errors grow in proportion.
    bent = (spread > STRENGTH * _BENT * size) & (growth < 0.75 * ROUGH_STRENGTH / STRENGTH)
    smooth = pair.finite & ~(ignored | unstable | jumps | bent)
    totals = _totals(pair, usual, gentle, spread / STRENGTH, smooth)
    return Opinion(wrong, bool((wrong & unstable).any()), totals)


def leans(pair: Pair) -> bool:
    """Whether a narrow float output is too large, or too small, throughout.

    The tolerance is four units in the last place, and one rounding that every element shares moves
    the output by half a unit at most.
    """
    if not pair.is_narrow or pair.expected.size < 32:
        return False
    expected = pair.values(pair.expected)
    ordinary = np.abs(expected) <= 10 * scale_of(pair.expected)
    values, errors = expected[ordinary], (pair.values(pair.found) - expected)[ordinary]
    if not (size := rms(values)):
        return False
    gain = np.mean(errors / size * values / size)
    chance = 3 * rms(errors - gain * values) / size / np.sqrt(values.size)
    return bool(abs(gain) > pair.tolerance.rtol * pair.shared + chance)


def _among_many_ties(pair: Pair, runs: Sequence[Array]) -> Array:
    """Marks the integers that took too many values for the runs to have met them all.

    Such an element may have any value that one of them took.
    """
    ordered = np.sort([pair.expected, *runs], axis=0)
    many = (ordered[1:] != ordered[:-1]).sum(axis=0) >= _MANY_VALUES - 1
    return np.asarray(many & np.isin(pair.found, ordered[:, many]))


def _deviation(pair: Pair, array: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        moved = pair.values(array) - pair.values(pair.expected)
    return np.where(np.isfinite(moved), moved, 0)


def _reach_and_spread(pair: Pair, runs: Sequence[Array]) -> tuple[Array, Array]:
    """How far each element moves in the runs: at most, and in RMS."""
    reach = spread = np.zeros(pair.expected.shape)
    for run in runs:
        moved = np.abs(_deviation(pair, run))
        reach, spread = np.maximum(reach, moved), np.hypot(spread, moved)
    return np.asarray(reach), np.asarray(spread / np.sqrt(len(runs)))


def _totals(
    pair: Pair, runs: Sequence[Array], gentle: Sequence[Array], noise: Array, chosen: Array
) -> Totals:
    allowed = pair.allowed[chosen]
    unit = np.maximum(noise[chosen] + allowed * pair.shared, np.finfo(float).tiny)
    values = widen(pair.expected)[chosen] / unit
    # The offset's weights are relative, so that they neither overflow nor differ between trials.
    level = (scale_of(pair.expected) or pair.tolerance.atol) / unit

    def sums(array: Array, margin: float = 1.0) -> tuple[Any, ...]:
        moved = margin * _deviation(pair, array)[chosen] / unit
        return np.vdot(moved, moved), np.vdot(values, moved), np.vdot(level, moved)

    floor = allowed / unit
    shared = floor * pair.shared
    # What the tolerance allows in proportion is `rtol`: `atol` is for scatter.
    gain = pair.tolerance.rtol * pair.shared * np.vdot(values, values)
    gain = gain if pair.is_narrow else np.abs(values) @ shared
    tolerated = (floor @ floor, gain, level @ shared)
    # Repeated to one length, since the totals of large trials and small ones add up.
    further = itertools.cycle([sums(run, _GENTLE_MARGIN_IN_TOTALS) for run in gentle])
    rows = [sums(pair.found), tolerated, *map(sums, runs), *itertools.islice(further, GENTLE_RUNS)]
    power, gains, offsets = np.array(rows).T
    return Totals(power.real, gains, offsets)
