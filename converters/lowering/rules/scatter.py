"""Scatters, as updates to the rows of a matrix. Updates out of bounds go to a spare last row."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import FLOAT32, INT32, Dim, Op, is_static
from jaxcross.converters.jax_compat import as_function
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.gather import Windows
from jaxcross.converters.lowering.rules.loops import prefixes
from jaxcross.converters.lowering.rules.reductions import identity
from jaxcross.converters.lowering.rules.registry import Takes, rule

_COMBINERS: dict[str, Callable[[Array, Array], Array]] = {
    "scatter-add": jnp.logical_or,  # Only booleans come this way.
    "scatter-max": jnp.maximum,
    "scatter-min": jnp.minimum,
    "scatter-mul": jnp.multiply,
}
_ORDERED = FLOAT32, INT32
_FEW_UPDATES = 1024  # This many are quickly sorted, or searched for NaN without a branch.
_HUGE = 1e38  # Some kernels clamp NaN to the largest float.


@rule("scatter scatter-add scatter-sub scatter-mul scatter-min scatter-max", Takes.ANY)
def _scatter(op: Op, x: Array, indices: Array, updates: Array) -> Array:
    if 0 in updates.shape:
        return x
    numbers = op["dimension_numbers"]
    source = _window_axes(numbers, x.ndim)
    sizes = [updates.shape[source[axis]] if axis in source else 1 for axis in range(x.ndim)]
    batching = zip(
        numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True
    )
    index_axes = numbers.scatter_dims_to_operand_dims
    windows = Windows.locate(x.shape, sizes, indices, index_axes, dict(batching))

    moving = [axis for axis in range(x.ndim) if sizes[axis] != x.shape[axis]]
    order = moving + [axis for axis in range(x.ndim) if axis not in moving]
    ordered = [x.shape[axis] for axis in order]
    count, width = math.prod(ordered[: len(moving)]), math.prod(ordered[len(moving) :])
    at = windows.offsets(moving, x.shape, sizes)
    clipped = op["mode"] == lax.GatherScatterMode.CLIP
    if not clipped:
        inside = k.reshape(windows.inside, windows.batch + (1,) * (at.ndim - len(windows.batch)))
        at = k.choose(inside, at, k.size(count))

    updates = _batch_first(updates, [source[axis] for axis in order if axis in source])
    rows = _update_rows(
        op,
        k.reshape(k.transpose(x, order), (count, width)),
        k.reshape(at, (at.size,)),
        k.reshape(updates, (at.size, width)),
        distinct=math.prod(windows.batch) == 1 or (op["unique_indices"] and not clipped),
    )
    return k.transpose(k.reshape(rows, ordered), k.inverse(order))


def _window_axes(numbers: Any, rank: int) -> dict[int, int]:
    """Maps each axis of the operand that a window has to that axis in the updates."""
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(rank) if axis not in dropped]
    return dict(zip(kept, numbers.update_window_dims, strict=True))


def _batch_first(updates: Array, window_axes: list[int]) -> Array:
    batch_axes = [axis for axis in range(updates.ndim) if axis not in window_axes]
    return k.transpose(updates, batch_axes + window_axes)


def _update_rows(op: Op, rows: Array, at: Array, updates: Array, distinct: bool) -> Any:
    count = rows.shape[0]
    if op.name in ("scatter-add", "scatter-sub") and rows.dtype != bool:
        sums = k.cut(k.sum_rows(updates, at, count + 1), 0, 0, count)
        return rows + sums if op.name == "scatter-add" else rows - sums
    if op.name == "scatter" and not overwrites(op):
        return _one_by_one(op, rows, at, updates)

    if op.name in ("scatter-max", "scatter-min") and rows.dtype in _ORDERED and not distinct:
        if rows.shape[1] == 1:  # ONNX Runtime is slow on a last axis of one.
            updates = k.reshape(updates, at.shape)
        extremes = k.cut(_extremes(updates, at, count + 1, op.name == "scatter-max"), 0, 0, count)
        return _COMBINERS[op.name](rows, k.reshape(extremes, rows.shape))
    return _by_winners(_COMBINERS.get(op.name), rows, at, updates, distinct)


def _by_winners(
    combine: Callable[[Array, Array], Array] | None,
    rows: Array,
    at: Array,
    updates: Array,
    distinct: bool,
) -> Array:
    """Finds for each row the one update that stands for all of its updates, and applies that."""
    count, number = rows.shape[0], k.positions(at.shape[0])
    if distinct:
        winner = k.sum_rows(number + 1, at, count + 1) - 1
    elif combine:
        winner, updates = _combined_runs(combine, updates, at, count + 1)
    elif is_static(at.shape) and at.size > _FEW_UPDATES:
        winner = k.call("max_rows", (count + 1,), np.int32, number, at[:, None], numbers=True)
    else:  # A sort keeps every size static in LiteRT, as a cache that is written in place needs.
        winner = _last_updates(at, count + 1)
    winner = k.cut(winner, 0, 0, count)
    chosen = _winning(updates, winner)
    return k.choose(k.along(winner >= 0, 0, 2), combine(rows, chosen) if combine else chosen, rows)


def _last_updates(at: Array, count: Dim) -> Array:
    """For each of `count` rows, the number of its last update, or -1."""
    number = k.positions(at.shape[0])
    # Keys with no ties also keep their order in OpenVINO, whose sort is not stable.
    is_small = is_static([count, at.size]) and count * at.size <= 2**24
    keys = k.elementwise("small_mul", at, at.size) + number if is_small else at
    _, order = lax.sort((keys, number), num_keys=1)
    return _last_of_runs(order, k.take(at, order), count)


def _winning(updates: Array, winner: Array) -> Array:
    return k.take(updates, jnp.clip(winner, 0, k.size(updates.shape[0] - 1)))


def _last_of_runs(numbers: Array, at: Array, count: Dim) -> Array:
    """For each of `count` rows, the last number that the sorted indices send there, or -1."""
    following = k.cut(k.concatenate([at, jnp.full((1,), -1, np.int32)], 0), 0, 1, at.shape[0])
    return k.sum_rows(k.choose(at != following, numbers + 1, 0), at, count) - 1


def _combined_runs(
    combine: Callable[[Array, Array], Array], updates: Array, at: Array, count: Dim
) -> tuple[Array, Array]:
    """Sorts each row's updates into a run. Returns where each run ends, and the running totals."""
    number = k.positions(at.shape[0])
    at, order = lax.sort((at, number), num_keys=1)
    updates = prefixes(combine, k.take(updates, order), 0, segments=at)
    return _last_of_runs(number, at, count), updates


