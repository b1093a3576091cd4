"""Sorting, from a stable top-k on integers, which all runtimes agree on, or on plain floats."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Dim, Op
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.float_bits import total_order
from jaxcross.converters.lowering.rules.registry import Takes, rule


def _ranks(x: Array, tell_signs: bool) -> Array:
    """Maps x to signed integers in the same order. Without `tell_signs`, zeros tie, as do NaNs."""
    wide = x.dtype.itemsize == 8
    if jnp.issubdtype(x.dtype, jnp.floating):
        return total_order(x if tell_signs else k.choose(x == 0, 0, k.choose(x == x, x, np.nan)))
    signed = x.astype(np.int64 if wide else np.int32)
    return signed + jnp.iinfo(signed.dtype).min if x.dtype in (np.uint32, np.uint64) else signed


def _to_rows(x: Array, axis: int) -> Array:
    others = [other for other in range(x.ndim) if other != axis]
    shape = math.prod(x.shape[other] for other in others), x.shape[axis]
    return k.reshape(k.transpose(x, [*others, axis]), shape)


def _from_rows(rows: Array, shape: tuple[Dim, ...], axis: int) -> Array:
    order = [other for other in range(len(shape)) if other != axis] + [axis]
    return k.transpose(k.reshape(rows, [shape[other] for other in order]), k.inverse(order))


def _pick(rows: Array, indices: Array) -> Array:
    starts = k.elementwise("small_mul", k.positions(rows.shape[0], 0, 2), k.size(rows.shape[1]))
    return k.take(k.reshape(rows, (rows.size,)), starts + indices)


def _first(
    x: Array, count: Dim, *, largest: bool, signs: bool = False, any_order: bool = False
) -> Array:
    """The indices of each row's largest or smallest. `any_order` lets a runtime reorder ties."""
    x = x.astype(np.float32) if jnp.issubdtype(x.dtype, jnp.floating) and x.itemsize < 4 else x
    order = {"largest": largest, "signs": signs, "any_order": any_order}
    return k.call("first_indices", (x.shape[0], count), np.int32, x, **order)


def _largest(op: Op, keys: Array) -> Array:
    return k.call("largest_indices", op.shape, np.int32, keys, any_order=op["any_order"])


@rule("first_indices", Takes.ANY)
def _by_ranks(op: Op, x: Array) -> Array:
    ranks = _ranks(x, op["signs"])
    return _largest(op, ranks if op["largest"] else ~ranks)


@rule("largest_indices")
def _one_at_a_time(op: Op, keys: Array) -> Array:
    """Takes each row's first largest key that is left, in a loop, for a target with no top-k."""

    def step(left: Array, _: None) -> tuple[Array, Array]:
        largest = k.choose(left, keys, jnp.iinfo(keys.dtype).min).max(1, keepdims=True)
        found = (left & (keys == largest)).astype(np.float32)
        first = k.call("first_largest", keys.shape[:1], np.int32, found, axis=1)
        return left & (k.positions(keys.shape[1], 1, 2) != first[:, None]), first

    return lax.scan(step, jnp.ones(keys.shape, bool), length=op.shape[1])[1].T


def by_floats(op: Op, x: Array) -> Array:
    """Lowers `first_indices` to a top-k of the floats, unless they hold what only ranks order."""
    is_plain = 1 / x > -math.inf if op["signs"] else x == x  # The first also rules out -0.0.
    indices: Array = lax.cond(
        is_plain.all(), lambda: _largest(op, x if op["largest"] else -x), lambda: _by_ranks(op, x)
    )
    return indices


@rule("sort", Takes.ANY)
def _sort(op: Op, *xs: Array) -> list[Array]:
    """Sorts. With one key, `end` may ask for only the "first" or "last" of the elements."""
    rows = [_to_rows(x, op["dimension"]) for x in xs]
    keys = [
        part
        for x in rows[: op["num_keys"]]
        for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))
    ]
    count, order = op.shape[op["dimension"]], None
    any_order = len(keys) == len(xs) == 1
    for key in reversed(keys):  # Each pass is stable, so the first key is sorted on last.
        if op.params.get("end") == "last":
            backwards = _first(lax.rev(key, (1,)), count, largest=True, any_order=any_order)
            order = key.shape[1] - 1 - lax.rev(backwards, (1,))
        else:
            so_far = key if order is None else _pick(key, order)
            step = _first(so_far, count, largest=False, any_order=any_order)
            order = step if order is None else _pick(order, step)
    assert order is not None
    return [_from_rows(_pick(x, order), op.shape, op["dimension"]) for x in rows]


@rule("top_k approx_top_k", Takes.ANY)
def _top_k(op: Op, x: Array) -> Any:
    """Lowers both kinds of top-k. JAX's approximate one is exact on the CPU."""
    axis = op.params.get("axis", op.params.get("reduction_dimension")) % x.ndim
    rows = _to_rows(x, axis)
    indices = _first(rows, op.shape[axis], largest=op.params.get("is_max_k", True), signs=True)
    return [_from_rows(y, op.shape, axis) for y in (_pick(rows, indices), indices)]
