"""Recognises attention to a cache that grows, for ONNX Runtime's GroupQueryAttention.

That operator appends the new keys and values itself, in place if the caller allows. It also hides
each later place from a query, so the pass is only for graphs whose masks do the same.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jaxcross.converters.ir.graph import Block, Node, Op, Type, Value, is_static
from jaxcross.converters.ir.interpreter import compute
from jaxcross.converters.ir.ops.caches import GROUPED_QUERY
from jaxcross.converters.ir.sizes import ChosenSizes
from jaxcross.converters.passes.axes import views_before
from jaxcross.converters.passes.rewriting import Pass, Rewriter

_DEPTH_STEP = 8  # The operator takes heads whose depth is a multiple of this.


class _Recogniser(Rewriter):
    def __init__(self, sizes: ChosenSizes) -> None:
        super().__init__()
        self._sizes = sizes
        self.presents: dict[Value, Value] = {}

    def step(self, node: Node) -> list[Value] | None:
        if node.op.name != "attention" or len(node.args) != 4:
            return None
        q, bias, (batch, heads, length, depth) = node.args[0], node.args[3], node.op.shape
        keys, values = (self._appended(x) for x in node.args[1:3])
        if not (keys and values) or keys.op.shape != values.op.shape or depth % _DEPTH_STEP:
            return None
        if keys.args[1].shape[2] != length or keys.outs[0] in self.presents:
            return None
        if bias.shape[2:] != (length, keys.op.shape[2]):
            return None
        rows = [self._joined(x) for x in (q, keys.args[1], values.args[1])]
        outs = Type((batch, length, heads * depth), q.dtype), *keys.op.outs, *values.op.outs
        op = Op(GROUPED_QUERY, outs, {"scale": node.op["scale"], "heads": heads})
        y, *grown = self.add_node(op, [*rows, keys.args[0], values.args[0], bias])
        self.presents.update(zip((*keys.outs, *values.outs), grown, strict=True))
        return [self.transpose(self.reshape(y, (batch, length, heads, depth)), (0, 2, 1, 3))]

    def _joined(self, x: Value) -> Value:
        batch, heads, length, depth = x.shape
        return self.reshape(self.transpose(x, (0, 2, 1, 3)), (batch, length, heads * depth))

    def _appended(self, x: Value) -> Node | None:
        """The node that appends to a cache, if x is its result with each head repeated in turn."""
        whole, views = views_before(x, "broadcast", "take")
        node = whole.made_by("concatenate")
        if not node or len(node.args) != 2 or node.args[0].node or node.op["dimension"] != 2:
            return None
        if not is_static(x.shape[1::2]) or any(a.const is None for v in views for a in v.args[1:]):
            return None
        # Follow numbered elements through the views, at small sizes.
        shape = tuple(map(self._sizes.size, whole.shape))
        moved = numbered = np.arange(math.prod(shape), dtype=whole.dtype).reshape(shape)
        for view in views:
            op = view.op.changed(map(self._sizes.size, view.op.shape))
            (moved,) = compute(op, [moved, *(np.asarray(a.const) for a in view.args[1:])])
        repeated = np.repeat(numbered, x.shape[1] // shape[1], 1)
        return node if np.array_equal(moved, repeated) else None


def _recognise(block: Block) -> Block:
    shapes = [param.shape for param in block.params]
    symbols = dict.fromkeys(str(dim) for shape in shapes for dim in shape if not is_static([dim]))
    small = {symbol: 2 + index for index, symbol in enumerate(symbols)}
    recogniser = _Recogniser(ChosenSizes(shapes, small))
    block = recogniser.rewritten(block)
    block.results = [recogniser.presents.get(y, y) for y in block.results]
    return block


def updates_in_place(block: Block, caches: Sequence[Value]) -> bool:
    """Whether only GroupQueryAttention reads these inputs, which may then also be the outputs."""
    others = (node for node in block.walk() if node.op.name != GROUPED_QUERY)
    return set(caches).isdisjoint(x for node in others for x in node.args)


GROWING_CACHES = Pass("recognise attention to a growing cache", _recognise)
