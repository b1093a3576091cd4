"""Recognises rotary embeddings, which rotate pairs of channels by an angle for each position."""

from __future__ import annotations

import itertools

import numpy as np

from jaxcross.converters.ir.graph import Node, Type, Value, is_static
from jaxcross.converters.ir.ops import ELEMENTWISE
from jaxcross.converters.ir.ops.arrays import slice_bounds
from jaxcross.converters.passes import matching as m
from jaxcross.converters.passes.activations import of_float32
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op


def _half(y: Value) -> tuple[Value, int, bool] | None:
    """Matches y as a slice that takes one channel of each pair.

    Returns the sliced value, which of the two channels y holds, and whether the pairs are
    interleaved.
    """
    node = y.made_by("slice")
    if node is None or node.args[0].shape != (*y.shape[:-1], 2 * y.shape[-1]):
        return None
    starts, _, steps = slice_bounds(node.op)
    interleaved = steps[-1] == 2
    places = (0, 1 if interleaved else y.shape[-1])
    return (node.args[0], places.index(starts[-1]), interleaved) if starts[-1] in places else None


def _products(y: Value) -> list[tuple[float, Value, Value]]:
    """Reads y as a sum of two products: (sign, factor, factor) for each, in both orders."""
    found: list[tuple[float, Value, Value]] = []
    for sign, term in m.terms_of(y, depth=1):
        node = term.made_by("mul")
        for a, b in (node.args, node.args[::-1]) if node else ():
            negated = a.made_by("neg")
            found.append((-sign, negated.args[0], b) if negated else (sign, a, b))
    return found if len(found) == 4 else []


def _rotary(g: Rewriter, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value | None:
    if cos.shape != sin.shape or not 3 <= len(x.shape) == len(cos.shape) <= 4:
        return None
    shape, table = ((1, *value.shape)[-4:] for value in (x, cos))
    heads_axis = next((axis for axis in (2, 1) if table[axis] == 1), None)
    if heads_axis is None or not is_static([shape[heads_axis], shape[3]]):
        return None
    small = table[0], table[3 - heads_axis], table[3]
    whole = shape[0], shape[3 - heads_axis], shape[3] // 2
    tables = [g.broadcast(g.reshape(value, small), whole) for value in (cos, sin)]
    params = {"heads_axis": heads_axis, "interleaved": interleaved}
    y = g.call("rotary", Type(shape, x.dtype), g.reshape(x, shape), *tables, **params)
    return g.reshape(y, x.shape)


def _tables(join: Node) -> tuple[dict[tuple[int, int, float], Value], set[tuple[Value, bool]]]:
    """Reads both operands of a concatenation as sums of halves of a value times tables.

    Returns each table by (operand, half, sign), and the values of which halves were taken.
    """
    tables, wholes = {}, set()
    for side, part in enumerate(join.args):
        for sign, a, table in _products(m.bare(part)):
            if (half := _half(a)) and a.shape == m.bare(part).shape:
                tables[side, half[1], sign] = table
                wholes.add((half[0], half[2]))
    return tables, wholes


@of_float32
def _by_pairs(g: Rewriter, y: Value) -> Value | None:
    """Recognises `concatenate(a * cos - b * sin, b * cos + a * sin)`."""
    node = y.made_by("concatenate")
    if node is None or len(node.args) != 2 or node.op["dimension"] < len(y.shape) - 2:
        return None
    tables, wholes = _tables(node)
    cos, sin = tables.get((0, 0, 1)), tables.get((0, 1, -1))
    if not (cos and sin and len(wholes) == 1 and is_static(y.shape[-1:])):
        return None
    ((x, interleaved),), joined = wholes, node.args[0].shape[node.op["dimension"] :]
    fits = np.prod(joined) == (1 if interleaved else x.shape[-1] // 2)
    if not fits or (cos, sin) != (tables.get((1, 1, 1)), tables.get((1, 0, 1))):
        return None
    rotated = _rotary(g, x, cos, sin, interleaved)
    return g.reshape(rotated, y.shape) if rotated else None


def _repeats(y: Value, depth: int = 8) -> bool:
    """Whether the two halves of the last axis are equal."""
    if not y.shape or y.shape[-1] == 1:
        return True
    if y.const is not None:
        return bool(np.equal(*np.split(y.const, 2, -1)).all())
    node = y.node if depth else None
    if node is None or not node.args:
        return False
    name, x, last = node.op.name, node.args[0], len(y.shape) - 1
    if name == "concatenate":
        return node.op["dimension"] == last and node.args == (x, x)
    if name in ELEMENTWISE:
        return all(_repeats(arg, depth - 1) for arg in node.args)
    if name == "reshape" and x.shape[-2:] == (2, y.shape[-1] // 2):  # As `tile` writes it.
        return x.unbroadcast.shape[-2:-1] != (2,)
    return _keeps_last_axis(node) and _repeats(x, depth - 1)


def _keeps_last_axis(node: Node) -> bool:
    """Whether the node only moves whole rows of its first operand."""
    name, shape = node.op.name, node.args[0].shape
    if name == "take":
        return bool(node.op["axis"] < len(shape) - 1)
    is_move = name in ("reshape", "broadcast", "slice", "slice_at")
    return is_move and shape[-1:] == node.op.shape[-1:]


def _is_rotated_half(turned: Value, x: Value) -> bool:
    """Whether `turned` is `concatenate(-b, a)`, where a and b are the two halves of x."""
    node = turned.made_by("concatenate")
    negated = node.args[0].made_by("neg") if node and len(node.args) == 2 else None
    if not (node and negated and is_static(turned.shape[-1:])):
        return False
    return (_half(negated.args[0]), _half(node.args[1])) == ((x, 1, False), (x, 0, False))


@of_float32
def _by_wholes(g: Rewriter, y: Value) -> Value | None:
    """Recognises `x * cos + concatenate(-b, a) * sin`, with tables that hold each angle twice."""
    products = [(a, table) for sign, a, table in _products(y) if sign == 1 and a.shape == y.shape]
    for (turned, sin), (x, cos) in itertools.product(products, repeat=2):
        fits = _is_rotated_half(turned, x) and cos.shape[-1:] == y.shape[-1:]
        if fits and cos.shape == sin.shape and _repeats(cos) and _repeats(sin):
            tables = [g.slice(t, len(t.shape) - 1, 0, t.shape[-1] // 2) for t in (cos, sin)]
            return _rotary(g, x, tables[0], tables[1], interleaved=False)
    return None


ROTARY = pass_by_op(
    "recognise rotary embeddings", {"concatenate": _by_pairs, "add": _by_wholes}, ("concatenate",)
)
