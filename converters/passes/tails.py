"""Finding the sigmoids whose smallest values cannot matter, which may use a faster kernel."""

from __future__ import annotations

from jaxcross.converters.ir.graph import Block, Node, Value, readers
from jaxcross.converters.ir.ops.layers import CONVOLUTIONS, LINEAR

# These hand a small absolute error on as it is. A quotient or a logarithm would magnify it.
_HAND_ON = frozenset(
    {"reshape", "transpose", "slice", "concatenate", "pad_edges", "take", "broadcast", "rev"}
    | {"add", "sub", "mul", "mean", "max_pool", "avg_pool"}
)


def gates_into_convolutions(block: Block) -> set[Node]:
    """The `logistic` nodes of the SiLUs that go into a convolution, and into nothing but layers.

    A layer adds each such value to many others, whose rounding covers an error in the tail.
    """
    exposed, convolved, reads = set(block.results), set[Value](), readers(block)
    exposed.update(y for node in block.walk() for inner in node.blocks for y in inner.results)
    for node in reversed(list(block.walk())):
        name = node.op.name
        if name not in LINEAR and (name not in _HAND_ON or node.outs[0] in exposed):
            exposed.update(node.args)
        if name in CONVOLUTIONS or (name in _HAND_ON and node.outs[0] in convolved):
            convolved.update(node.args)
    return {
        gate
        for node in block.walk()
        if node.op.name == "mul" and node.outs[0] in convolved and node.outs[0] not in exposed
        for x, y in (node.args, node.args[::-1])
        if (gate := y.made_by("logistic")) and gate.args[0] is x and reads[y] == 1
    }
