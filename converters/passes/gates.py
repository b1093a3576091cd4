"""Reads the arithmetic of a recurrent cell: products of gates, and what each gate adds up."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from jaxcross.converters.ir.graph import Array, Node, Shape, Value
from jaxcross.converters.ir.ops.arrays import slice_bounds
from jaxcross.converters.passes import matching

# No cell is spelled with a deeper expression, and a deeper one could take exponential time.
_DEEPEST_PRODUCT, _DEEPEST_SUM = 4, 6


class NoMatchError(Exception):
    """The arithmetic is not of the expected form."""


def expect(condition: object) -> None:
    """Raises `NoMatchError` unless the condition holds."""
    if not condition:
        raise NoMatchError


@dataclass(frozen=True)
class Move:
    """A `transpose` or `rev` of the axes other than the units', which have the given shape."""

    name: str
    shape: Shape
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Units:
    """A value, seen as a matrix with a column for each unit.

    Attributes:
        axis: The value's axis of units. Its other axes are flattened into the rows.
        moves: What is done to the rows, in order.
    """

    value: Value
    axis: int
    moves: tuple[Move, ...] = ()

    @staticmethod
    def last(value: Value) -> Units:
        """The value with its units along its last axis."""
        expect(value.shape)
        return Units(value, len(value.shape) - 1).unviewed()

    @property
    def count(self) -> int:
        """The number of units."""
        count = self.value.shape[self.axis]
        expect(isinstance(count, int))
        return int(count)

    def operand(self, x: Value, is_sliced: bool = False) -> Units:
        """An operand of the node that makes this value. Only a sliced one may have more units."""
        expect(is_sliced or x.shape == self.value.shape)
        expect(_other_axes(x.shape, self.axis) == _other_axes(self.value.shape, self.axis))
        return replace(self, value=x).unviewed()

    def unviewed(self) -> Units:
        """The same matrix, from before any reshapes, transposes and reversals."""
        node = self.value.made_by("reshape", "transpose", "rev")
        if node is None:
            return self
        earlier = self._unreshaped(*node.args) if node.op.name == "reshape" else self._unmoved(node)
        return earlier.unviewed() if earlier else self

    def _unreshaped(self, x: Value) -> Units | None:
        ahead, size = math.prod(self.value.shape[: self.axis]), self.value.shape[self.axis]
        same = [
            a for a, dim in enumerate(x.shape) if (math.prod(x.shape[:a]), dim) == (ahead, size)
        ]
        return Units(x, same[-1], self.moves) if same else None

    def _unmoved(self, node: Node) -> Units | None:
        (x,), axis = node.args, self.axis
        if node.op.name == "rev":
            axes = tuple(node.op["dimensions"])
            if axis in axes:
                return None
        else:
            axis = node.op["permutation"][axis]
            axes = tuple(a for a in node.op["permutation"] if a != axis)
            long = [a for a in axes if x.shape[a] != 1]
            if long == sorted(long):
                return Units(x, axis, self.moves)
        move = Move(node.op.name, _other_axes(x.shape, axis), tuple(a - (a > axis) for a in axes))
        return Units(x, axis, (move, *self.moves))


def _other_axes(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])


Polynomial = dict[frozenset[Units], float]


def polynomial_of(y: Units, depth: int = _DEEPEST_PRODUCT) -> Polynomial:
    """Multiplies y out. Returns the coefficient of each product of distinct factors."""
    node = y.value.made_by("add", "sub", "mul", "neg") if depth else None
    if node is None:
        return {frozenset({y}): 1.0}
    sides: list[Polynomial] = [
        polynomial_of(y.operand(x), depth - 1)
        if x.scalar is None
        else {frozenset(): float(x.scalar)}
        for x in node.args
    ]
    terms: list[tuple[frozenset[Units], float]] = []
    if node.op.name == "mul":
        for (a, left), (b, right) in itertools.product(*(side.items() for side in sides)):
            expect(a.isdisjoint(b))
            terms.append((a | b, left * right))
    else:
        signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[node.op.name]
        terms = [(k, s * n) for s, side in zip(signs, sides, strict=True) for k, n in side.items()]
    sums: Counter[frozenset[Units]] = Counter()
    for factors, coefficient in terms:
        sums.update({factors: coefficient})
    return {factors: total for factors, total in sums.items() if total}


def tanh_input(y: Units) -> Units | None:
    """The value of which y is the hyperbolic tangent, if there is one."""
    node = y.value.made_by("tanh")
    return y.operand(node.args[0]) if node else None


