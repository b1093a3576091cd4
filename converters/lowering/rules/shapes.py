"""Making arrays, and ops that move elements to places known from the shapes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcross.converters.ir.graph import Dim, Op, Type
from jaxcross.converters.jax_compat import surely
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.families import MOVES
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule


@rule("broadcast choose concatenate pad_edges reshape rev slice slice_at take transpose")
def _move_in_other_dtype(op: Op, *args: Array) -> Array:
    """Moves booleans as int32, and int32 as floats, for a target whose kernel lacks the dtype."""
    if op.dtype == np.int32:
        return _move_integers(op, *args)
    if op.dtype != bool:
        raise Refused(f"needs {op.name} for {op.dtype}")
    if op.name == "choose":
        return (args[2] & args[0]) | (~args[2] & args[1])
    moved = [x.astype(np.int32) for x in args[: MOVES[op.name]]]
    wide = dataclasses.replace(op, outs=(Type(op.shape, np.dtype(np.int32)),))
    return k.apply(wide, *moved, *args[len(moved) :])[0] != 0


def _move_integers(op: Op, x: Array, *rest: Array) -> Array:
    """Chooses by arithmetic, and otherwise moves two halves, which float32 holds exactly."""
    if op.name == "choose":
        no, condition = rest
        return no + k.elementwise("small_mul", condition.astype(np.int32), x - no)
    if MOVES[op.name] != 1:
        raise Refused(f"needs {op.name} for {op.dtype}")
    in_floats = dataclasses.replace(op, outs=(Type(op.shape, np.dtype(np.float32)),))

    def moved(half: Array) -> Array:
        return k.call("cast", op.shape, np.int32, *k.apply(in_floats, half.astype("f"), *rest))

    high = k.call("cast", x.shape, np.int32, x.astype(np.float32) * 2.0**-16)
    return moved(high) * 2**16 + moved(x - high * 2**16)


@rule("iota")
def _iota(op: Op) -> Array:
    axis = op["dimension"]
    return k.positions(op.shape[axis], axis, len(op.shape)).astype(op.dtype)


@rule("empty empty2 zeros_like create_token after_all", Takes.ANY)
def _zeros(op: Op, *ignored: Array) -> Array:
    return k.zeros(op.shape, op.dtype)


@rule("dimension_size", Takes.ANY)
def _dimension_size(op: Op, x: Array) -> Array:
    return jnp.asarray(k.size(x.shape[op["dimension"]]), op.dtype)


@rule("broadcast_in_dim", Takes.ANY)
def _broadcast_in_dim(op: Op, x: Array) -> Array:
    if x.ndim:
        axes = op["broadcast_dimensions"]
        sizes = dict(zip(axes, x.shape, strict=True))
        x = k.transpose(x, k.inverse(axes))
        x = k.reshape(x, [sizes.get(axis, 1) for axis in range(len(op.shape))])
    return k.broadcast(x, op.shape)


@rule("squeeze", Takes.ANY)
def _squeeze(op: Op, x: Array) -> Array:
    return k.reshape(x, op.shape)


@rule("stack", Takes.ANY)
def _stack(op: Op, *xs: Array) -> Array:
    shape = k.replaced(op.shape, op["axis"], 1)
    return k.concatenate([k.reshape(x, shape) for x in xs], op["axis"])


@rule("unstack", Takes.ANY)
def _unstack(op: Op, x: Array) -> list[Array]:
    return [k.reshape(k.cut(x, op["axis"], i, 1), op.shape) for i in range(len(op.outs))]


@rule("split", Takes.ANY)
def _split(op: Op, x: Array) -> list[Array]:
    starts = itertools.accumulate(op["sizes"], initial=0)
    return [k.cut(x, op["axis"], at, size) for at, size in zip(starts, op["sizes"], strict=False)]


@rule("tile", Takes.ANY)
def _tile(op: Op, x: Array) -> Array:
    for axis, count in enumerate(op["reps"]):
        if count != 1:
            rows = k.reshape(x, (math.prod(x.shape[:axis]), 1, math.prod(x.shape[axis:])))
            repeated = k.broadcast(rows, k.replaced(rows.shape, 1, count))
            x = k.reshape(repeated, k.replaced(x.shape, axis, op.shape[axis]))
    return x


@rule("pad", Takes.ANY)
def _pad(op: Op, x: Array, value: Array) -> Array:
    if 0 in x.shape:
        return k.broadcast(value, op.shape)
    for axis, (_, _, gap) in enumerate(op["padding_config"]):
        x = dilate(x, value, axis, gap + 1)
    return k.reshape(pad(x, value, [config[:2] for config in op["padding_config"]]), op.shape)


def dilate(x: Array, value: Any, axis: int, factor: Dim) -> Array:
    """Puts `factor - 1` copies of a value between the neighbours along an axis."""
    if factor == 1 or x.shape[axis] in (0, 1):
        return x
    before, count, after = k.around(x, axis).shape
    widths = [(0, 0), (0, 0), (0, factor - 1), (0, 0)]
    spread = pad(k.reshape(x, (before, count, 1, after)), value, widths)
    spread = k.reshape(spread, k.replaced(x.shape, axis, count * factor))
    return k.cut(spread, axis, 0, (count - 1) * factor + 1)


def pad(x: Array, value: Any, widths: Sequence[Sequence[Dim]]) -> Array:
    """Adds copies of a value at both ends of each axis. A negative width removes elements."""
    added = tuple((at_least_zero(low), at_least_zero(high)) for low, high in widths)
    shape = [dim + low + high for dim, (low, high) in zip(x.shape, widths, strict=True)]
    if any(pair != (0, 0) for pair in added):
        value = value if isinstance(value, Array) else np.asarray(value, x.dtype)
        padded = [dim + low + high for dim, (low, high) in zip(x.shape, added, strict=True)]
        if 0 in x.shape:
            return k.broadcast(value, shape)
        x = k.call("pad_edges", padded, x.dtype, x, value, widths=added)
    starts = [kept - low for (kept, _), (low, _) in zip(added, widths, strict=True)]
    if any(start != 0 for start in starts) or tuple(shape) != x.shape:
        x = k.strided(x, starts, shape, [1] * x.ndim)
    return x


def at_least_zero(dim: Dim) -> Dim:
    """The larger of a dimension and 0."""
    return dim if surely(lambda: dim >= 0) else jax.core.max_dim(dim, 0)
