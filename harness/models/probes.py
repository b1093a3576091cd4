"""Floats beyond the example's: other signs, other magnitudes, zeros and ties."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import ml_dtypes
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.harness.models.draws import finished, holds_indices
from jaxcross.harness.models.jaxprs.uses import Use
from jaxcross.harness.verdicts.tolerance import Array, masked, widen

_Change: TypeAlias = Callable[[np.random.Generator, Array, Use], Array]


def _signs(rng: np.random.Generator, x: Array) -> Array:
    """Both signs, or for one number the other."""
    if x.size == 1:
        return -x
    return np.asarray(x * rng.permutation(np.resize([1, -1], x.size)).reshape(x.shape))


def _ties(rng: np.random.Generator, x: Array, use: Use) -> Array:
    """Few values, which repeat, are rounded up or down, and meet the program's thresholds."""
    marks = sorted(use.marks, key=abs)[:8]
    return rng.choice([*np.arange(-2.5, 3, 0.5), 2.5, 2.5, -2.5, -2.5, *marks, *marks], x.shape)


# The mildest first, since the first that differs is the one reported.
PROBES: dict[str, _Change] = {
    "mixed signs": lambda rng, x, _: _signs(rng, x),
    "negative values": lambda _, x, __: -abs(x),
    "positive values": lambda _, x, __: abs(x),
    "some zeros": lambda rng, x, _: np.where(_signs(rng, np.ones(x.shape)) > 0, x, 0),
    "ties and halves": _ties,
    "equal values": lambda _, x, __: np.full(x.shape, abs(x).mean()),
    "all zeros": lambda _, x, __: np.zeros(x.shape),
    "values 10 times larger": lambda _, x, __: x * 10,
    "values 1,000 times smaller": lambda _, x, __: x / 1e3,
    "values 100 times larger, of mixed signs": lambda rng, x, _: _signs(rng, x) * 100,
    "values 10,000 times larger": lambda _, x, __: x * 1e4,
    "values a million times smaller": lambda _, x, __: x / 1e6,
    "magnitudes from 1e-6 to 1e6": lambda rng, x, _: (
        _signs(rng, np.ones(x.shape)) * 10 ** rng.uniform(-6, 6, x.shape)
    ),
}


def candidates(
    rng: np.random.Generator, name: str, base: Arrays, uses: Sequence[Use]
) -> Iterator[Arrays]:
    """A probe's inputs: with all floats changed, and then with only the largest array of them.

    The second is for a model that takes a variance or a rate beside its data.
    """
    floats = [n for n, x in enumerate(base) if x.size and not holds_indices(x, uses[n])]
    changed = {n: _changed(rng, PROBES[name], base[n], uses[n]) for n in floats}
    largest = sorted(floats, key=lambda n: -base[n].size)[:1]
    for chosen in [floats, largest] if len(floats) > 1 else [floats]:
        if any(changed[n].tobytes() != base[n].tobytes() for n in chosen):
            yield [changed[n] if n in chosen else x for n, x in enumerate(base)]


def _changed(rng: np.random.Generator, change: _Change, example: Array, use: Use) -> Array:
    def real(x: Array) -> Array:
        kept = ~np.isfinite(x) | masked(x)  # A mask that is added to scores stays that mask.
        ordinary = np.where(kept, 0, x)
        if (x.size > 1 and np.ptp(ordinary) == 0) or not ordinary.any():
            ordinary = rng.uniform(-1, 1, x.shape) * (abs(ordinary).max() or 1)
        most = float(ml_dtypes.finfo(example.dtype).max)
        return np.where(kept, x, np.clip(change(rng, ordinary, use), -most, most))

    wide = widen(example)
    if wide.dtype.kind != "c":
        return finished(real(wide), example, use)
    parts = np.stack([real(np.asarray(wide.real)), real(np.asarray(wide.imag))], -1)
    return finished(parts.view(wide.dtype)[..., 0], example, use)