@rule("sum_rows")
def _sum_rows(op: Op, updates: Array, indices: Array) -> Any:
    """Adds the rows one by one, for a target with no scatter."""

    def step(sums: Array, update: tuple[Array, Array]) -> tuple[Array, None]:
        row, at = update
        total = lax.dynamic_index_in_dim(sums, at[0], keepdims=False) + row
        return lax.dynamic_update_index_in_dim(sums, total, at[0], 0), None

    return lax.scan(step, k.zeros(op.shape, op.dtype), (updates, indices))[0]


@rule("max_rows")
def _max_rows(op: Op, updates: Array, indices: Array) -> Array:
    """Takes segment maxima by a stable sort. `numbers` says that the updates are 0, 1, 2, ..."""
    at, lowest = k.reshape(indices, indices.shape[:1]), identity("max", op.dtype)
    if op.params.get("numbers"):
        winner = _last_updates(at, op.shape[0])
        return k.choose(winner >= 0, winner, lowest)
    winner, updates = _combined_runs(jnp.maximum, updates, at, op.shape[0])
    return k.choose(k.along(winner >= 0, 0, updates.ndim), _winning(updates, winner), lowest)


def _extremes(updates: Array, at: Array, count: Dim, is_max: bool) -> Array:
    """Segment maxima or minima, with the NaN and infinities that `max_rows` may lose."""

    def largest(x: Array) -> Array:
        return k.call("max_rows", (count, *x.shape[1:]), x.dtype, x, at[:, None])

    if updates.dtype == np.int32:
        return largest(updates) if is_max else ~largest(~updates)
    # No halved number is the lowest float, which overflows to infinity when it is doubled.
    scale = 0.5 if is_max else -0.5
    extremes = largest(updates * scale) * (1 / scale)

    def with_nan() -> Array:
        nans = k.sum_rows((updates != updates).astype(np.float32), at, count)
        return k.choose(nans > 0, np.nan, extremes)

    if is_static(updates.shape) and updates.size <= _FEW_UPDATES:
        return with_nan()
    result: Array = lax.cond(abs(updates.sum()) < _HUGE, lambda: extremes, with_nan)
    return result


def overwrites(op: Op) -> bool:
    """Whether a scatter or an update of a slice ignores the elements that it writes over."""
    jaxpr = op.params.get("update_jaxpr")
    return jaxpr is None or jaxpr.outvars[0] is jaxpr.invars[-1]


def _one_by_one(op: Op, rows: Array, at: Array, updates: Array) -> Any:
    """Applies updates in a loop, for `x.at[i].apply(f)`, where f need not be associative."""
    function = jax.vmap(as_function(op["update_jaxpr"], op["update_consts"]))
    last = k.size(rows.shape[0] - 1)

    def step(number: Array, rows: Array) -> Array:
        index = k.take(at, number)
        old = k.take(rows, jnp.minimum(index, last))
        new = k.choose(index <= last, function(old, k.take(updates, number))[0], old)
        return k.like("set_row", rows, new, jnp.minimum(index, last), filling=None)

    return lax.fori_loop(np.int32(0), k.size(at.shape[0]), step, rows)
