"""Window reductions and their derivatives."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Dim, Op, is_static
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.convolution import padded, same_padding
from jaxcross.converters.lowering.rules.reductions import COMBINERS, elementwise, identity
from jaxcross.converters.lowering.rules.registry import Takes, rule
from jaxcross.converters.lowering.rules.shapes import dilate, pad

# Longer windows are gathered and reduced, rather than written out as slices.
_MOST_SLICES = 8


def _extended(op: Op, x: Array, value: Any) -> Array:
    """Applies a window op's base dilation and padding to x."""
    for axis, step in enumerate(op.params.get("base_dilation", ())):
        x = dilate(x, value, axis, step)
    return pad(x, value, op["padding"])


def _dilations(op: Op) -> Sequence[int]:
    return op.params.get("window_dilation") or (1,) * len(op["window_dimensions"])


def _offsets(op: Op) -> list[tuple[int, ...]]:
    """The places in a window, in the order in which JAX visits them."""
    if not is_static(op["window_dimensions"]):
        raise Refused("not with a window of symbolic size")
    sizes = zip(op["window_dimensions"], _dilations(op), strict=True)
    return list(itertools.product(*(range(0, size * step, step) for size, step in sizes)))


def _taps(op: Op, x: Array, shape: Sequence[Dim]) -> Iterator[Array]:
    """Yields one slice for each offset in the window: that element of every window."""
    return (k.strided(x, offset, shape, op["window_strides"]) for offset in _offsets(op))


@rule("reduce_window_sum reduce_window_mean reduce_window_max reduce_window_min", Takes.COMPLEX)
def _reduce_window_monoid(op: Op, x: Array) -> Array:
    kind = op.name.removeprefix("reduce_window_")
    window, strides = op["window_dimensions"], op["window_strides"]
    axes = [axis for axis in range(x.ndim) if (window[axis], strides[axis]) != (1, 1)]
    adjacent = len(axes) == 1 or (len(axes) == 2 and axes[1] == axes[0] + 1)
    count = math.prod(window)
    poolable = adjacent and is_static([*window, *strides]) and x.dtype == np.float32
    if poolable and max(_dilations(op)) == 1 and count > 1:
        if kind != "sum":
            return _pool(op, kind, x, axes)
        # Any other count would round the average, and sums of whole numbers would not be whole.
        if int(count).bit_count() == 1:
            return _pool(op, "mean", x, axes) * float(count)
    monoid = "sum" if kind == "mean" else kind
    x = _extended(op, x, identity(monoid, x.dtype))
    y = _axis_by_axis(monoid, x, op.shape, window, strides, _dilations(op))
    return y / float(count) if kind == "mean" else y


def _pool(op: Op, kind: str, x: Array, axes: Sequence[int]) -> Array:
    """Computes a window over one axis, or two adjacent axes, with an image pooling op."""
    if kind == "min":
        x = -x
    value = identity("sum" if kind == "mean" else "max", x.dtype)
    for axis, step in enumerate(op["base_dilation"]):
        x = dilate(x, value, axis, step)
    x = pad(x, value, [(0, 0) if a in axes else pair for a, pair in enumerate(op["padding"])])
    channels_first = axes[0] == 2 and axes[-1] == x.ndim - 1
    order = [0, *axes, 1] if channels_first else list(range(x.ndim))
    first, ones = order.index(axes[0]), (1,) * (2 - len(axes))

    def as_images(shape: Sequence[Dim]) -> tuple[Dim, ...]:
        dims = [shape[axis] for axis in order]
        last = first + len(axes)
        return math.prod(dims[:first]), *ones, *dims[first:last], math.prod(dims[last:])

    window = ones + tuple(op["window_dimensions"][axis] for axis in axes)
    strides = ones + tuple(op["window_strides"][axis] for axis in axes)
    padding = [(0, 0)] * len(ones) + [op["padding"][axis] for axis in axes]
    images, mode = k.reshape(k.transpose(x, order), as_images(x.shape)), "VALID"
    if kind == "mean":  # TensorFlow's SAME would leave the padding out of the count.
        images = pad(images, value, [(0, 0), *padding, (0, 0)])
    else:
        images, mode = padded(images, value, padding, window, strides)
    name = "avg_pool" if kind == "mean" else "max_pool"
    y = k.call(
        name, as_images(op.shape), x.dtype, images, window=window, strides=strides, padding=mode
    )
    y = k.transpose(k.reshape(y, [op.shape[axis] for axis in order]), k.inverse(order))
    return -y if kind == "min" else y


