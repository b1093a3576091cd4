"""New values for a model's inputs, as far as the example and the program make them valid."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.harness.models.jaxprs.uses import Use
from jaxcross.harness.verdicts.tolerance import Array, is_float, widen

_DEFAULT_RANGE = (-1.0, 1.0)


class Freedom(enum.IntEnum):
    """How far a draw may go. Each stands in for the one before, if the model cannot take that."""

    VALID = enum.auto()  # Integers take any value that the program seems to allow.
    IN_RANGE = enum.auto()  # Integers keep to the example's range.
    FLOATS = enum.auto()  # Integers stay as they are.
    CLOSE = enum.auto()  # And floats move by a few percent.


def draw(
    rng: np.random.Generator,
    examples: Arrays,
    shapes: Sequence[tuple[int, ...]],
    uses: Sequence[Use],
    freedom: Freedom,
    turn: int,
) -> Arrays:
    """Draws one set of inputs.

    Args:
        turn: Counts a row's draws from 0. Flags, masks and the ends of ranges go by it.
    """
    drawn, flags = [], 0
    for example, shape, use in zip(examples, shapes, uses, strict=True):
        kept = _resized(example, shape)
        if not kept.size:
            values = kept
        elif not _is_discrete(example, use, turn):
            values = _floats(rng, example, kept, freedom)
        elif freedom >= Freedom.FLOATS or use.opaque:
            values = kept
        elif not _is_binary(example, use):
            values = _integers(rng, example, kept, use, freedom, turn)
        elif example.size == kept.size == 1:  # First all flags flip, and then each on its own.
            values, flags = (kept != 0) ^ (not turn or bool(turn >> (flags % 3) & 1)), flags + 1
        else:
            values = _mask(rng, kept != 0, turn)
        drawn.append(finished(values, example, use))
    return drawn


def finished(values: Array, example: Array, use: Use) -> Array:
    """Values in the example's dtype, and in order if they must be."""
    array = np.array(values).astype(example.dtype)
    return np.sort(array, axis=None).reshape(array.shape) if use.ordered else array


def holds_indices(example: Array, use: Use) -> bool:
    """Whether an input is no float, or a float that the model casts to index with."""
    if not is_float(example.dtype):
        return True
    whole = example.dtype.kind != "c" and (np.floor(widen(example)) == example).all()
    return bool(use.limits and whole and np.isfinite(example).all())


def _is_discrete(example: Array, use: Use, turn: int) -> bool:
    """Floats of 0 and 1 may be a mask or an image, so they are drawn as each in turn."""
    if holds_indices(example, use):
        return True
    return bool(
        turn % 2 and _is_binary(example, use) and (use.marks or example.min() < example.max())
    )


def _is_binary(example: Array, use: Use) -> bool:
    if example.dtype.kind in "bc":
        return example.dtype.kind == "b"
    wider = use.limits or use.reach or use.seeds or use.marks - {0, 0.5, 1}
    counts = example.size == 1 and not is_float(example.dtype)
    return not (wider or counts or _is_byte(example, use)) and bool(np.isin(example, (0, 1)).all())


def _is_byte(example: Array, use: Use) -> bool:
    """Whether an input is an image or quantised, and no mask that is kept in bytes."""
    is_mask = np.isin(example, (0, 1)).all() and (use.marks or example.ndim < 3)
    return example.dtype in (np.uint8, np.int8) and example.size > 1 and not is_mask


def _resized(example: Array, shape: tuple[int, ...]) -> Array:
    """The example, repeated or cut to size."""
    for axis, size in enumerate(shape):
        if size != example.shape[axis]:
            example = example.take(range(size), axis, mode="wrap")
    return example


def _floats(rng: np.random.Generator, example: Array, kept: Array, freedom: Freedom) -> Array:
    drawn: Array
    if example.dtype.kind == "c":
        real = _floats(rng, np.asarray(example.real), np.asarray(kept.real), freedom)
        drawn = real + 1j * _floats(rng, np.asarray(example.imag), np.asarray(kept.imag), freedom)
        return np.where(np.isfinite(kept), drawn, kept)
    finite = widen(example)[np.isfinite(example)]
    if freedom is Freedom.CLOSE:
        drawn = widen(kept) * rng.uniform(0.97, 1.03, kept.shape)
    elif finite.size and finite.min() < finite.max():
        share = rng.random(kept.shape)
        drawn = finite.min() * (1 - share) + finite.max() * share
    elif finite.size == kept.size == 1 and finite[0]:  # A rate or a temperature keeps its sign.
        drawn = widen(kept) * rng.uniform(0.5, 1.5, kept.shape)
    else:
        drawn = rng.uniform(*_DEFAULT_RANGE, kept.shape)
    # An infinity or a NaN in an example is put there on purpose.
    return np.where(np.isfinite(kept), drawn, widen(kept))


