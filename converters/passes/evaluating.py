"""Computes values that depend on no input, but were too large to be folded into constants."""

from __future__ import annotations

import jax

from jaxcross.converters.ir.graph import Array, Block, Node, Value, is_static
from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.ir.ops import OPS

# Index tables and resizing matrices are within these limits, which keep a conversion quick.
_MOST_NODES = 128
_MOST_ELEMENTS = 2**23


def _is_computable(node: Node) -> bool:
    if node.blocks or node.op.name not in OPS:
        return False
    sizes = [dim for out in node.outs for dim in out.shape]
    is_fixed = is_static([*sizes, *jax.tree.leaves(dict(node.op.params))])
    return is_fixed and all(out.size <= _MOST_ELEMENTS for out in node.outs)


def evaluated(value: Value) -> Array | None:
    """The value's elements, if a short computation from constants gives them."""
    nodes: set[Node] = set()
    pending = [value]
    while pending:
        x = pending.pop()
        if x.const is not None or x.node in nodes:
            continue
        if x.node is None or len(nodes) == _MOST_NODES or not _is_computable(x.node):
            return None
        nodes.add(x.node)
        pending += x.node.args
    in_order = sorted(nodes, key=lambda node: node.outs[0].serial)
    return interpret(Block([], in_order, [value]), [])[0]
