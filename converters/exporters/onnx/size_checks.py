"""Writes the checks of the inputs' sizes as ONNX operators. ONNX has no assertion."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from jaxcross.converters.exporters.onnx.graph import OnnxGraph
from jaxcross.converters.ir.graph import FLOAT32, INT32, Block, Node, Value, is_static, readers

_NOMINAL_SIZE = 16  # Stands for a symbolic size where arrays are compared by size.


def require(g: OnnxGraph, node: Node, holds: str) -> str:
    """Raises unless `holds` is 1, by reshaping that many elements to one.

    The runtime's error gives the node's name, which therefore holds the message.
    OpenVINO would fold away the reverse, a reshape of one element to `holds`. If `holds` reads
    an input's value, OpenVINO would lose the error and give the last call's outputs. Such a check
    is an index out of bounds, which OpenVINO reads as 0.
    """
    count = g.cast(holds, np.int64)
    if node.op["reads_value"]:
        y = g.add("Gather", g.constant([1], INT32), g.add("Sub", g.constant([1]), count))
    else:
        ones = g.add("Slice", g.constant([1, 1], INT32), g.constant([0]), count)
        y = g.add("Reshape", ones, g.constant([1]), allowzero=1)
    g.nodes[-1].name = f"{node.op['message']} ({g.nodes[-1].name})"
    return y


def carrier_of(block: Block) -> Value:
    """Chooses the input or output that will depend on the checks, so no optimiser drops them.

    That array gets copied, so the smallest is chosen. A graph that updates a cache uses an input,
    since the checks must come before the update.
    """
    reads = readers(block)
    # The operand of `size_of` is read for its shape, which an optimiser may take from elsewhere.
    reads.subtract(x for node in block.nodes if node.op.name == "size_of" for x in node.args)
    inputs = [x for x in block.params if reads[x] > 0]
    updates = any(node.op.name == "set_at" for node in block.walk())
    edges = inputs if updates and inputs else [*inputs, *block.results]

    def cost(x: Value) -> tuple[bool, int]:
        size = math.prod(dim if is_static([dim]) else _NOMINAL_SIZE for dim in x.shape)
        return size == 0 or x.dtype not in (FLOAT32, INT32), size

    return min(edges, key=cost)


def after_checks(g: OnnxGraph, x: str, of: Value, checks: Sequence[str]) -> str:
    """The same array as x, computed from the results of the `require` nodes."""
    ones = functools.reduce(lambda a, b: g.add("Mul", a, b), checks)
    one = g.add("ReduceProd", ones, keepdims=0)
    if of.dtype in (FLOAT32, INT32):
        return g.add("Mul", x, g.cast(one, of.dtype))
    return g.add("Reshape", x, g.add("Mul", g.add("Shape", x), g.cast(one, np.int64)), allowzero=1)
