"""Helpers that match arithmetic in a graph, whatever the order in which it was written."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import Value
from jaxcross.converters.passes.rewriting import Rewriter

# No layer is spelled with a longer chain of products or sums.
_DEPTH = 4


@dataclass
class Product:
    """`coefficient * prod(above) / prod(below)`."""

    coefficient: float = 1.0
    above: list[Value] = field(default_factory=list)
    below: list[Value] = field(default_factory=list)


def product_of(y: Value, whole: Value | None = None) -> Product:
    """Splits y into its factors. `whole` stays one factor even if it is a product."""
    found = Product()

    def add(x: Value, power: int, depth: int) -> None:
        node = x.made_by("mul", "div", "neg") if x is not whole and depth else None
        if x.scalar is not None and x.scalar != 0:
            found.coefficient *= float(x.scalar) ** power
        elif node is None:
            (found.above if power > 0 else found.below).append(x)
        elif node.op.name == "neg":
            found.coefficient = -found.coefficient
            add(node.args[0], power, depth)
        else:
            add(node.args[0], power, depth - 1)
            add(node.args[1], -power if node.op.name == "div" else power, depth - 1)

    add(y, 1, _DEPTH)
    return found


def partial_products(y: Value, depth: int = _DEPTH) -> Iterator[Value]:
    """The values that were multiplied on the way to y."""
    if depth and (node := y.made_by("mul", "div", "neg")):
        for arg in node.args:
            yield arg
            yield from partial_products(arg, depth - 1)


def terms_of(y: Value, sign: int = 1, depth: int = 2) -> list[tuple[int, Value]]:
    """The terms of a sum, each with its sign."""
    if not depth or not (node := y.made_by("add", "sub")):
        return [(sign, y)]
    signs = sign, -sign if node.op.name == "sub" else sign
    return [t for s, x in zip(signs, node.args, strict=True) for t in terms_of(x, s, depth - 1)]


def is_close(number: Any, wanted: float) -> bool:
    """Whether a constant is this one, as far as float32 can tell."""
    return number is not None and math.isclose(float(number), wanted, rel_tol=3e-7)


def beside(y: Value, name: str, number: float | None = None) -> tuple[Value, float] | None:
    """Matches y as the commutative op `name` on an array and a scalar, and returns both.

    If `number` is given, the scalar must equal it.
    """
    if node := y.made_by(name):
        for x, other in (node.args, node.args[::-1]):
            if other.scalar is not None and number in (None, other.scalar):
                return x, float(other.scalar)
    return None


def bare(y: Value) -> Value:
    """The value before it was reshaped."""
    node = y.made_by("reshape")
    return node.args[0] if node else y


def root_of_square(y: Value) -> Value | None:
    """The value that y is the square of, if it is a square."""
    node = y.made_by("square", "mul", "pow")
    if node is None:
        return None
    x, last = node.args[0], node.args[-1]
    return x if (last.scalar == 2 if node.op.name == "pow" else x is last) else None


def is_row_reduction(y: Value, name: str, x: Value) -> bool:
    """Whether y holds that reduction of x over its last axis, in any shape."""
    node = bare(y).made_by(name)
    if node is None:
        return False
    (rows,) = node.args
    same = bare(rows) is bare(x) and rows.shape[-1:] == x.shape[-1:]
    return same and tuple(node.op["axes"]) == (len(rows.shape) - 1,)


def is_per_row(y: Value, x: Value) -> bool:
    """Whether y has one element for each row of x, and broadcasts along the rows."""
    return y.shape == (*x.shape[:-1], 1) or (not y.shape and math.prod(x.shape[:-1]) == 1)


def is_per_channel(y: Value, x: Value) -> bool:
    """Whether y, an operand beside x, varies along x's last axis and no other."""
    return all(dim == 1 for dim in y.shape[:-1]) and y.shape[-1:] in ((), (1,), x.shape[-1:])


def channel_vector(g: Rewriter, y: Value, channels: int) -> Value:
    """Turns a value that `is_per_channel` into a vector with an element for each channel."""
    if y.const is not None:
        return g.dense(np.broadcast_to(y.const.reshape(-1), (channels,)), y.dtype)
    return g.broadcast(g.reshape(y, y.shape[-1:]), (channels,))
