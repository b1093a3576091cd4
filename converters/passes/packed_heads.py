"""Computes the queries, keys and values of GroupQueryAttention in one dense layer and one rotation.

For a single token, a small layer's fixed cost is near that of its arithmetic. This pass follows the
quantiser, so that a recipe still names the model's own three layers.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jaxcross.converters.ir.graph import Block, Node, Value
from jaxcross.converters.ir.ops.arrays import slice_bounds
from jaxcross.converters.ir.ops.caches import GROUPED_QUERY
from jaxcross.converters.passes.rewriting import Pass, Rewriter
from jaxcross.converters.passes.token_rows import DENSE


class _HeadPacker(Rewriter):
    def step(self, node: Node) -> list[Value] | None:
        if node.op.name != GROUPED_QUERY:
            return None
        q, k, v = map(self._before_reshapes, node.args[:3])
        rotaries = [x.made_by("rotary") for x in (q, k) if self.readers[x] == 1]
        rotary = rotaries[0] if len(rotaries) == 2 and _turn_alike(*rotaries) else None
        if rotary:
            q, k = (self._before_reshapes(each.args[0]) for each in rotaries if each)
        batch, length, _ = node.args[0].shape
        if any(x.shape[:-1] not in ((batch * length,), (batch, length)) for x in (q, k, v)):
            return None
        if not (packed := _sliced_whole([q, k, v]) or self._one_layer([q, k, v])):
            return None
        if rotary:
            packed = self._rotated(rotary, packed, v.shape[-1])
        width = sum(x.shape[-1] for x in (q, k, v))
        return self.add_node(
            node.op, [self.reshape(packed, (batch, length, width)), *node.args[3:]]
        )

    def _before_reshapes(self, x: Value) -> Value:
        node = x.made_by("reshape") if self.readers[x] == 1 else None
        return self._before_reshapes(node.args[0]) if node else x

    def _one_layer(self, parts: Sequence[Value]) -> Value | None:
        """Joins dense layers that read one input, if nothing else reads them or their weights."""
        layers = [node for x in parts if self.readers[x] == 1 and (node := x.made_by(*DENSE))]
        if len(layers) < len(parts):
            return None
        first = layers[0]
        kinds = {(n.op.changed(first.op.shape).key, n.args[0], len(n.args)) for n in layers}
        if len(kinds) > 1 or any(self.readers[node.args[1]] > 1 for node in layers):
            return None
        axis = 0 if first.op["transpose_b"] else 1
        operands = zip(*(node.args[1:] for node in layers), strict=True)
        joined = [x for each in operands if (x := self._joined_weights(each, axis))]
        if len(joined) < len(first.args) - 1:
            return None
        op = first.op.changed((first.op.shape[0], sum(x.shape[-1] for x in parts)))
        return self.add_node(op, [first.args[0], *joined])[0]

    def _joined_weights(self, parts: Sequence[Value], axis: int) -> Value | None:
        """Joins constants along the axis of outputs. Those that are stored narrower stay so."""
        arrays = [x.const for x in parts if x.const is not None]
        if len(arrays) == len(parts) and len({x.dtype for x in arrays}) == 1:
            whole = np.concatenate(arrays, axis if arrays[0].ndim > 1 else 0)
            return self.dense(whole, whole.dtype)
        nodes = [node for x in parts if (node := x.made_by("unpack"))]
        if len(nodes) < len(parts) or len({len(node.args) for node in nodes}) > 1:
            return None
        operands = zip(*(node.args for node in nodes), strict=True)
        stored = [x for each in operands if (x := self._joined_weights(each, axis))]
        if len(stored) < len(nodes[0].args):
            return None
        return self.add_node(nodes[0].op.changed(stored[0].shape), stored)[0]

    def _rotated(self, rotary: Node, packed: Value, unturned: int) -> Value:
        """Rotates each head as a token of its own, and the last `unturned` channels by 0."""
        rows, _, _, depth = rotary.op.shape
        heads, spare = packed.shape[-1] // depth, unturned // depth
        tables = [
            self.pad(
                self.broadcast(table, (rows, heads - spare, depth // 2)),
                [(0, 0), (0, spare), (0, 0)],
                fill,
            )
            for table, fill in zip(rotary.args[1:], (1, 0), strict=True)
        ]
        x = self.reshape(packed, (rows, 1, heads, depth))
        return self.add_node(rotary.op.changed(x.shape), [x, *tables])[0]


def _turn_alike(first: Node | None, second: Node | None) -> bool:
    """Whether both are rotary embeddings with the same angles, of tokens that are rows."""
    if first is None or second is None:
        return False
    is_by_row = first.op["heads_axis"] == 1 and first.op.shape[2] == 1
    return is_by_row and (first.op.params, first.args[1:]) == (second.op.params, second.args[1:])


def _sliced_whole(parts: Sequence[Value]) -> Value | None:
    """The value whose last axis these slices cover in order, as a model with one layer has it."""
    nodes = [node for x in parts if (node := x.made_by("slice"))]
    if len(nodes) < len(parts):
        return None
    whole, start = nodes[0].args[0], 0
    for node in nodes:
        starts, _, steps = slice_bounds(node.op)
        fits = node.args[0] is whole and node.op.shape[:-1] == whole.shape[:-1]
        if not fits or (starts[-1], steps[-1]) != (start, 1):
            return None
        start += node.op.shape[-1]
    return whole if start == whole.shape[-1] else None


def _pack(block: Block) -> Block:
    return _HeadPacker().rewritten(block)


PACKED_HEADS = Pass("pack queries, keys and values", _pack)
