"""Reads and writes at computed indices: gather and the dynamic slices."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Dim, Op, Type, is_key
from jaxcross.converters.lowering.families import SAFE_RANK
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule


def _as_int32(index: Array) -> Array:
    """Narrows indices to int32. An index that is too large stays out of bounds."""
    info, limits = jnp.iinfo(index.dtype), jnp.iinfo(np.int32)
    if info.max > limits.max:
        index = jnp.clip(index, max(info.min, limits.min), limits.max)
    return index.astype(np.int32)


def _clamped(start: Array, last: Dim) -> Array:
    return jnp.minimum(jnp.maximum(start, 0), k.size(last))


@dataclass(frozen=True)
class Windows:
    """Where the windows of a gather or scatter lie in its operand.

    Attributes:
        batch: The shape of the array of windows.
        starts: For each axis that a window does not fill, its start, clamped into bounds.
        inside: Whether each window was in bounds before it was clamped.
    """

    batch: tuple[Dim, ...]
    starts: Mapping[int, Array]
    inside: Array

    @staticmethod
    def locate(
        shape: Sequence[Dim],
        sizes: Sequence[Dim],
        indices: Array,
        index_axes: Sequence[int],
        batching: Mapping[int, int],
    ) -> Windows:
        """Works out the windows of these `sizes` in an operand of this `shape`.

        `index_axes` are the operand's axes for the components of an index. `batching` maps axes of
        the operand to the axes of `indices` that run along with them.
        """
        batch, indices = indices.shape[:-1], _as_int32(indices)
        starts = {a: k.positions(batch[b], b, len(batch)) for a, b in batching.items()}
        inside = jnp.ones(batch, bool)
        for component, axis in enumerate(index_axes):
            start = k.reshape(k.cut(indices, len(batch), component, 1), batch)
            starts[axis] = _clamped(start, shape[axis] - sizes[axis])
            inside &= starts[axis] == start
        return Windows(batch, {a: s for a, s in starts.items() if sizes[a] != shape[a]}, inside)

    def offsets(self, axes: Sequence[int], shape: Sequence[Dim], sizes: Sequence[Dim]) -> Array:
        """The flat index of each element of each window, within these axes of the operand.

        The result has the axes of the batch, then the window's that are longer than 1.
        """
        long = [axis for axis in axes if sizes[axis] != 1]
        rank = len(self.batch) + len(long)
        flat = jnp.zeros((), np.int32)
        for axis in axes:
            flat = k.elementwise("small_mul", flat, k.size(shape[axis]))
            if (start := self.starts.get(axis)) is not None:
                flat += k.reshape(start, start.shape + (1,) * len(long))
            if axis in long:
                flat += k.positions(sizes[axis], len(self.batch) + long.index(axis), rank)
        return k.broadcast(flat, (*self.batch, *(sizes[axis] for axis in long)))


@rule("gather", Takes.ANY)
def _gather(op: Op, x: Array, indices: Array) -> Array:
    numbers, sizes = op["dimension_numbers"], op["slice_sizes"]
    if 0 in x.shape:
        return _fill(op)
    batching = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    windows = Windows.locate(x.shape, sizes, indices, numbers.start_index_map, dict(batching))
    batch_places = [axis for axis in range(len(op.shape)) if axis not in numbers.offset_dims]
    if math.prod(windows.batch) == 1:
        starts = [windows.starts.get(axis, 0) for axis in range(x.ndim)]
        y = k.reshape(k.slice_at(x, starts, sizes) if starts else x, op.shape)
    else:
        y = _gather_many(op, x, windows, batch_places)
    if op["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return y
    shape = [dim if axis in batch_places else 1 for axis, dim in enumerate(op.shape)]
    return k.choose(k.reshape(windows.inside, shape), y, _fill(op))


def _gather_many(op: Op, x: Array, windows: Windows, batch_places: list[int]) -> Array:
    """Takes several windows, and puts their axes where the gather's result has them."""
    numbers = op["dimension_numbers"]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(x.ndim) if axis not in dropped]
    y, before, after = _take_windows(x, op["slice_sizes"], windows)
    place = dict(zip(kept, numbers.offset_dims, strict=True))
    places = [place[a] for a in before if a in place] + batch_places
    places += [place[a] for a in after if a in place]
    return k.transpose(k.reshape(y, [op.shape[at] for at in places]), k.inverse(places))


def _fill(op: Op) -> Array:
    if is_key(op.dtype) or op["fill_value"] is None:
        return k.zeros((), op.dtype)
    return jnp.asarray(np.asarray(op["fill_value"]).astype(op.dtype))


def _take_windows(
    x: Array, sizes: Sequence[Dim], windows: Windows
) -> tuple[Array, list[int], list[int]]:
    """Gathers the windows. Also returns the axes of x that come before and after the batch axes."""
    moving = sorted(windows.starts)
    fixed = [x.shape[axis] if axis in moving else size for axis, size in enumerate(sizes)]
    x = k.strided(x, [0] * x.ndim, fixed, [1] * x.ndim)
    before = list(range(moving[0] if moving else 0))
    after = [axis for axis in range(len(before), x.ndim) if axis not in moving]
    shape = [*fixed[: len(before)], math.prod(fixed[a] for a in moving), *(fixed[a] for a in after)]
    table = k.reshape(k.transpose(x, before + moving + after), shape)
    return k.take(table, windows.offsets(moving, fixed, sizes), len(before)), before, moving + after


def _starts(shape: Sequence[Dim], sizes: Sequence[Dim], starts: Sequence[Array]) -> list[Any]:
    return [
        0 if dim == size else _clamped(_as_int32(start), dim - size)
        for dim, size, start in zip(shape, sizes, starts, strict=True)
    ]


@rule("dynamic_slice", Takes.ANY)
def _dynamic_slice(op: Op, x: Array, *starts: Array) -> Array:
    return k.slice_at(x, _starts(x.shape, op.shape, starts), op.shape) if starts else x


@rule("dynamic_update_slice", Takes.ANY)
def _dynamic_update_slice(op: Op, x: Array, update: Array, *starts: Array) -> Array:
    if 0 in update.shape:
        return x
    inside = jnp.ones((), bool)
    for axis, start in enumerate(_starts(x.shape, update.shape, starts)):
        if (size := update.shape[axis]) != x.shape[axis]:
            source = k.positions(x.shape[axis]) - start
            nearest = _clamped(source, size - 1) if size != 1 else 0
            inside &= k.along(source == nearest, axis, x.ndim)
            if size != 1:
                update = k.take(update, jnp.asarray(nearest), axis)
    return k.choose(inside, update, x)


def is_partial_update(op: Op, operands: Sequence[Type]) -> bool:
    """Whether the op overwrites part, but not all, of an array of at most four axes."""
    if op.name != "dynamic_update_slice" or len(op.shape) > SAFE_RANK:
        return False
    return operands[1].shape != op.shape and 0 not in operands[1].shape


def in_place(op: Op, x: Array, update: Array, *starts: Array) -> Array:
    """Lowers a partial update to `update_slice`, which a runtime can do without copying x."""
    vector = [jnp.asarray(at, np.int32)[None] for at in _starts(x.shape, update.shape, starts)]
    return k.like("update_slice", x, update, k.concatenate(vector, 0))
