"""How close two floats must be."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# A mask, such as -1e9 or -1e4, is at least this large and this far above every other value.
_MASK_SIZE = 1e3
_MASK_GAP = 10
# An output's scale is at most this many times the size that a tenth of its values stay below.
_SPREAD = 30


@dataclass(frozen=True)
class Tolerance:
    """An element passes if it is within `atol + rtol * |JAX's value|`."""

    rtol: float
    atol: float

    def allowed(self, expected: Array) -> Array:
        """The largest difference that each element may have."""
        allowed: Array = self.atol + self.rtol * np.abs(expected)
        return allowed


@functools.cache
def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether a dtype is a real or complex floating type, bfloat16 and its kin included."""
    try:
        ml_dtypes.finfo(dtype)
    except (TypeError, ValueError):
        return False
    return True


def not_finite(arrays: Sequence[Array]) -> set[int]:
    """The places of the arrays that hold a NaN or an infinity."""
    return {n for n, y in enumerate(arrays) if is_float(y.dtype) and not np.isfinite(y).all()}


def widen(array: Array) -> Array:
    """The array in double precision, where differences are exact enough and cannot overflow."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def default_rtol(dtype: np.dtype[Any]) -> float:
    """1e-4 for float32, 1e-9 for float64, and four units in the last place for narrow types."""
    info = ml_dtypes.finfo(dtype)
    return {32: 1e-4, 64: 1e-9}.get(info.bits) or min(4 * float(info.eps), 0.25)


def masked(values: Array) -> Array:
    """Marks the huge values that stand apart from the rest, however many they are."""
    sizes = np.abs(values)
    if not (sizes >= _MASK_SIZE).any():
        return np.zeros(values.shape, bool)
    ordered = np.unique(sizes[sizes > 0])
    if ordered.size <= 2 and ordered[0] >= _MASK_SIZE and (sizes == 0).any():
        return np.asarray(sizes > 0)  # The mask itself, of 0 and -1e9.
    above_gap = ordered[1:][(ordered[1:] >= _MASK_SIZE) & (ordered[1:] / _MASK_GAP > ordered[:-1])]
    marks: Array = sizes >= (above_gap[0] if above_gap.size else np.inf)
    return marks


def scale_of(output: Array) -> float:
    """An output's typical size: the median of its finite, non-zero values, masks set aside.

    The scale is less where many values are far smaller, as scores are beside box coordinates.
    """
    values = widen(output).ravel()
    values = values[np.isfinite(values)]
    mask = masked(values)
    sizes = np.abs(values[~mask & (values != 0)])
    if not sizes.size:
        return float(mask.any())  # Zeros beside a mask are there to be added to ordinary numbers.
    places = [(sizes.size - 1) // 10, (sizes.size - 1) // 2]
    tenth, median = np.partition(sizes, places)[places]
    return float(min(median, _SPREAD * tenth))


def tolerances(
    trials: Sequence[Array], rtol: float | None = None, atol: float | None = None
) -> list[Tolerance]:
    """The tolerance of one output in each trial. What the user sets is used as given."""
    dtype = trials[0].dtype
    if not is_float(dtype):
        return [Tolerance(0.0, 0.0)] * len(trials)
    rtol = default_rtol(dtype) if rtol is None else rtol
    if atol is not None:
        return [Tolerance(rtol, atol)] * len(trials)
    scales = [scale_of(output) for output in trials]
    # A trial whose output is all zeros has no scale of its own.
    borrowed = min(filter(None, scales), default=0.0)
    # Runtimes differ in whether they flush subnormal numbers to zero.
    subnormal = float(
        np.finfo(np.float64 if ml_dtypes.finfo(dtype).bits == 64 else np.float32).tiny
    )
    share = min(rtol, default_rtol(dtype))
    return [Tolerance(rtol, max(share * (scale or borrowed), subnormal)) for scale in scales]
