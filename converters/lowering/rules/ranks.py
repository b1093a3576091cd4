"""Reduces an op's rank to what a target's kernels take, by merging axes that it treats alike."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from jax import Array

from jaxcross.converters.ir.graph import Dim, Op
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.families import ELEMENTWISE, SAFE_RANK
from jaxcross.converters.lowering.rules import kernel_calls as k


def fewer_axes(op: Op, *args: Array) -> Array:
    """Decomposes an op into ops on at most four axes."""
    if op.name in ELEMENTWISE:
        return _elementwise(op, *args)
    if "axes" in op.params:
        return _reduce(op, *args)
    if op.name not in _BY_NAME:
        raise Refused(f"needs {op.name} on {len(op.shape)} axes")
    return k.reshape(_BY_NAME[op.name](op, *args), op.shape)


def _changed(op: Op, shape: Sequence[Dim], *args: Any, **params: Any) -> Array:
    return k.apply(op.changed(shape, **params), *args)[0]


def _runs(shape: Sequence[Dim], kind: Callable[[int], Hashable]) -> list[list[int]]:
    axes = [axis for axis, dim in enumerate(shape) if dim != 1]
    return [list(run) for _, run in itertools.groupby(axes, kind)]


def _merged(shape: Sequence[Dim], runs: Sequence[Sequence[int]]) -> list[Dim]:
    return [math.prod(shape[axis] for axis in run) for run in runs]


def _elementwise(op: Op, *args: Array) -> Array:
    runs = _runs(op.shape, lambda axis: tuple(x.shape[axis] == 1 for x in args if x.ndim))
    if len(runs) > SAFE_RANK:
        args = tuple(k.broadcast(x, op.shape) if x.ndim else x for x in args)
        runs = [list(range(len(op.shape)))]
    flat = [k.reshape(x, _merged(x.shape, runs)) if x.ndim else x for x in args]
    return k.reshape(_changed(op, _merged(op.shape, runs), *flat), op.shape)


def _reduce(op: Op, x: Array) -> Array:
    shape = list(x.shape)
    for run in _runs(x.shape, lambda axis: axis in op["axes"]):
        if run[0] in op["axes"]:
            before, after = math.prod(shape[: run[0]]), math.prod(shape[run[-1] + 1 :])
            rows = k.reshape(x, (before, *_merged(shape, [run]), after))
            x = _changed(op, (before, after), rows, axes=(1,))
            shape[run[0] : run[-1] + 1] = [1] * (run[-1] + 1 - run[0])
    return k.reshape(x, op.shape)


def _transpose(op: Op, x: Array) -> Array:
    order = [axis for axis in op["permutation"] if x.shape[axis] != 1]
    ranks = {axis: rank for rank, axis in enumerate(sorted(order))}
    wanted = [list(g) for _, g in itertools.groupby(order, lambda a: ranks[a] - order.index(a))]
    runs = sorted(wanted)
    if len(runs) <= SAFE_RANK:
        return k.transpose(k.reshape(x, _merged(x.shape, runs)), [runs.index(r) for r in wanted])
    sizes = x.shape
    for done, run in enumerate(wanted):  # Brings one run at a time to its place.
        at = runs.index(run)
        groups = [runs[:done], runs[done:at], [run], runs[at + 1 :]]
        x = k.transpose(k.reshape(x, [math.prod(_merged(sizes, g)) for g in groups]), (0, 2, 1, 3))
        runs.insert(done, runs.pop(at))
    return x


def _by_axis(step: Callable[..., Array]) -> Callable[..., Array]:
    """Makes a rule that handles one axis at a time. `step` gets it as the middle of three."""

    def apply(op: Op, x: Array, *rest: Array) -> Array:
        for axis, dim in enumerate(op.shape):
            rows = k.around(x, axis)
            result = step(op, axis, k.replaced(rows.shape, 1, dim), rows, *rest)
            x = k.reshape(result, k.replaced(x.shape, axis, dim))
        return x

    return apply


def _slice(op: Op, axis: int, shape: Sequence[Dim], x: Array) -> Array:
    return k.cut(x, 1, op["start_indices"][axis], shape[1], (op["strides"] or {axis: 1})[axis])


def _slice_at(op: Op, axis: int, shape: Sequence[Dim], x: Array, starts: Array) -> Array:
    return k.slice_at(x, [0, k.cut(starts, 0, axis, 1), 0], shape)


def _pad_edges(op: Op, axis: int, shape: Sequence[Dim], x: Array, value: Array) -> Array:
    return _changed(op, shape, x, value, widths=((0, 0), op["widths"][axis], (0, 0)))


def _rev(op: Op, axis: int, shape: Sequence[Dim], x: Array) -> Array:
    return _changed(op, shape, x, dimensions=(1,)) if axis in op["dimensions"] else x


def _concatenate(op: Op, *xs: Array) -> Array:
    return k.concatenate([k.around(x, op["dimension"]) for x in xs], 1)


def _cumulative(op: Op, x: Array) -> Array:
    rows = k.around(x, op["axis"])
    return _changed(op, rows.shape, rows, axis=1)


def _set_row(op: Op, x: Array, row: Array, index: Array) -> Array:
    rows = k.reshape(x, (x.shape[0], row.size))
    return _changed(op, rows.shape, rows, k.reshape(row, (row.size,)), index)


_BY_NAME: dict[str, Callable[..., Array]] = {
    "concatenate": _concatenate,
    "cumprod": _cumulative,
    "cumsum": _cumulative,
    "pad_edges": _by_axis(_pad_edges),
    "rev": _by_axis(_rev),
    "set_row": _set_row,
    "slice": _by_axis(_slice),
    "slice_at": _by_axis(_slice_at),
    "softmax": lambda op, x: k.like("softmax", k.reshape(x, k.around(x, x.ndim - 1).shape[:2])),
    "take": lambda op, x, at: k.take(k.around(x, op["axis"]), k.reshape(at, (at.size,)), 1),
    "transpose": _transpose,
}
