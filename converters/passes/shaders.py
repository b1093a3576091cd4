"""Workarounds for what shaders get wrong on any GPU. Each target lists those that it needs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jaxcross.converters.ir.graph import INT32, Dim, Node, Type, Value, is_static
from jaxcross.converters.passes.rewriting import Rewriter
from jaxcross.converters.passes.workarounds import pad_by_selecting

# float32 holds every integer up to this one.
EXACT_IN_FLOAT = 2**24
# Pi in three parts, of which the first two have so few bits that their multiples are exact.
_PI = 3.140625, 9.67502593994140625e-4, math.pi - 3.140625 - 9.67502593994140625e-4
LARGEST_ANGLE = 250_000.0  # Beyond it, the multiples of the first part are no longer exact.
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]


def polynomial(g: Rewriter, x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluates a polynomial whose coefficients are given from the constant term up."""
    y = g.each("mul", x, coefficients[-1])
    for coefficient in coefficients[-2:0:-1]:
        y = g.each("mul", g.each("add", y, coefficient), x)
    return g.each("add", y, coefficients[0])


def sine(g: Rewriter, node: Node) -> Value:
    """Computes `sin` or `cos` by a series, since Vulkan only requires eleven correct bits."""
    (x,), shift = node.args, 0.5 if node.op.name == "cos" else 0.0
    turns = g.each("floor", g.each("add", g.each("mul", x, 1 / math.pi), 0.5 + shift))
    back = g.each("sub", turns, shift)
    for part in _PI:
        x = g.each("sub", x, g.each("mul", back, part))
    half = g.each("mul", turns, 0.5)
    sign = g.each("add", g.each("mul", g.each("sub", g.each("floor", half), half), 4), 1)
    return g.each("mul", g.each("mul", x, sign), polynomial(g, g.each("mul", x, x), _SINE))


def is_small(x: Value) -> bool:
    """Whether x is a constant within the range where float32 holds every integer."""
    return x.const is not None and bool((np.abs(x.const.astype(float)) < EXACT_IN_FLOAT).all())


def padded_by_choice(g: Rewriter, node: Node) -> Value | None:
    """Pads by selection if the fill is not a finite constant, which a shader's source needs."""
    fill = node.args[1].scalar
    return None if fill is not None and np.isfinite(fill) else pad_by_selecting(g, node)


def reversed_by_index(g: Rewriter, x: Value, axis: int) -> Value:
    """Reverses an axis of fixed size with a gather."""
    return g.take(x, g.constant(np.arange(x.shape[axis])[::-1], INT32), axis)


def sliced_by_index(g: Rewriter, node: Node) -> Value:
    """Replaces a slice at a computed start by gathers, so the start can stay on the GPU."""
    x, starts = node.args
    for axis, count in enumerate(node.op.shape):
        if count != x.shape[axis]:
            start = g.take(starts, g.constant([axis], INT32))
            x = g.take(x, g.each("add", start, _counted(g, count)), axis)
    return x


def _counted(g: Rewriter, count: Dim) -> Value:
    if is_static([count]):
        return g.constant(np.arange(count), INT32)
    return g.call("range", Type((count,), INT32))
