"""Adds ops to a graph, folding constants and sharing common subexpressions."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxcross.converters.ir.graph import (
    BOOL,
    SMALL,
    Block,
    Dim,
    Node,
    Op,
    Shape,
    Source,
    Type,
    Value,
    is_uniform,
    same_bits,
)
from jaxcross.converters.ir.ops.declaring import broadcast_shape
from jaxcross.converters.lowering import folding
from jaxcross.converters.lowering.families import COMPARISONS


class GraphBuilder:
    """Builds a graph op by op. `apply` folds constants, and never adds the same op twice.

    Attributes:
        block: The block to which new nodes are appended.
        source: The place in the model that new nodes are marked with.
    """

    def __init__(self) -> None:
        self.block = Block()
        self.source = Source()
        self._results: ChainMap[Hashable, list[Value]] = ChainMap()
        self._constants: dict[Hashable, list[Value]] = {}

    def apply(self, op: Op, args: Sequence[Value]) -> list[Value]:
        """Returns the results of an op, adding whatever nodes compute them."""
        key = (op.key, *args)
        if (results := self._results.get(key)) is None:
            before = Value(Type((), None)).serial
            results = self._lower(op, args)
            # A constant is seen from every block, so it must not lead to the nodes of one.
            is_folded = len(results) == 1 and all(x.const is not None for x in args)
            for result in results:
                if result.serial > before and (result.const is None or is_folded):
                    result.origins.append((op, tuple(args)))
            self._results[key] = results
        return results

    def _lower(self, op: Op, args: Sequence[Value]) -> list[Value]:
        """Decides what a new op becomes. Subclasses override this to simplify or decompose."""
        return self.folded(op, args) or self.add_node(op, args)

    def folded(self, op: Op, args: Sequence[Value]) -> list[Value] | None:
        """The op's results as constants, if they are known and worth storing."""
        if (arrays := folding.fold(op, args)) is None:
            return None
        return [self.constant(a, out.dtype) for a, out in zip(arrays, op.outs, strict=True)]

    def shared(self, op: Op, args: Sequence[Value]) -> list[Value]:
        """Adds a node, or reuses a visible one that has the same op and operands."""
        key = (op.key, *args)
        if key not in self._results:
            self._results[key] = self.add_node(op, args)
        return self._results[key]

    def add_node(self, op: Op, args: Sequence[Value], blocks: Sequence[Block] = ()) -> list[Value]:
        """Adds a node without folding, simplifying or sharing it."""
        node = Node(op, tuple(args), self.source, tuple(blocks))
        node.outs = tuple(Value(out, node=node) for out in op.outs)
        self.block.nodes.append(node)
        return list(node.outs)

    @contextlib.contextmanager
    def inside(self, types: Sequence[Type]) -> Iterator[Block]:
        """Directs new nodes into a new inner block, whose parameters have these types."""
        outer = self.block, self._results
        self.block, self._results = Block(list(map(Value, types))), self._results.new_child()
        try:
            yield self.block
        finally:
            self.block, self._results = outer

    def constant(self, array: Any, dtype: Any) -> Value:
        """Makes a constant. A large uniform array is stored as a broadcast scalar."""
        data = np.asarray(array, dtype)
        if data.size > SMALL and is_uniform(data):
            return self.broadcast(self.constant(data.flat[0], dtype), data.shape)
        return self.intern(Value(Type.of(data), const=data))

    def intern(self, constant: Value) -> Value:
        """Returns an earlier constant with the same bits, or else remembers and returns this."""
        assert constant.const is not None
        alike = self._alike(constant.const)
        found = next((x for x in alike if same_bits(np.asarray(x.const), constant.const)), None)
        if found is None:
            alike.append(constant)
        return found or constant

    def stored_transposed(self, matrix: NDArray[Any]) -> Value | None:
        """The earlier constant that equals this matrix's transpose, if there is one."""
        return next(
            (x for x in self._alike(matrix.T) if same_bits(np.asarray(x.const), matrix.T)), None
        )

    def _alike(self, data: NDArray[Any]) -> list[Value]:
        sample = data.flat[:: max(1, data.size // SMALL)].tobytes()
        return self._constants.setdefault((data.dtype, data.shape, sample), [])

    def call(self, name: str, out: Type, *args: Value, **params: Any) -> Value:
        """Applies an op that has one result."""
        return self.apply(Op(name, (out,), params), args)[0]

    def each(self, name: str, *args: Value | float, dtype: Any = None) -> Value:
        """Applies an element-wise op. A number takes the dtype of the first array."""
        like = next((x.dtype for x in args[:2] if isinstance(x, Value)), dtype)
        values = [x if isinstance(x, Value) else self.constant(x, like) for x in args]
        result = BOOL if name in COMPARISONS else dtype or like
        return self.call(name, Type(broadcast_shape(*(x.type for x in values)), result), *values)

    def broadcast(self, x: Value, shape: Shape) -> Value:
        """Broadcasts a scalar, or an array of the same rank."""
        return x if x.shape == shape else self.call("broadcast", Type(shape, x.dtype), x)

    def reshape(self, x: Value, shape: Shape) -> Value:
        """Gives the elements another shape."""
        return x if x.shape == shape else self.call("reshape", Type(shape, x.dtype), x)

    def transpose(self, x: Value, permutation: Sequence[int]) -> Value:
        """Permutes the axes."""
        out = Type(tuple(x.shape[axis] for axis in permutation), x.dtype)
        return self.call("transpose", out, x, permutation=tuple(permutation))

    def take(self, x: Value, indices: Value, axis: int = 0) -> Value:
        """Gathers along an axis, as `np.take` does. The indices are int32, and in bounds."""
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return self.call("take", Type(shape, x.dtype), x, indices, axis=axis)

    def slice(self, x: Value, axis: int, start: Dim, stop: Dim) -> Value:
        """Slices one axis from `start` to `stop`, which are in bounds."""
        starts, limits, shape = [0] * len(x.shape), list(x.shape), list(x.shape)
        starts[axis], limits[axis], shape[axis] = start, stop, stop - start
        bounds = {"start_indices": tuple(starts), "limit_indices": tuple(limits), "strides": None}
        return self.call("slice", Type(tuple(shape), x.dtype), x, **bounds)

    def pad(self, x: Value, widths: Sequence[tuple[Dim, Dim]], fill: float = 0) -> Value:
        """Adds `(before, after)` copies of `fill` at the ends of each axis."""
        shape = tuple(dim + low + high for dim, (low, high) in zip(x.shape, widths, strict=True))
        value = self.constant(fill, x.dtype)
        return self.call("pad_edges", Type(shape, x.dtype), x, value, widths=tuple(widths))