def _mask(rng: np.random.Generator, kept: Array, turn: int) -> Array:
    """Padding on the right, holes, or padding on the left. No row is masked whole."""
    rows = kept.reshape(-1, next((size for size in kept.shape[::-1] if size > 1), 1))
    count, length = rows.shape
    if turn % 3 == 1 or (length == 1):
        shown = rng.random(rows.shape) < 0.5
        shown[:, 0] |= count > 1 or length == 1 or not shown.any()
        shown[-1, -1] &= length == 1 or not shown.all()
    else:
        lengths = rng.integers(1, length, count, endpoint=True)
        lengths[rng.integers(count)] = rng.integers(1, length)
        shown = np.arange(length)[:: 1 if turn % 3 == 0 else -1] < lengths[:, None]
    # The first element of an example is seldom padding, so it tells which value means "masked".
    return np.asarray(shown == rows[0, 0]).reshape(kept.shape)


def _integers(
    rng: np.random.Generator, example: Array, kept: Array, use: Use, freedom: Freedom, turn: int
) -> Array:
    if use.seeds and example.dtype == np.uint32 and not use.limits:
        return rng.integers(0, 2**32, kept.shape, np.uint32)
    low, high = _range(example, use, freedom)
    wide = np.uint64 if high >= 2**63 else np.int64
    if use.unique and (distinct := _distinct(rng, kept, high - low + 1, turn)) is not None:
        return distinct + low
    values = rng.integers(low, high, kept.size, wide, endpoint=True)
    special = [high, low, *(_marks(example, use, low, high) if freedom is Freedom.VALID else ())]
    if kept.size == 1:
        if 0 < turn <= len(special):
            values[0] = special[turn - 1]
        elif values[0] == kept.item():
            values[0] = high if values[0] == low else int(values[0]) - 1
    else:
        places = rng.permutation(kept.size)[: min(len(special), kept.size // 2)]
        values[places] = np.roll(np.array(special, wide), -turn * len(places))[: len(places)]
    return values.reshape(kept.shape)


def _distinct(rng: np.random.Generator, kept: Array, choices: int, turn: int) -> Array | None:
    """Integers below `choices` that repeat nowhere or, failing that, in no row. Otherwise None."""
    if kept.size < 2 or not (
        length := next((n for n in (kept.size, kept.shape[-1]) if n <= choices), 0)
    ):
        return None
    rows = [rng.choice(choices, length, False) for _ in range(kept.size // length)]
    if (end := (choices - 1) * (turn % 2)) not in rows[0]:  # The two ends take turns.
        rows[0][rng.integers(length)] = end
    return np.reshape(rows, kept.shape)


def _range(example: Array, use: Use, freedom: Freedom) -> tuple[int, int]:
    low, high = int(example.min()), int(example.max())
    if freedom is Freedom.VALID:
        if use.limits or use.reach:
            first, last = use.limits or use.reach or (low, high)
            low, high = math.ceil(first), math.floor(last)
        elif _is_byte(example, use):
            low, high = -128, 255
        elif high - low < 3:  # A count, most likely: it stays small, and keeps its sign.
            low, high = max(low - 2, min(low, 1)) if low >= 0 else low - 2, high + 3
    for first, last in filter(None, (use.limits, _dtype_range(example))):
        low, high = (max(min(end, math.floor(last)), math.ceil(first)) for end in (low, high))
    return low, high


def _marks(example: Array, use: Use, low: int, high: int) -> list[int]:
    """The values at which the program acts otherwise, those beside them, and padding of its own."""
    first, last = use.limits or _dtype_range(example)
    first, last = max(first, _dtype_range(example)[0]), min(last, _dtype_range(example)[1], 2**24)
    exact = [round(mark) for mark in sorted(use.marks, key=abs) if first <= mark <= last]
    beside = [
        n for mark in exact for n in (mark + 1, mark - 1) if max(first, min(low, 0)) <= n <= last
    ]
    padding = [int(example.min())] if example.min() < min(low, 0) else []
    return [n for n in dict.fromkeys([*padding, *exact, *beside]) if n not in (low, high)][:12]


def _dtype_range(example: Array) -> tuple[int, int]:
    if is_float(example.dtype):
        return -(2**24), 2**24
    info = ml_dtypes.iinfo(example.dtype)
    return int(info.min), int(info.max)
