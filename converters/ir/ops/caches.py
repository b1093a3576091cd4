"""Ops on a cache that a model keeps from call to call. Only stateful models' graphs have them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import Array, Op, Shape
from jaxcross.converters.ir.ops.declaring import ANY, OPS, as_stated, declare, same
from jaxcross.converters.ir.ops.layers import Masking

# A key whose bias is this far below its row's largest gets a weight of exactly 0.
HIDDEN = 1e8
GROUPED_QUERY = "grouped_query_attention"


def _update_slice(op: Op, x: Array, update: Array, starts: Array) -> Array:
    y = x.copy()
    y[tuple(map(slice, starts, starts + update.shape))] = update
    return y


def _set_at(op: Op, x: Array, places: Array, update: Array) -> Array:
    y = x.copy()
    y[tuple(places[..., axis] for axis in range(places.shape[-1]))] = update
    return y


@dataclass(frozen=True)
class CachePart:
    """Where one layer's keys or values lie in an array that holds those of all layers.

    Attributes:
        starts: The part's first index along each axis of the array.
        sizes: Its size along each. From `axis` on, it spans the array.
        axis: The array's axis of positions.
        shape: The four axes in which attention takes the part.
    """

    starts: Shape
    sizes: Shape
    axis: int
    shape: Shape


def _cached_attention(op: Op, q: Array, k: Array, v: Array, bias: Array, *new: Array) -> Any:
    def read(index: int, x: Array) -> Array:
        order = op["orders"][index]
        if not new:
            return x.transpose(order)
        part, rows, (start,) = op["parts"][index], new[index].transpose(order), new[2]
        x = x[tuple(map(slice, part.starts, np.add(part.starts, part.sizes)))]
        x = x.reshape(part.shape).transpose(order).copy()
        x[:, :, start : start + rows.shape[2]] = rows
        return x

    keys, values = read(0, k), read(1, v)
    if "fill" not in op.params:  # A long cache is mostly empty while a quantiser calibrates.
        is_seen = ~(bias < bias.max(-1, keepdims=True) - HIDDEN).all((0, 1, 2))
        count = keys.shape[2] - int(is_seen[::-1].argmax())
        keys, values, bias = keys[:, :, :count], values[:, :, :count], bias[..., :count]
    return OPS["attention"].compute(op, q, keys, values, bias)


def _grouped_query(op: Op, *operands: Array) -> Any:
    *pasts, bias = operands[-3:]
    width = op.outs[0].shape[2]
    q, others = np.split(np.concatenate(operands[:-3], 2), [width], 2)
    k, v = np.split(others, 2, 2)

    def by_head(x: Array, heads: int) -> Array:
        return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)

    keys, values = (
        np.concatenate([past, by_head(new, past.shape[1])], 2)
        for past, new in zip(pasts, (k, v), strict=True)
    )
    adding = op.changed(masking=Masking.ADDS)
    y = OPS["attention"].compute(adding, by_head(q, op["heads"]), keys, values, bias)
    return y.swapaxes(1, 2).reshape(q.shape), keys, values


declare("update_slice", ANY, same, _update_slice)  # The starts are a vector, and in bounds.
declare("set_at", ANY, same, _set_at)  # The last axis of the places indexes x's first axes.
# Attention whose keys and values are stored in any layout: `orders` has the permutations to
# [batch, heads, length, depth]. A runtime may skip all keys after the last unmasked one. With
# `parts`, the keys and values are `CachePart`s of their operands. Three more operands then follow:
# the new keys and the new values that are read in the place of some, and the position of the first.
declare("cached_attention", "f", as_stated, _cached_attention)
# Appends new keys and values to two caches of [batch, heads, length, depth], and attends to those
# with a bias. Queries, new keys and new values are [batch, length, features], as three operands or
# joined in one. The grown caches are the second and third results.
declare(GROUPED_QUERY, "f", as_stated, _grouped_query)
