"""Rounds a matrix of weights, with one row for each output channel, to 8 or 4 bits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from scipy import linalg  # type: ignore[import-untyped, unused-ignore]

from jaxcross.converters.ir.graph import FLOAT32, Array
from jaxcross.converters.ir.ops.quantised import BLOCK

# Two weights of one sign, each times an activation of up to 255, must fit 16 bits.
_PAIR_LIMIT = 128
_ROWS_AT_ONCE = 2**20  # In elements, so that a large table is never copied whole.
_COMPENSATED_AT_ONCE = 2**22
_LAZY_COLUMNS = 64

# For a span of columns, the second moments of the inputs that they multiply.
Covariances = dict[tuple[int, int], Array]


@dataclass(frozen=True)
class Rounded:
    """Levels, and a scale for each row or for each block of a row.

    Attributes:
        is_own: Whether the weights were on this grid already.
    """

    levels: Array
    scales: Array
    is_own: bool = False

    def numbers(self, rows: slice = slice(None)) -> Array:
        """The floats that the levels of these rows stand for."""
        return np.asarray(self.levels[rows] * _spread(self.scales[rows], self.levels.shape[1]))


def row_chunks(matrix: Array, elements: int = _ROWS_AT_ONCE) -> Iterator[slice]:
    """Slices that cover a matrix's rows, a bounded number of elements at a time."""
    step = max(1, elements // matrix.shape[1])
    return (slice(start, start + step) for start in range(0, len(matrix), step))


def _spread(scales: Array, width: int) -> Array:
    return scales if scales.shape[1] == 1 else np.repeat(scales, BLOCK, 1)[:, :width]


def to_int8(
    matrix: Array,
    pairs: bool = False,
    least: Array | float = 0.0,
    halved: bool = False,
    covariances: Covariances | None = None,
) -> Rounded:
    """Rounds to 8 bits, with a scale for each row.

    Args:
        pairs: Whether the sum of each two neighbouring levels must stay within `_PAIR_LIMIT`.
        least: The smallest scale that each row may have.
        halved: Whether the scales are to be float16 numbers.
        covariances: If given, each weight compensates for the errors of those rounded before it.
    """
    scales = np.concatenate([_row_scales(matrix[rows], pairs) for rows in row_chunks(matrix)])
    scales = np.maximum(np.maximum(scales, least), 1e-20).astype(FLOAT32)[:, None]
    if halved and scales[scales > 1e-20].min(initial=1) >= 2**-14 and scales.max() < 6e4:
        scales = np.maximum(scales * (1 + 2**-10), 2**-14).astype(np.float16).astype(FLOAT32)
    return Rounded(_levels(matrix, scales, (-127, 127), pairs, covariances), scales)


def _row_scales(rows: Array, pairs: bool) -> Array:
    scales = abs(rows).max(1) / 127
    if not pairs or rows.shape[1] < 2:
        return np.asarray(scales)
    sums = abs(rows[:, :-1:2] + rows[:, 1::2]).max(1)
    return np.asarray(np.maximum(scales, sums / (_PAIR_LIMIT - 0.01)))


def to_int4(
    matrix: Array,
    signed: bool,
    clips: bool,
    importance: Array | None = None,
    covariances: Covariances | None = None,
) -> Rounded:
    """Rounds to 4 bits, with a scale for each block.

    `importance` is the mean square of each column's input. With `clips`, each block gets the scale
    with the least weighted error, even if that clips its largest weight.
    """
    weights = np.ones(matrix.shape[1], FLOAT32) if importance is None else importance
    weights = _blocks(weights[None].astype(FLOAT32) / max(weights.mean(), 1e-30) + 0.05)[0]
    parts = (_block_scales(_blocks(matrix[r]), weights, signed, clips) for r in row_chunks(matrix))
    scales = np.concatenate(list(parts))
    return Rounded(_levels(matrix, scales, (-8, 7), False, covariances), scales)


def _blocks(rows: Array) -> Array:
    return np.pad(rows, ((0, 0), (0, -rows.shape[1] % BLOCK))).reshape(len(rows), -1, BLOCK)


def storable_scales(scales: Array, signed: bool) -> Array:
    """Rounds scales to float16, and unsigned ones to bfloat16 too, as XNNPACK holds them so."""
    sized = np.copysign(np.maximum(abs(scales), 2**-24), scales)
    return np.asarray((sized if signed else sized.astype(ml_dtypes.bfloat16)).astype("e"), FLOAT32)


def _block_scales(blocks: Array, weights: Array, signed: bool, clips: bool) -> Array:
    low, high = blocks.min(-1), blocks.max(-1)
    # There is one more level below zero, and a negative scale gives it to the longer side.
    whole = np.where(-low > high, low, high) / -8 if signed else np.maximum(-low / 8, high / 7)
    best, least = storable_scales(whole, signed), np.full(whole.shape, np.inf, FLOAT32)
    for share in (1.06, 1.0, 0.95, 0.9, 0.84, 0.76) if clips else ():
        scales = storable_scales(whole * np.float32(share), signed)
        steps = blocks / scales[..., None]
        steps -= np.clip(np.rint(steps), -8, 7)
        errors = np.einsum("rbk,rbk,bk->rb", steps, steps, weights) * scales**2
        best, least = np.where(errors < least, scales, best), np.minimum(errors, least)
    return best


def _levels(
    matrix: Array,
    scales: Array,
    ends: tuple[int, int],
    pairs: bool,
    covariances: Covariances | None,
) -> Array:
    levels = np.empty(matrix.shape, np.int8)
    if not covariances:
        for rows in row_chunks(matrix):
            levels[rows] = np.clip(
                np.rint(matrix[rows] / _spread(scales[rows], len(matrix.T))), *ends
            )
        return levels
    for (start, stop), covariance in covariances.items():
        order, pulls = _pulls(covariance)
        for rows in row_chunks(matrix, _COMPENSATED_AT_ONCE):
            steps = np.broadcast_to(_spread(scales[rows], matrix.shape[1]), matrix[rows].shape)
            part = matrix[rows, start:stop], steps[:, start:stop]
            levels[rows, start:stop] = _compensated(*part, ends, pairs, order, pulls)
    return levels


def _pulls(covariance: Array) -> tuple[Array, Array]:
    """The order in which GPTQ rounds columns, and how far each is moved by the errors before it.

    With the covariance as `U @ U.T` and U upper triangular, the best place for column i is its
    own weights plus the errors of the columns before it, weighted by `U[:i, i] / U[i, i]`.
    """
    order = np.argsort(-np.diag(covariance), kind="stable")
    backwards = covariance.take(order[::-1], 0).take(order[::-1], 1).astype(np.float64)
    # Its transpose is the same, and is in the order that LAPACK works on with no copy.
    lower = linalg.cholesky(backwards.T, lower=True, overwrite_a=True, check_finite=False)
    return order, np.ascontiguousarray((lower / np.diag(lower)).T[::-1, ::-1], FLOAT32)


def _compensated(
    matrix: Array, steps: Array, ends: tuple[int, int], pairs: bool, order: Array, pulls: Array
) -> Array:
    """Rounds column by column, and moves those that are left so as to undo the error (GPTQ)."""
    columns, (low, high) = np.ascontiguousarray(matrix.T[order]), map(np.float32, ends)
    levels, errors = np.zeros((len(order) + 1, len(matrix)), np.int8), np.empty_like(columns)
    for start in range(0, len(order), _LAZY_COLUMNS):
        stop = min(start + _LAZY_COLUMNS, len(order))
        wanted = columns[start:stop] + pulls[start:stop, :start] @ errors[:start]
        for index, step in enumerate(np.ascontiguousarray(steps.T[order[start:stop]]), start):
            target = wanted[index - start] + pulls[index, start:index] @ errors[start:index]
            level = np.minimum(np.maximum(np.rint(target / step), low), high)  # `clip` is slower.
            if pairs:
                other = levels[order[index] ^ 1].astype(FLOAT32)
                level = level.clip(-_PAIR_LIMIT - other.clip(max=0), _PAIR_LIMIT - other.clip(0))
            levels[order[index]], errors[index] = level, columns[index] - level * step
    return levels[:-1].T


def keeps_pair_limit(levels: Array) -> bool:
    """Whether no sum of two products can saturate."""
    return bool((abs(levels[:, :-1:2].astype(np.int16) + levels[:, 1::2]) <= _PAIR_LIMIT).all())


def own_grid(matrix: Array, most: int) -> Rounded | None:
    """The grid that trained weights lie on, with levels from `-most - 1` to `most`, if any."""
    if matrix.size < 32 or matrix.shape[1] < 4:
        return None
    for rows in (matrix.reshape(1, -1), matrix):  # One scale for all, or one for each row.
        fullest = rows[np.count_nonzero(rows[:64, :256], 1).argmax(), :4096]
        if _may_be_on_grid(fullest, most) and (steps := _own_steps(rows, most)) is not None:
            scales = np.broadcast_to(steps[:, None], (len(matrix), 1)).astype(FLOAT32)
            return Rounded(np.rint(matrix / scales).astype(np.int8), scales, is_own=True)
    return None


def own_blocks(matrix: Array) -> Rounded | None:
    """The grid of 4 bits that trained weights lie on, with a scale for each block, if any."""
    if own := own_grid(matrix, 7):
        return Rounded(own.levels, np.repeat(own.scales, -(-matrix.shape[1] // BLOCK), 1), True)
    if not all(_may_be_on_grid(row[:BLOCK], 7) for row in matrix[:4]):
        return None
    if (steps := _own_steps(_blocks(matrix).reshape(-1, BLOCK), 7)) is None:
        return None
    scales = steps.reshape(len(matrix), -1).astype(FLOAT32)
    return Rounded(np.rint(matrix / _spread(scales, matrix.shape[1])).astype(np.int8), scales, True)


def _are_levels(rows: Array, most: int) -> Array:
    """For each row, whether it holds only whole numbers up to `most`."""
    return np.asarray(((abs(rows - np.rint(rows)) < 1e-3) & (rows < most + 0.5)).all(1))


def _may_be_on_grid(row: Array, most: int) -> bool:
    """Tries every step size on one row at once, which quickly rules out ordinary weights."""
    if not (largest := abs(row).max()):
        return True
    steps = largest / np.arange(1, most + 2, dtype=FLOAT32)[:, None]
    steps = steps[_are_levels(row[:16] / steps, most)]
    return bool(_are_levels(row / steps, most).any())


def _own_steps(rows: Array, most: int) -> Array | None:
    """The step size of each row's grid, or None if some row is on no grid."""
    largest = abs(rows).max(1)
    steps = np.where(largest == 0, np.inf, np.nan)
    for count in range(1, most + 2):
        left = np.flatnonzero(np.isnan(steps))
        for width in (16, None):  # A few columns rule most counts out.
            levels = rows[left, :width] / (largest[left, None] / count)
            left = left[_are_levels(levels, most)]
        steps[left] = largest[left] / count
    if np.isnan(steps).any():
        return None
    # A row of zeros takes the finest step of the others, since its bias is rounded by it.
    return np.where(largest == 0, steps.min() if largest.any() else 1e-20, steps)
