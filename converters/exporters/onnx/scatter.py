"""Writes the scatters `sum_rows` and `max_rows` in ONNX operators that cannot race.

ONNX Runtime's ScatterND splits the indices among its threads, which then lose each other's sums
where an index repeats. ScatterElements is safe, and takes twenty times as long on wide rows. So
wide rows are first combined in other ways, and it is given only what those leave.
"""

from __future__ import annotations

import math

import numpy as np
from onnx import numpy_helper

from jaxcross.converters.exporters.onnx.graph import OnnxGraph
from jaxcross.converters.ir.graph import Dim, Node, is_static
from jaxcross.converters.lowering.rules.reductions import identity

_FEW_ELEMENTS = 8192  # ScatterElements adds this many in the time that other forms need to start.
_NARROW = 24  # Sorting a row's index takes as long as scattering this many elements.
_FEW_SUMS = 48  # Up to this many, a product with a one-hot matrix is faster than a sort.
_CHUNK = 16  # How many of a long run's rows are added up before they are scattered.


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
    return scatter.by_element() if is_narrow else scatter.by_sorting()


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
        sums = g.add("ScatterElements", zeros, indices, rows, axis=-1, reduction=self._reduction)
        return g.add("Transpose", sums)

    def by_product(self) -> str:
        """Multiplies by a one-hot matrix. NaN or infinity would spread, so those fall back."""
        g, (out,) = self._g, self._node.op.outs
        one_hot = g.add("Gather", g.constant(np.eye(out.shape[0]), out.dtype), self._indices)
        sums = g.add("Gemm", one_hot, self._rows(), transA=1)
        zero = g.add("ReduceSum", g.add("Sub", sums, sums), keepdims=0)
        return g.either(g.add("Not", g.add("IsNaN", zero)), sums, self.by_element, out)

    def by_sorting(self) -> str:
        """Sorts the indices, which puts the rows of each sum in one run.

        Each sum gathers the start of its run, a little over the average length. The rest of a
        longer run is gathered in chunks, and the sum of each chunk is scattered.
        """
        g, dtype = self._g, self._node.op.dtype
        zero, one, chunk = (g.constant([number]) for number in (0, 1, _CHUNK))
        indices, count = g.cast(self._indices, np.int64), self._size(0)
        # A spare row, which is neutral, sorts last and fills the places that a run leaves empty.
        last = g.add("Shape", indices)
        zeros = g.add("Expand", self._start, g.add("Concat", one, self._size(1), axis=0))
        rows = g.add("Concat", self._table, zeros, axis=0)
        keys = g.cast(g.add("Concat", indices, count, axis=0), np.int32)
        owners, order = g.add_many("TopK", [keys, g.add("Add", last, one)], 2, {"largest": 0})
        if self._sources:
            spare = g.add("Shape", self._table, end=1)
            sources = g.add("Concat", g.cast(self._sources, np.int64), spare, axis=0)
            order = g.picked(sources, order)

        def summed(starts: str, ends: str, most: str) -> str:
            steps = g.add("Unsqueeze", self._range(most), one)
            places = g.add("Add", steps, starts)
            places = g.add("Where", g.add("Less", places, ends), places, last)
            gathered = g.add("Gather", rows, g.picked(order, places))
            if self._reduction == "max":
                return g.add("ReduceMax", gathered, zero, keepdims=0)
            # ReduceSum is several times slower than this product, along a short first axis.
            ones = self._filled(g.add("Concat", one, most, axis=0), dtype.type(1))
            total = g.add("MatMul", ones, g.add("Flatten", gathered))
            return g.add("Reshape", total, g.add("Shape", gathered, start=1))

        none, ones = self._filled(count, np.int64(0)), self._filled(last, np.int64(1))
        lengths = g.add("ScatterElements", none, indices, ones, reduction="add")
        ends = g.add("CumSum", lengths, g.constant(0))
        starts = g.add("Sub", ends, lengths)
        head = g.add(
            "Add", g.add("Div", g.add("Add", last, g.add("Div", last, g.constant([4]))), count), one
        )
        sums = summed(starts, ends, head)

        # The spare row is always a chunk, since OpenVINO cannot take every empty array.
        owners = g.add("Min", g.cast(owners, np.int64), g.add("Sub", count, one))
        places = self._range(g.add("Add", last, one))
        past = g.add("Sub", places, g.picked(g.add("Add", starts, head), owners))
        opens = g.add("Equal", past, g.add("Mul", g.add("Div", g.add("Abs", past), chunk), chunk))
        opens = g.add("Or", opens, g.add("Equal", places, last))
        firsts = g.add("Reshape", g.add("NonZero", opens), g.constant([-1]))
        owners = g.add("Gather", owners, firsts)
        chunks = summed(firsts, g.add("Gather", ends, owners), chunk)
        owners = g.add("Expand", g.add("Unsqueeze", owners, one), g.add("Shape", chunks))
        return g.add("ScatterElements", sums, owners, chunks, reduction=self._reduction)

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