@rule("max_pool avg_pool")
def _pool_by_slices(op: Op, x: Array) -> Array:
    kind = "max" if op.name == "max_pool" else "sum"
    if op["padding"] == "SAME":
        widths = same_padding(x.shape[1:3], op["window"], op["strides"])
        x = pad(x, identity(kind, x.dtype), [(0, 0), *widths, (0, 0)])
    y = _axis_by_axis(kind, x, op.shape, (1, *op["window"], 1), (1, *op["strides"], 1), (1,) * 4)
    return y if kind == "max" else y / math.prod(op["window"])


def _axis_by_axis(
    kind: str,
    x: Array,
    shape: Sequence[Dim],
    window: Sequence[Dim],
    strides: Sequence[Dim],
    dilations: Sequence[int],
) -> Array:
    for axis, (count, size, stride, step) in enumerate(
        zip(shape, window, strides, dilations, strict=True)
    ):
        if is_static([size]) and size <= _MOST_SLICES:
            taps = [k.cut(x, axis, tap * step, count, stride) for tap in range(size)]
            x = functools.reduce(COMBINERS[kind], taps)
        else:
            places = k.positions(count, 0, 2) * k.size(stride) + k.positions(size, 1, 2) * step
            reduced = k.replaced(x.shape, axis, count)
            x = k.call(
                f"reduce_{kind}", reduced, x.dtype, k.take(x, places, axis), axes=(axis + 1,)
            )
    return x


@rule("reduce_window", Takes.ANY)
def _reduce_window(op: Op, *args: Array) -> Sequence[Array]:
    xs, initial = args[: len(op.outs)], args[len(op.outs) :]
    combine = elementwise(op["jaxpr"], op["consts"])
    state: Sequence[Array] = [k.broadcast(value, op.shape) for value in initial]
    taps = [_taps(op, _extended(op, x, v), op.shape) for x, v in zip(xs, initial, strict=True)]
    for elements in zip(*taps, strict=True):
        state = combine(*state, *elements)
    return state


def _winners(op: Op, x: Array, shape: Sequence[Dim]) -> tuple[Array, list[Array]]:
    """Pads x, and tells for each offset after the first whether its element is the best so far."""
    keeps = op["select_prim"].bind
    x = _extended(op, x, identity("max" if op["select_prim"] is lax.ge_p else "min", x.dtype))
    best, *others = _taps(op, x, shape)
    takes_lead = []
    for tap in others:
        takes_lead.append(~keeps(best, tap))
        best = k.choose(takes_lead[-1], tap, best)
    return x, takes_lead


@rule("select_and_gather_add", Takes.ANY)
def _select_and_gather(op: Op, tangents: Array, x: Array) -> Array:
    result, *others = _taps(op, _extended(op, tangents, 0), op.shape)
    for takes_lead, tap in zip(_winners(op, x, op.shape)[1], others, strict=True):
        result = k.choose(takes_lead, tap, result)
    return result


@rule("select_and_scatter_add", Takes.ANY)
def _select_and_scatter(op: Op, source: Array, x: Array) -> Array:
    if 0 in source.shape:
        return k.zeros(op.shape, op.dtype)
    extended, takes_lead = _winners(op, x, source.shape)
    winner = jnp.zeros(source.shape, np.int32)
    for place, flags in enumerate(takes_lead, 1):
        winner = k.choose(flags, place, winner)
    terms = []
    for place, offset in enumerate(_offsets(op)):
        term = k.choose(winner == place, source, 0)
        for axis, stride in enumerate(op["window_strides"]):
            term = dilate(term, 0, axis, stride)
        room = zip(offset, extended.shape, term.shape, strict=True)
        terms.append(pad(term, 0, [(start, dim - size - start) for start, dim, size in room]))
    total = functools.reduce(operator.or_ if op.dtype == bool else operator.add, terms)
    return pad(total, 0, [(-low, -high) for low, high in op["padding"]])
