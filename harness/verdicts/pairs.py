"""The outputs of one cell, each paired with JAX's, and how far apart they lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.tolerance import Array, Tolerance, is_float, widen


@dataclass(frozen=True)
class Pair:
    """An output in one trial, as JAX and the converted model gave it, in one shape and dtype."""

    trial: int
    output: int
    expected: Array
    found: Array
    tolerance: Tolerance

    @property
    def is_narrow(self) -> bool:
        """Whether the output is a float of fewer than 32 bits."""
        return is_float(self.expected.dtype) and self.expected.itemsize < 4

    @property
    def shared(self) -> float:
        """The part of the tolerance by which all elements may err in one direction."""
        return 1 / 8 if self.is_narrow else 1.0

    @cached_property
    def finite(self) -> Array:
        """Marks the elements whose distance can be measured."""
        return np.asarray(np.isfinite(widen(self.expected)) & np.isfinite(widen(self.found)))

    def values(self, array: Array) -> Array:
        """An array of this shape in double precision, and zero where it is not `finite`."""
        return np.where(self.finite, widen(array), 0)

    @cached_property
    def error(self) -> Array:
        """The absolute difference of each element."""
        return np.asarray(np.abs(self.values(self.found) - self.values(self.expected)))

    @property
    def allowed(self) -> Array:
        """What each element's difference may be."""
        return np.asarray(self.tolerance.allowed(self.values(self.expected)))

    @cached_property
    def ratio(self) -> Array:
        """Each element's difference as a multiple of what it may be."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.where(self.error == 0, 0.0, self.error / self.allowed)

    @cached_property
    def unequal(self) -> Array:
        """Marks what no tolerance measures: another integer, or a NaN or infinity out of place."""
        if not is_float(self.expected.dtype):
            return np.asarray(self.expected != self.found)
        if self.finite.all():
            return np.zeros(self.finite.shape, bool)
        return _specials_differ(widen(self.expected), widen(self.found))

    @cached_property
    def wrong(self) -> Array:
        """Marks the elements that are `unequal`, or outside the tolerance."""
        return np.asarray(self.unequal | (self.ratio > 1))

    @property
    def blamed(self) -> Array:
        """Marks the `wrong` elements or, if the fault shows only in their sum, all that differ."""
        return self.wrong if self.wrong.any() else np.asarray(self.error > 0)

    def near(self, one: Array, other: Array) -> Array:
        """Marks where two arrays of this shape are equal, or within this output's tolerance."""
        if not is_float(self.expected.dtype):
            return np.asarray(one == other)
        one, other = widen(one), widen(other)
        with np.errstate(invalid="ignore", over="ignore"):
            close = np.abs(one - other) <= self.allowed
        return np.where(np.isfinite(one), close, ~_specials_differ(one, other))


def pairs_of(reference: Reference, actual: Sequence[Sequence[Array]]) -> list[Pair]:
    """Pairs every output that has elements."""
    return [
        Pair(number, index, expected, outputs[index], trial.tolerances[index])
        for number, (trial, outputs) in enumerate(zip(reference.trials, actual, strict=True))
        for index, expected in enumerate(trial.outputs)
        if expected.size
    ]


def rms(values: Array) -> float:
    """The root mean square, computed so that neither huge nor tiny values are lost."""
    largest = float(np.abs(values).max(initial=0))
    return largest * float(np.sqrt(np.mean(np.abs(values / largest) ** 2))) if largest else 0.0


def _specials_differ(expected: Array, found: Array) -> Array:
    if expected.dtype.kind == "c":
        real = _specials_differ(expected.real, found.real)
        return np.asarray(real | _specials_differ(expected.imag, found.imag))
    same = (expected == found) | (np.isnan(expected) & np.isnan(found))
    return np.asarray(~same & ~(np.isfinite(expected) & np.isfinite(found)))
