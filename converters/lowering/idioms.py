"""Shortcuts for two idioms of signal processing: a power spectrum, and interleaving."""

from __future__ import annotations

import math

from jax import Array

from jaxcross.converters.ir.graph import Op, Value, is_static
from jaxcross.converters.lowering.builder import Builder
from jaxcross.converters.lowering.rules import kernel_calls as k


def squared_magnitude(builder: Builder, op: Op, x: Value, *other: Value) -> Value | None:
    """Matches the square of a complex number's `abs`, as any product or power."""
    magnitude = x.origin("abs")
    if magnitude is None or magnitude[1][0].dtype.kind != "c" or x.type != op.outs[0]:
        return None
    if op.name == "mul":
        is_square = other[0] is x
    else:
        is_square = (other[0].scalar if other else op.params.get("y", 2)) == 2
    return builder.expand(_squared_magnitude, op, magnitude[1])[0] if is_square else None


def _squared_magnitude(op: Op, z: Array) -> Array:
    """Computes `abs(z) ** 2` with no root, and without the scaling that keeps `abs` in range."""
    return z.real * z.real + z.imag * z.imag


def _spread(y: Value) -> tuple[int, int, Value] | None:
    """Matches x put at every second place of an axis, among zeros: the axis, first place and x."""
    if not (origin := y.origin("pad")):
        return None
    config, (x, fill) = origin[0]["padding_config"], origin[1]
    padded = [(axis, *each) for axis, each in enumerate(config) if tuple(each) != (0, 0, 0)]
    if len(padded) != 1 or fill.scalar != 0 or not is_static([*padded[0], x.shape[padded[0][0]]]):
        return None
    axis, low, high, gap = padded[0]
    return (axis, low, x) if gap == 1 and {low, high} <= {0, 1} and x.shape[axis] else None


def interleaving(builder: Builder, op: Op, a: Value, b: Value) -> Value | None:
    """Matches the sum of two arrays spread among zeros, by which `associative_scan` merges them."""
    first, second = _spread(a), _spread(b)
    if not (first and second and a.type == b.type == op.outs[0]):
        return None
    if first[0] != second[0] or first[1] == second[1]:
        return None
    halves = [second[2], first[2]] if first[1] else [first[2], second[2]]
    return builder.expand(_interleaved, op.changed(axis=first[0]), halves)[0]


def _interleaved(op: Op, even: Array, odd: Array) -> Array:
    """Joins each even slice to the odd one after it. The last may have none."""
    axis, pairs = op["axis"], odd.shape[op["axis"]]
    rows = math.prod(odd.shape[: axis + 1]), math.prod(odd.shape[axis + 1 :])
    y = k.concatenate([k.reshape(x, rows) for x in (k.cut(even, axis, 0, pairs), odd)], 1)
    y = k.reshape(y, k.replaced(op.shape, axis, 2 * pairs))
    return y if even.shape == odd.shape else k.concatenate([y, k.cut(even, axis, pairs, 1)], axis)
