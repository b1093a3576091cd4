"""Measures for converters that lose precision on purpose."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jaxcross.harness.verdicts.pairs import Pair, rms
from jaxcross.harness.verdicts.tolerance import masked, scale_of, widen

# Stands for "equal", and its negative for "no signal": JSON has no infinity.
MAX_SNR_DB = 300.0


def signal_to_noise(pairs: Sequence[Pair]) -> list[float]:
    """The ratio in decibels of each pair.

    The signal is the output's over all trials, since one small output can be near zero by
    chance. Masks are measured apart, or they would drown any noise in the other values.
    """
    by_output = defaultdict[int, list[Pair]](list)
    for pair in pairs:
        by_output[pair.output].append(pair)

    @functools.cache
    def signal(output: int) -> float:
        values = np.concatenate([widen(p.expected)[p.finite] for p in by_output[output]])
        return rms(values[~masked(values)]) or scale_of(values)

    def ratio(pair: Pair) -> float:
        if not pair.error.any():
            return MAX_SNR_DB
        values, error = widen(pair.expected)[pair.finite], pair.error[pair.finite]
        if not (mask := masked(values)).any():
            return decibels(signal(pair.output), rms(error))
        ordinary = decibels(signal(pair.output), rms(error[~mask]))
        return min(ordinary, decibels(rms(values[mask]), rms(error[mask])))

    return list(map(ratio, pairs))


def pooled(pairs: Sequence[Pair], ratios: Sequence[float], first: int) -> list[float]:
    """The pairs' ratios, where the trials from `first` on share each output's mean noise.

    Such trials are many and small, so the worst of them would be low by chance.
    """
    noises: dict[int, list[float]] = {}
    for pair, ratio in zip(pairs, ratios, strict=True):
        if pair.trial >= first:
            noises.setdefault(pair.output, []).append(10 ** (-ratio / 10))
    means = {output: decibels(1, math.sqrt(np.mean(each))) for output, each in noises.items()}
    return [means[p.output] if p.trial >= first else r for p, r in zip(pairs, ratios, strict=True)]


def cosine(pair: Pair) -> float:
    """The cosine of the angle between the two outputs, masks set aside."""
    expected, found = pair.values(pair.expected).ravel(), pair.values(pair.found).ravel()
    keep = ~masked(expected)
    expected, found = expected[keep], found[keep]
    if not (rms(expected) and rms(found)):
        return float(rms(expected) == rms(found))
    product = np.vdot(expected / rms(expected), found / rms(found)).real / expected.size
    return float(np.clip(product, -1, 1))


def top1(pairs: Sequence[Pair]) -> float | None:
    """How often the largest element along the last axis is JAX's, in the worst output."""
    agreed: dict[int, list[bool]] = {}
    for pair in pairs:
        if pair.expected.ndim and pair.expected.shape[-1] > 1 and pair.expected.dtype.kind != "c":
            same = pair.expected.argmax(-1) == pair.found.argmax(-1)
            agreed.setdefault(pair.output, []).extend(np.ravel(same))
    return min((float(np.mean(rows)) for rows in agreed.values()), default=None)


def least_agreement(pairs: Sequence[Pair]) -> tuple[float, int, int] | None:
    """The worst output's share of elements that equal JAX's, its size and its index."""
    found = []
    for output in {pair.output for pair in pairs}:
        same = np.concatenate([~pair.unequal.ravel() for pair in pairs if pair.output == output])
        found.append((float(same.mean()), same.size, output))
    return min(found, default=None)


def decibels(signal: float, noise: float) -> float:
    """The ratio of two amplitudes, within `MAX_SNR_DB` of zero."""
    if not noise:
        return MAX_SNR_DB
    if not signal:
        return -MAX_SNR_DB
    return max(-MAX_SNR_DB, min(MAX_SNR_DB, 20 * (math.log10(signal) - math.log10(noise))))
