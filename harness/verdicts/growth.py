"""Whether a lossy file's error was still growing when a long run ended."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jaxcross.harness.verdicts.lossy import decibels
from jaxcross.harness.verdicts.pairs import rms
from jaxcross.harness.verdicts.tolerance import Array, is_float, masked, widen

# From a run's second quarter to its second half, an error that adds up at random grows by 3 dB.
_GROWTH_DB = 1.5
# At that pace, an error this small is still harmless after a million times as many calls.
_NEGLIGIBLE_DB = 100.0


def growth(expected: Sequence[Array], found: Sequence[Array]) -> tuple[float, float] | None:
    """An output's signal-to-noise ratio in a run's second quarter and in its second half.

    Returns:
        None unless the error grew, both in itself and against the output's size.
    """
    half, quarter = len(expected) // 2, len(expected) // 4
    if not quarter:
        return None
    spans = slice(quarter, half), slice(half, None)
    (signal, noise), (late_signal, late_noise) = (_levels(expected[s], found[s]) for s in spans)
    early, late = decibels(signal, noise), decibels(late_signal, late_noise)
    grew = min(early - late, decibels(late_noise, noise)) > _GROWTH_DB
    if grew and is_float(expected[0].dtype) and late < _NEGLIGIBLE_DB:
        return early, late
    return None


def _levels(expected: Sequence[Array], found: Sequence[Array]) -> tuple[float, float]:
    own, other = (np.concatenate([widen(y).ravel() for y in side]) for side in (expected, found))
    finite = np.isfinite(own) & np.isfinite(other)
    own, other = own[finite], other[finite]
    plain = ~masked(own)
    return rms(own[plain]), rms((other - own)[plain])
