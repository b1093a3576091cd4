"""Writes the scatters `sum_rows` and `max_rows` in ONNX operators that cannot race.

ONNX Runtime's ScatterND splits the indices among its threads, which then lose each other's sums
where an index repeats. ScatterElements is safe, and takes twenty times as long on wide rows. So
wide rows are first combined in other ways, and it is given only what those leave.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import numpy_helper

from jaxcross.converters.exporters.onnx.graph import OnnxGraph
from jaxcross.converters.ir.graph import Dim, Node, is_static
from jaxcross.converters.lowering.rules.reductions import identity

_FEW_ELEMENTS = 8192  # ScatterElements adds this many in the time that other forms need to start.
_NARROW = 16  # Gathering a row takes as long as scattering this many elements.
_FEW_SUMS = 48  # Up to this many, a product with a one-hot matrix is faster than gathering.
_SHARES = 1, 3, 6, 12  # Each table has slots for one in this many of the rows.
_CHUNK = 16  # How many of a result's sorted rows are combined before they are scattered.


def combined_rows(g: OnnxGraph, node: Node, rows: str, indices: str, sources: str = "") -> str:
    """The kernel of `sum_rows` and `max_rows`. On a GPU it is always ScatterElements."""
    given, (count, *row) = node.args[1].shape[0], node.op.shape
    width: Dim = math.prod(row)
    is_small = is_static([given, width]) and given * width <= _FEW_ELEMENTS
    scatter = _Scatter(g, node, rows, indices, sources)
    if is_small or node.op.dtype.kind != "f" or len(row) != 1 or "on_cpu" not in node.op.params:
        return scatter.by_element()
    is_narrow = is_static([width]) and width <= _NARROW
    if (
        node.op.name == "sum_rows"
        and is_static([count, width])
        and count <= min(_FEW_SUMS, 4 * width)
    ):
        return scatter.by_product()
    return scatter.by_element() if is_narrow else scatter.by_gathering()


class _Scatter:
    """The three ways to write one scatter."""

    def __init__(self, g: OnnxGraph, node: Node, rows: str, indices: str, sources: str) -> None:
        self._g, self._node, self._table, self._sources = g, node, rows, sources
        self._reduction = "add" if node.op.name == "sum_rows" else "max"
        start = identity(node.op.name.removesuffix("_rows"), node.op.dtype)
        self._start = g.constant(start, node.op.dtype)
        self._indices = g.add("Reshape", indices, g.constant([-1]))

    def by_element(self) -> str:
        """Uses ScatterElements, along the last axis, where ONNX Runtime is twice as fast."""
        g, node = self._g, self._node
        zeros = g.add("Expand", self._start, g.wide(*node.sizes))
        zeros, rows = (g.add("Transpose", x) for x in (zeros, self._rows()))
        indices = g.add("Expand", self._indices, g.add("Shape", rows))
        sums = self._scattered(zeros, indices, rows, -1, self._reduction)
        return g.add("Transpose", sums)

    def by_product(self) -> str:
        """Multiplies by a one-hot matrix. NaN or infinity would spread, so those fall back."""
        g, (out,) = self._g, self._node.op.outs
        one_hot = g.add("Gather", g.constant(np.eye(out.shape[0]), out.dtype), self._indices)
        sums = g.add("Gemm", one_hot, self._rows(), transA=1)
        zero = g.add("ReduceSum", g.add("Sub", sums, sums), keepdims=0)
        return g.either(g.add("Not", g.add("IsNaN", zero)), sums, self.by_element, out)

    def by_gathering(self) -> str:
        """Gathers the rows of each result through tables of their numbers, and sorts the rest.

        Each table has a few slots for each result. A row whose slot is taken tries the next table.
        Two spare rows are neutral: one fills the empty slots, and the other never gets a slot,
        since OpenVINO cannot take every empty array.
        """
        g, one, count = self._g, self._g.constant([1]), self._size(0)
        spare = g.add("Shape", self._indices)
        numbers = g.add("Concat", self._range(spare), g.add("Add", spare, one), axis=0)
        owners = g.add("Concat", g.cast(self._indices, np.int64), g.constant([0]), axis=0)
        tables = []
        for share in self._shares():
            slots = g.add("Div", spare, g.add("Mul", count, g.constant([share])))
            slots = g.add("Add", slots, one)
            cells = g.add("Add", self._cycled(slots, count, g.add("Shape", owners)), owners)
            empty = g.add("Expand", spare, g.add("Mul", slots, count))
            table = g.add("ScatterElements", empty, cells, numbers, reduction="min")
            tables.append(g.add("Reshape", table, g.add("Concat", slots, count, axis=0)))
            lost = self._where_true(g.add("Less", g.add("GatherElements", table, cells), numbers))
            numbers, owners = (g.add("GatherElements", x, lost) for x in (numbers, owners))
        tables = tables or [g.add("Expand", spare, g.add("Concat", one, count, axis=0))]
        chunks, owners = self._sorted_chunks(numbers, owners, spare)
        sums, rest = self._combined(g.add("Concat", *tables, axis=0), chunks)
        owners = g.add("Expand", g.add("Unsqueeze", owners, one), g.add("Shape", rest))
        return self._scattered(sums, owners, rest, 0, self._reduction)

    def _scattered(self, x: str, indices: str, updates: str, axis: int, reduction: str) -> str:
        """Adds a ScatterElements. ONNX Runtime 1.11 raises if there are more updates than places.

        In its operator set, x is therefore lengthened by the updates, and cut back afterwards.
        """
        g = self._g
        if g.opset > 16:
            return g.add("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)
        longer, axes = g.add("Concat", x, updates, axis=axis), g.constant([axis])
        y = g.add("ScatterElements", longer, indices, updates, axis=axis, reduction=reduction)
        return g.add("Slice", y, g.constant([0]), g.add("Gather", g.add("Shape", x), axes), axes)

    def _shares(self) -> Sequence[int]:
        """The `_SHARES` of the tables that are worth having. Each has a slot for every result."""
        given, count = self._node.args[1].shape[0], self._node.op.shape[0]
        if self._g.opset < 18:  # ScatterElements has no minimum yet.
            return ()
        if not is_static([given, count]):
            return _SHARES[:2]
        return [share for share in _SHARES if share == 1 or 2 * given >= share * count]

    def _sorted_chunks(self, numbers: str, owners: str, spare: str) -> tuple[str, str]:
        """Sorts rows by their result. Returns a column of numbers for each chunk, and its owner."""
        g, left = self._g, self._g.add("Shape", owners)
        owners, order = g.add_many("TopK", [g.cast(owners, np.int32), left], 2, {"largest": 0})
        owners = g.cast(owners, np.int64)
        none, ones = self._filled(self._size(0), np.int64(0)), self._filled(left, np.int64(1))
        lengths = self._scattered(none, owners, ones, 0, "add")
        ends = g.add("CumSum", lengths, g.constant(0))
        starts = g.add("GatherElements", g.add("Sub", ends, lengths), owners)
        within = g.add("Mod", g.add("Sub", self._range(left), starts), g.constant(_CHUNK))
        firsts = self._where_true(g.add("Equal", within, g.constant(0)))
        owners = g.add("GatherElements", owners, firsts)
        places = g.add("Add", g.constant(np.arange(_CHUNK)[:, None]), firsts)
        in_run = g.add("Less", places, g.add("GatherElements", ends, owners))
        ordered = g.add("Concat", g.add("GatherElements", numbers, order), spare, axis=0)
        return g.picked(ordered, g.add("Where", in_run, places, left)), owners

    def _combined(self, *matrices: str) -> Iterator[str]:
        """For each matrix of row numbers, combines the rows that each of its columns names."""
        g, one = self._g, self._g.constant([1])
        shape = g.add("Concat", g.constant([2]), self._size(1), axis=0)
        rows = g.add("Concat", self._table, g.add("Expand", self._start, shape), axis=0)
        if self._sources:
            spare = g.add("Shape", self._table, end=1)
            sources = g.add("Concat", g.cast(self._sources, np.int64), spare, spare, axis=0)
            matrices = tuple(g.picked(sources, numbers) for numbers in matrices)
        for numbers in matrices:
            gathered = g.add("Gather", rows, numbers)
            if self._reduction == "max":
                yield g.add("ReduceMax", gathered, g.constant([0]), keepdims=0)
            else:  # ReduceSum is several times slower than this product, along a short first axis.
                shape = g.add("Concat", one, g.add("Shape", numbers, end=1), axis=0)
                ones = self._filled(shape, self._node.op.dtype.type(1))
                total = g.add("MatMul", ones, g.add("Flatten", gathered))
                yield g.add("Reshape", total, g.add("Shape", gathered, start=1))

    def _cycled(self, period: str, step: str, length: str) -> str:
        """Computes `arange(length) % period * step` by copying, which is faster than dividing."""
        g = self._g
        repeats = g.add("Add", g.add("Div", length, period), g.constant([1]))
        tiled = g.add("Tile", g.add("Mul", self._range(period), step), repeats)
        return g.add("Slice", tiled, g.constant([0]), length)

    def _where_true(self, flags: str) -> str:
        return self._g.add("Reshape", self._g.add("NonZero", flags), self._g.constant([-1]))

    def _filled(self, shape: str, number: np.generic) -> str:
        """An array of one number. ONNX Runtime warns of an Expand that a branch reads as well."""
        value = numpy_helper.from_array(np.array([number]))
        return self._g.add("ConstantOfShape", shape, value=value)

    def _rows(self) -> str:
        return self._g.add("Gather", self._table, self._sources) if self._sources else self._table

    def _size(self, axis: int) -> str:
        """One of the result's sizes, as a vector."""
        g, dim = self._g, self._node.op.shape[axis]
        if is_static([dim]):
            return g.constant([dim])
        return g.add("Gather", g.wide(*self._node.sizes), g.constant([axis]))

    def _range(self, length: str) -> str:
        g = self._g
        return g.add("Range", g.constant(0), g.add("Squeeze", length), g.constant(1))
