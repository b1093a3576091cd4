"""The float outputs of one cell, each paired with JAX's, and how far apart they lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.tolerance import Array, Tolerance, is_float, widen


@dataclass(frozen=True)
class Pair:
    """One float output in one trial. Its NaNs and infinities are known to match."""

    trial: int
    output: int
    expected: Array
    found: Array
    tolerance: Tolerance

    @cached_property
    def finite(self) -> Array:
        """Marks the elements that are compared."""
        return np.asarray(np.isfinite(widen(self.expected)))

    def values(self, array: Array) -> Array:
        """An array of this shape in double precision, zero where JAX's value is not finite."""
        return np.where(self.finite, widen(array), 0)

    @cached_property
    def error(self) -> Array:
        """The absolute difference of each element."""
        return np.asarray(np.abs(self.values(self.found) - self.values(self.expected)))

    @cached_property
    def ratio(self) -> Array:
        """Each element's difference as a multiple of what it may be."""
        allowed = self.tolerance.allowed(self.values(self.expected))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.where(self.error == 0, 0.0, self.error / allowed)


def float_pairs(reference: Reference, actual: Sequence[Sequence[Array]]) -> list[Pair]:
    """Pairs every float output that has elements."""
    return [
        Pair(number, index, expected, outputs[index], trial.tolerances[index])
        for number, (trial, outputs) in enumerate(zip(reference.trials, actual, strict=True))
        for index, expected in enumerate(trial.outputs)
        if is_float(expected.dtype) and expected.size
    ]


def rms(values: Array) -> float:
    """The root mean square, computed so that neither huge nor tiny values are lost."""
    largest = float(np.abs(values).max(initial=0))
    return largest * float(np.sqrt(np.mean(np.abs(values / largest) ** 2))) if largest else 0.0
