"""Weights that look untrained, and generic ones to stand in for them.

A bias of zeros, a scale of ones or a gain of 1e-6 hides a converter that drops it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxcross.harness.verdicts.tolerance import Array, is_float, widen

_TINY = 0.01
_SPREAD = 0.3
_MOST_TRIES = 24

_Key = TypeVar("_Key")
_Result = TypeVar("_Result")


def untrained(weights: Sequence[Any]) -> list[int]:
    """The indices of the float arrays that are tiny, or that hold one value, or that and zeros."""
    return [index for index, weight in enumerate(weights) if _looks_untrained(np.asarray(weight))]


def is_untrained_constant(constant: Array) -> bool:
    """Whether an array that `apply` closes over, and that may be no weight, looks untrained.

    Zeros beside other values make a mask, an identity matrix or an iota, and one large value
    throughout is a fill. An initialiser gives neither.
    """
    if not (constant.ndim and _looks_untrained(constant)):
        return False
    sizes = abs(widen(constant))
    return bool((sizes.all() or not sizes.any()) and sizes.max() <= 1)


def generic(rng: np.random.Generator, weight: Any, signed: bool) -> Array:
    """Values that all differ, and are large enough to matter.

    What was not zero keeps its sign, as a variance must. Unless `signed`, zeros become positive.
    """
    array = np.asarray(weight)
    values = widen(array)
    spread = min(_SPREAD, 1 / math.sqrt(math.prod(array.shape[:-1])))
    fresh = rng.uniform(0.25, 2, array.shape) * spread
    if signed:
        fresh *= np.where(values == 0, rng.choice([-1, 1], array.shape), 1)
    if array.dtype.kind == "c":
        fresh = fresh * np.exp(1j * rng.uniform(0, 2 * np.pi, array.shape))
    fresh = np.where(values.real < 0, -fresh, fresh)
    scaled = values * rng.uniform(0.6, 1.4, array.shape)
    return np.where(abs(values) < _TINY, fresh, scaled).astype(array.dtype)


def most_of(
    keys: Sequence[_Key], changing: Callable[[Sequence[_Key]], _Result | None]
) -> _Result | None:
    """Where not all the weights can be replaced, finds by halving those that can.

    Returns what `changing` gives for them. It gives None for weights that cannot be replaced.
    """
    best, taken, groups = None, list[_Key](), _halves(keys)
    for _ in range(_MOST_TRIES):
        if not groups:
            break
        group = groups.pop(0)
        if changed := changing([*taken, *group]):
            best, taken = changed, [*taken, *group]
        else:
            groups += _halves(group)
    return best


def _halves(keys: Sequence[_Key]) -> list[Sequence[_Key]]:
    return [keys[: len(keys) // 2], keys[len(keys) // 2 :]] if len(keys) > 1 else []


def _looks_untrained(weight: Array) -> bool:
    if not (is_float(weight.dtype) and weight.size):
        return False
    # The first few settle it for a trained array, which is then not read any further.
    return _is_plain(widen(weight.ravel()[:64])) and _is_plain(widen(weight.ravel()))


def _is_plain(values: Array) -> bool:
    others = values[values != 0]
    if (abs(others) < _TINY).all():
        return True
    return bool((others == (others[0] if values.size > 1 else 1)).all() and np.isfinite(others[0]))
