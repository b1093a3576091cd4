"""Compares a run's drift from JAX with JAX's own drift from the same run in float64.

This test needs one run where the disturbed runs need dozens. It can only clear a run.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from jaxcross.harness.verdicts.pairs import Pair, pairs_of, rms
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.harness.verdicts.rounding import leans

# A runtime that adds a row's products one by one errs about three times as much as XLA.
_TIMES = 5.0
# Where JAX's own error is a larger share of its values, they vouch for nothing.
_STABLE = 1e-4


@dataclass(frozen=True)
class Drift:
    """The most that one output or leaf differs from JAX's in any call of a run.

    Attributes:
        spread: The RMS of the difference.
        largest: The largest difference of one element.
        size: The RMS of JAX's values.
        outside: Whether the output is ever outside the tolerance.
        measurable: Whether no integer differs, and no NaN or infinity is out of place.
    """

    spread: float = 0.0
    largest: float = 0.0
    size: float = 0.0
    outside: bool = False
    measurable: bool = True

    def including(self, pair: Pair) -> Drift:
        """The drift with one more call counted."""
        return Drift(
            max(self.spread, rms(pair.error)),
            max(self.largest, float(pair.error.max())),
            max(self.size, rms(pair.values(pair.expected))),
            self.outside or bool(pair.wrong.any()) or leans(pair),
            self.measurable and not pair.unequal.any(),
        )


Drifts = Mapping[tuple[str, int], Drift]


def drifts(replayed: Replayed) -> Drifts:
    """Measures a replay whose shapes and dtypes are right, by entry point and output."""
    result: dict[tuple[str, int], Drift] = {}
    for reference, calls in replayed.by_entry():
        for pair in pairs_of(reference, [call.found for call in calls]):
            key = reference.trials[0].entry, pair.output
            result[key] = result.get(key, Drift()).including(pair)
    return result


def is_like_jax(found: Drifts, own: Drifts) -> bool:
    """Whether all that is outside the tolerance is within a few times JAX's own drift."""

    def explains(jax: Drift, other: Drift) -> bool:
        is_stable = jax.measurable and jax.spread <= _STABLE * jax.size
        near = other.spread <= _TIMES * jax.spread and other.largest <= _TIMES * jax.largest
        return is_stable and other.measurable and near

    return all(explains(own.get(key, Drift()), x) for key, x in found.items() if x.outside)
