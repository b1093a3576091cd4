"""Is a stateful model's run no further from JAX's than JAX's own is from the exact one?

That takes one run in float64, where the disturbed runs take dozens. It only ever clears a cell.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from jaxcross.harness.verdicts.history import History
from jaxcross.harness.verdicts.pairs import Pair, pairs_of, rms
from jaxcross.harness.verdicts.steps import Rules, compared
from jaxcross.harness.verdicts.wording import wrong_form

# A runtime that adds a row's products one by one errs about three times as much as XLA.
_TIMES = 5.0
# Where JAX's own error is a larger share of its values, they vouch for nothing.
_STABLE = 1e-4


@dataclass(frozen=True)
class Drift:
    """The most that one output or leaf differs from JAX's in any call of a run.

    Attributes:
        spread: In RMS. `largest` is for one element, and `size` the RMS of JAX's values.
        beyond: Whether it is ever outside the tolerance.
        measurable: Whether no integer differs, and no NaN or infinity is out of place.
    """

    spread: float = 0.0
    largest: float = 0.0
    size: float = 0.0
    beyond: bool = False
    measurable: bool = True

    def including(self, pair: Pair) -> Drift:
        """With one more call."""
        return Drift(
            max(self.spread, rms(pair.error)),
            max(self.largest, float(pair.error.max())),
            max(self.size, rms(pair.values(pair.expected))),
            self.beyond or bool(pair.wrong.any()),
            self.measurable and not pair.unequal.any(),
        )


Drifts = Mapping[tuple[str, int], Drift]


def drifts(rules: Rules, own: History, found: History) -> Drifts | None:
    """By entry point and place. None if the runs differ in form."""
    result: dict[tuple[str, int], Drift] = {}
    for step, (reference, arrays, _) in zip(own.steps, compared(rules, own, found), strict=False):
        if wrong_form(reference.paths, reference.trials[0], arrays):
            return None
        for pair in pairs_of(reference, [arrays]):
            key = step.entry, pair.output
            result[key] = result.get(key, Drift()).including(pair)
    return result


def is_like_jax(found: Drifts, own: Drifts) -> bool:
    """Whether all that is outside the tolerance is within a few times JAX's own drift."""

    def explains(jax: Drift, other: Drift) -> bool:
        is_stable = jax.measurable and jax.spread <= _STABLE * jax.size
        near = other.spread <= _TIMES * jax.spread and other.largest <= _TIMES * jax.largest
        return is_stable and other.measurable and near

    return all(explains(own.get(key, Drift()), x) for key, x in found.items() if x.beyond)
