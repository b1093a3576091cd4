"""Ops on a cache that a model keeps from call to call. Only stateful models' graphs have them."""

from __future__ import annotations

from typing import Any

from jaxcross.converters.ir.graph import Array, Op
from jaxcross.converters.ir.ops.declaring import ANY, OPS, as_stated, declare, same

# A key whose bias is this far below its row's largest gets a weight of exactly 0.
HIDDEN = 1e8


def _update_slice(op: Op, x: Array, update: Array, starts: Array) -> Array:
    y = x.copy()
    y[tuple(map(slice, starts, starts + update.shape))] = update
    return y


def _set_at(op: Op, x: Array, places: Array, update: Array) -> Array:
    y = x.copy()
    y[tuple(places[..., axis] for axis in range(places.shape[-1]))] = update
    return y


def _cached_attention(op: Op, q: Array, k: Array, v: Array, bias: Array) -> Any:
    keys, values = (x.transpose(order) for x, order in zip((k, v), op["orders"], strict=True))
    return OPS["attention"].compute(op, q, keys, values, bias)


declare("update_slice", ANY, same, _update_slice)  # The starts are a vector, and in bounds.
declare("set_at", ANY, same, _set_at)  # The last axis of the places indexes x's first axes.
# Attention whose keys and values are stored in any layout: `orders` has the permutations to
# [batch, heads, length, depth]. A runtime may skip all keys after the last unmasked one.
declare("cached_attention", "f", as_stated, _cached_attention)