def _unsliced(y: Units) -> tuple[Units, int]:
    """The value of which y holds some adjacent units, or else y, and the first of those units."""
    if (node := y.value.made_by("slice")) is None:
        return y, 0
    starts, _, steps = slice_bounds(node.op)
    expect(steps[y.axis] == 1)
    whole, start = _unsliced(y.operand(node.args[0], is_sliced=True))
    return whole, start + starts[y.axis]


def is_sigmoid(y: Units) -> bool:
    """Whether y is a sigmoid, or some units of one."""
    return _sigmoid_input(_unsliced(y)[0]) is not None


def _sigmoid_input(y: Units) -> tuple[Units, float] | None:
    """Matches y as `sigmoid(sign * x)`, also if written with `exp`. Returns x and the sign."""
    if node := y.value.made_by("logistic"):
        return y.operand(node.args[0]), 1
    node = y.value.made_by("div")
    below = matching.beside(node.args[1], "add", 1) if node and node.args[0].scalar == 1 else None
    power = below[0].made_by("exp") if below else None
    return (y.operand(power.args[0]), -1) if power else None


@dataclass(frozen=True)
class Affine:
    """A constant, plus some matrices each times its weights, plus some matrices each scaled.

    Attributes:
        weights: For each matrix, weights of the shape [its units, the result's units].
        scaled: For each matrix that meets no weights, its factor.
    """

    bias: Array
    weights: Mapping[Units, Array]
    scaled: Mapping[Units, float]

    def __add__(self, other: Affine) -> Affine:
        expect(self.scaled.keys().isdisjoint(other.scaled))
        weights = dict(self.weights)
        for x, matrix in other.weights.items():
            weights[x] = weights[x] + matrix if x in weights else matrix
        return Affine(self.bias + other.bias, weights, {**self.scaled, **other.scaled})

    def __mul__(self, factor: float) -> Affine:
        weights = {x: matrix * factor for x, matrix in self.weights.items()}
        return Affine(self.bias * factor, weights, {x: n * factor for x, n in self.scaled.items()})


@dataclass(frozen=True)
class AffineReader:
    """Reads `count` adjacent units of values in a scan's body as affine functions.

    Attributes:
        inputs: For each row that the body takes, the scan's input. Reading goes on there.
    """

    inputs: Mapping[Value, Value]
    count: int

    def read(self, y: Units, start: int = 0, depth: int = _DEEPEST_SUM) -> Affine:
        """The function that gives y's units from `start` on."""
        expect(depth)
        y = self._outside(y)
        if node := y.value.made_by("add", "sub", "neg"):
            parts = [self._term(y, x, start, depth - 1) for x in node.args]
            last = parts[-1] if node.op.name == "add" else parts[-1] * -1
            return sum(parts[:-1], last)
        if (scaled := matching.beside(y.value, "mul")) is not None:
            return self._term(y, scaled[0], start, depth - 1) * scaled[1]
        if y.value.made_by("slice"):
            whole, first = _unsliced(y)
            return self.read(whole, first + start, depth)
        if node := y.value.made_by("matmul"):
            return self._product(y, node, start)
        expect(y.count == self.count)
        return Affine(np.zeros(self.count, np.float32), {}, {y: 1.0})

    def read_gate(self, y: Units) -> Affine:
        """The function of which y is the sigmoid."""
        whole, start = _unsliced(y)
        if (found := _sigmoid_input(whole)) is None:
            raise NoMatchError
        return self.read(found[0], start) * found[1]

    def _outside(self, y: Units) -> Units:
        """The scan's input if y is a row of one, and otherwise y."""
        if y.value not in self.inputs:
            return y
        expect(not y.moves)
        return Units(self.inputs[y.value], y.axis + 1).unviewed()

    def _term(self, y: Units, x: Value, start: int, depth: int) -> Affine:
        if x.const is None:
            return self.read(y.operand(x), start, depth)
        expect(x.size == 1 or x.size == x.shape[y.axis])
        bias = np.broadcast_to(x.const.reshape(-1), y.count)
        return Affine(bias[start : start + self.count], {}, {})

    def _product(self, y: Units, node: Node, start: int) -> Affine:
        x, weights = node.args
        if weights.const is None or len(x.shape) != 2 or y.axis != 1:
            raise NoMatchError
        matrix = weights.const.T if node.op["transpose_b"] else weights.const
        source = Units(x, 0 if node.op["transpose_a"] else 1, y.moves).unviewed()
        columns = matrix[:, start : start + self.count]
        return Affine(np.zeros(self.count, np.float32), {self._outside(source): columns}, {})
