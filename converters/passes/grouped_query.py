"""Recognises attention to a cache that grows, for ONNX Runtime's GroupQueryAttention.

That operator appends the new keys and values itself, in place if the caller allows. It also hides
each later place from a query, so the pass is only for graphs whose masks do the same.
"""

from __future__ import annotations

from collections.abc import Sequence

from jaxcross.converters.ir.graph import Block, Node, Op, Type, Value
from jaxcross.converters.ir.ops.caches import GROUPED_QUERY
from jaxcross.converters.passes.rewriting import Pass, Rewriter

_DEPTH_STEP = 8  # The operator takes heads whose depth is a multiple of this.


class _CacheRecogniser(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.presents: dict[Value, Value] = {}

    def step(self, node: Node) -> list[Value] | None:
        if node.op.name != "attention" or len(node.args) != 4:
            return None
        q, bias, (batch, heads, length, depth) = node.args[0], node.args[3], node.op.shape
        keys, values = map(_appending, node.args[1:3])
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


def _appending(x: Value) -> Node | None:
    """The node that gives x, if that appends new places to one of the graph's inputs."""
    node = x.made_by("concatenate")
    fits = node and len(node.args) == 2 and node.op["dimension"] == 2 and not node.args[0].node
    return node if fits else None


def _recognise(block: Block) -> Block:
    recogniser = _CacheRecogniser()
    block = recogniser.rewritten(block)
    block.results = [recogniser.presents.get(y, y) for y in block.results]
    return block


def updates_in_place(block: Block, caches: Sequence[Value]) -> bool:
    """Whether only GroupQueryAttention reads these inputs, which may then also be the outputs."""
    others = (node for node in block.walk() if node.op.name != GROUPED_QUERY)
    return set(caches).isdisjoint(x for node in others for x in node.args)


GROWING_CACHES = Pass("recognise attention to a growing cache", _recognise)
