"""Scatters, as updates to the rows of a matrix. Updates out of bounds go to a spare last row."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op
from jaxcross.converters.jax_compat import as_function
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.gather import Windows
from jaxcross.converters.lowering.rules.loops import prefixes
from jaxcross.converters.lowering.rules.registry import Takes, rule

_COMBINERS: dict[str, Callable[[Array, Array], Array]] = {
    "scatter-add": jnp.logical_or,  # Only booleans come this way.
    "scatter-max": jnp.maximum,
    "scatter-min": jnp.minimum,
    "scatter-mul": jnp.multiply,
}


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
    if op.name == "scatter" and op["update_jaxpr"] is not None and not _overwrites(op):
        return _one_by_one(op, rows, at, updates)

    combine = _COMBINERS.get(op.name)
    number = k.positions(at.shape[0])
    if not distinct:
        # A stable sort brings each row's updates together, and the last of them stands for all.
        at, order = lax.sort((at, number), num_keys=1)
        if combine:
            updates = prefixes(combine, k.take(updates, order), 0, segments=at)
        else:
            number = order
        following = k.cut(k.concatenate([at, jnp.full((1,), -1, np.int32)], 0), 0, 1, at.shape[0])
        at = k.choose(at != following, at, k.size(count))
    winner = k.cut(k.sum_rows(number + 1, at, count + 1), 0, 0, count) - 1
    chosen = k.take(updates, jnp.clip(winner, 0, k.size(at.shape[0] - 1)))
    return k.choose(k.along(winner >= 0, 0, 2), combine(rows, chosen) if combine else chosen, rows)


def _overwrites(op: Op) -> bool:
    jaxpr = op["update_jaxpr"]
    return bool(jaxpr.outvars[0] is jaxpr.invars[-1])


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
