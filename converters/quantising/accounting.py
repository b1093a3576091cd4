"""Counts the weights and the multiply-adds of a quantised graph, by precision."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from jaxcross.converters.ir.conditions import smallest_sizes
from jaxcross.converters.ir.graph import FLOAT32, Block, Node, readers
from jaxcross.converters.ir.ops.layers import CONVOLUTIONS
from jaxcross.converters.ir.sizes import KnownSizes
from jaxcross.converters.quantising.abilities import kind_of
from jaxcross.converters.quantising.applying import QuantisationPlan
from jaxcross.converters.quantising.recipe import LayerPrecision

_STORED_IN = {
    LayerPrecision.FLOAT32: "float32",
    LayerPrecision.FP16: "fp16",
    LayerPrecision.INT4: "int4",
}
_COMPUTED_IN = {
    LayerPrecision.STATIC: "int8",
    LayerPrecision.DYNAMIC: "int8",
    LayerPrecision.INT4: "int4",
}


def constant_bytes(block: Block) -> int:
    """The total size of a graph's constants."""
    return sum(x.const.nbytes for x in readers(block) if x.const is not None)


def weight_shares(block: Block, plan: QuantisationPlan) -> dict[str, float]:
    """The share of the float graph's constant elements that is stored in each precision."""
    stored = {layer.weights: _STORED_IN.get(p, "int8") for layer, p in plan.precisions.items()}
    counts: Counter[str] = Counter()
    for x in readers(block):
        if x.const is not None and x.dtype == FLOAT32:
            counts[stored.get(x, "float32")] += x.size
    return _shares(counts)


def multiply_add_shares(
    functions: Sequence[tuple[Block, Sequence[Sequence[int]] | None]], plan: QuantisationPlan
) -> dict[str, float]:
    """The share of the multiply-adds that is computed in each precision.

    Each function is a float graph with its inputs' shapes, or with None to take the smallest that
    fit. A loop's body counts once.
    """
    computed = dict.fromkeys(plan.regions.nodes, "int8")
    for layer, precision in plan.precisions.items():
        computed |= dict.fromkeys(layer.products, _COMPUTED_IN.get(precision, "float32"))
    counts: Counter[str] = Counter()
    for block, actual in functions:
        shapes = [x.shape for x in block.params]
        sizes = smallest_sizes(shapes) if actual is None else KnownSizes(shapes, actual)
        for node in block.walk():
            counts[computed.get(node, "float32")] += sizes.size(_multiply_adds(node))
    return _shares(counts)


def _multiply_adds(node: Node) -> object:
    kind, op = kind_of(node), node.op
    if kind == "matmul":
        return math.prod(op.shape) * node.args[0].shape[-2 if op["transpose_a"] else -1]
    if kind == "attention":
        return (node.args[0].size + math.prod(op.shape)) * node.args[1].shape[2]
    if kind == "cached_attention":
        return (node.args[0].size + math.prod(op.shape)) * node.args[3].shape[3]
    if kind not in CONVOLUTIONS:
        return 0
    shape = node.args[0].shape if kind == "conv2d_transpose" else op.shape
    space = shape[2:] if op.name == "channels_first" else shape[1:-1]
    return shape[0] * math.prod(space) * node.args[1].size


def _shares(counts: Mapping[str, int]) -> dict[str, float]:
    total = sum(counts.values())
    return {name: count / total for name, count in sorted(counts.items()) if count}
