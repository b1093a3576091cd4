"""Computes the outer levels of an associative scan in lanes, which takes fewer copies.

Each level of such a scan slices its arrays into even and odd places, and interleaves its results
again. Most of the time goes into those copies. Here the inputs are sliced once into four or eight
lanes, and the results are joined once. The arithmetic on each element stays the same.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from jaxcross.converters.ir.graph import Block, Node, Type, Value, is_static
from jaxcross.converters.ir.ops import ELEMENTWISE
from jaxcross.converters.ir.ops.arrays import slice_bounds
from jaxcross.converters.lowering.rules.kernel_calls import replaced
from jaxcross.converters.passes.matching import bare
from jaxcross.converters.passes.rewriting import Pass, Rewriter, pass_by_op

_MOST_LANES = 8
_SHORTEST = 64  # A shorter scan would gain less than its further nodes cost.


def _interleaved_axis(y: Value) -> int | None:
    """The axis along which y interleaves two arrays, in the form that `idioms` gives that."""
    node = bare(y).made_by("concatenate")
    if node is None or len(node.args) != 2 or node.op["dimension"] != 1:
        return None
    for axis, dim in enumerate(y.shape):
        if is_static([dim]) and dim % 2 == 0:
            rows = math.prod(y.shape[:axis]) * (dim // 2), math.prod(y.shape[axis + 1 :])
            if node.args[0].shape == node.args[1].shape == rows:
                return axis
    return None


def _halves(y: Value) -> tuple[Value, ...]:
    """The even and the odd elements of an interleaving, each as a matrix."""
    node = bare(y).node
    assert node is not None
    return node.args


def _places(node: Node, axis: int) -> range | None:
    """The places that a slice takes along an axis, if it takes all of each other axis."""
    given, shape = node.args[0].shape, node.op.shape
    if axis >= len(shape) or replaced(given, axis) != replaced(shape, axis):
        return None
    bounds = [each[axis] for each in slice_bounds(node.op)]
    return range(*bounds) if is_static([*bounds, given[axis]]) else None


@dataclass
class _Scan:
    """Takes slices along a scan's axis, from as far up the scan as the arrays are shorter."""

    g: Rewriter
    axis: int
    length: int

    @property
    def lanes(self) -> int:
        return math.gcd(self.length, _MOST_LANES)

    def part(self, x: Value, places: range) -> Value:
        """The slice of x at these places. Part of a lane is cut from that lane."""
        size, step, count = x.shape[self.axis], places.step, self.length // self.lanes
        if len(places) == size:
            return x
        if size == step * count and len(places) < count and step > 1:
            lane, first = self.part(x, range(places.start % step, size, step)), places.start // step
            return self.g.slice(lane, self.axis, first, first + len(places))
        is_inner = size < self.length and step > 1
        return (is_inner and self._from_operands(x, places)) or self._sliced(x, places)

    def lanes_joined(self, y: Value) -> Value:
        """Recomputes the scan's result lane by lane."""
        lanes = [self._from_half(y, range(at, self.length, self.lanes)) for at in range(self.lanes)]
        after = math.prod(y.shape[self.axis + 1 :])
        rows = math.prod(y.shape[: self.axis]) * (self.length // self.lanes)
        matrices = [self.g.reshape(lane, (rows, after)) for lane in lanes]
        out = Type((rows, self.lanes * after), y.dtype)
        return self.g.reshape(self.g.call("concatenate", out, *matrices, dimension=1), y.shape)

    def _sliced(self, x: Value, places: range) -> Value:
        rank, axis = len(x.shape), self.axis
        return self.g.call(
            "slice",
            Type(replaced(x.shape, axis, len(places)), x.dtype),
            x,
            start_indices=replaced((0,) * rank, axis, places.start),
            limit_indices=replaced(x.shape, axis, places[-1] + 1),
            strides=replaced((1,) * rank, axis, places.step),
        )

    def _from_half(self, x: Value, places: range) -> Value:
        """Takes places of an interleaving that are all even, or all odd."""
        shape = replaced(x.shape, self.axis, x.shape[self.axis] // 2)
        half = self.g.reshape(_halves(x)[places.start % 2], shape)
        return self.part(half, range(places.start // 2, places[-1] // 2 + 1, places.step // 2))

    def _from_operands(self, x: Value, places: range) -> Value | None:
        """Computes a slice of x from slices of its operands, if its op allows that."""
        node, axis = x.node, self.axis
        shape = replaced(x.shape, axis, len(places))
        if _interleaved_axis(x) == axis and places.step % 2 == 0:
            return self._from_half(x, places)
        if node is None:
            return None
        if node.op.name == "slice" and (taken := _places(node, axis)):
            return self.part(node.args[0], taken[places.start : places.stop : places.step])
        if node.op.name in ELEMENTWISE:
            args = [
                self.part(v, places) if v.shape and v.shape[axis] != 1 else v for v in node.args
            ]
            return self.g.apply(node.op.changed(shape), args)[0]
        if node.op.name == "concatenate" and node.op["dimension"] == axis:
            return self.g.apply(node.op.changed(shape), self._pieces(node, places))[0]
        return None

    def _pieces(self, node: Node, places: range) -> list[Value]:
        """What each operand of a concatenation has at these places."""
        pieces, offset = [], 0
        for x in node.args:
            end = offset + x.shape[self.axis]
            if own := [at - offset for at in places if offset <= at < end]:
                pieces.append(self.part(x, range(own[0], own[-1] + 1, places.step)))
            offset = end
        return pieces


def _outermost(block: Block) -> dict[Node, int]:
    """The last interleaving of each scan that is long enough, with its axis."""
    reshapes = (node for node in block.walk() if node.op.name == "reshape")
    found = {n: axis for n in reshapes if (axis := _interleaved_axis(n.outs[0])) is not None}
    inner = {bare(_halves(node.outs[0])[1]) for node in found}
    joins = {bare(node.outs[0]) for node in found}
    return {
        node: axis
        for node, axis in found.items()
        if node.args[0] not in inner
        and bare(_halves(node.outs[0])[1]) in joins
        and node.op.shape[axis] % 4 == 0
        and node.op.shape[axis] >= _SHORTEST
    }


def _in_lanes(block: Block) -> Block:
    roots = _outermost(block)
    scans = dict.fromkeys((axis, node.op.shape[axis]) for node, axis in roots.items())

    def result(g: Rewriter, node: Node) -> Value | None:
        axis = roots.get(g.original)
        return (
            None if axis is None else _Scan(g, axis, node.op.shape[axis]).lanes_joined(*node.outs)
        )

    def lane(g: Rewriter, node: Node) -> Value | None:
        """Takes the slices that the inner levels read from the lanes too."""
        for axis, length in scans:
            places, (x,) = _places(node, axis), node.args
            scan = _Scan(g, axis, length)
            step = x.shape[axis] * scan.lanes // length if places else 0
            if places and 1 < step < scan.lanes and (len(places) == 1 or places.step == step == 2):
                return scan.part(x, range(places.start, places.stop, step))
        return None

    return pass_by_op("", {"reshape": result, "slice": lane}).run(block) if roots else block


LANES = Pass("compute associative scans in lanes", _in_lanes)
