"""Lets a runtime widen a float model's int8 weights once, as it loads, and not at every call."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Array, Block, Node, Op, Type, Value
from jaxcross.converters.ir.interpreter import compute
from jaxcross.converters.passes import tidying
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op
from jaxcross.converters.quantising.abilities import Abilities

# By convolution, the axes of its weights that one output channel sums over.
_SUMMED = {"conv2d": (0, 1, 2), "grouped_conv2d": (0, 1, 2), "depthwise_conv2d": (0, 1)}


def _levels_and_scales(weights: Value) -> tuple[Array, Array] | None:
    """If weights are constant int8 levels times constant scales: both, in the weights' shape."""
    if view := weights.made_by("reshape", "transpose"):
        inner = _levels_and_scales(view.args[0])
        if inner is None:
            return None
        moves = (Op(view.op.name, (Type(weights.shape, x.dtype),), view.op.params) for x in inner)
        levels, scales = (compute(move, [x])[0] for move, x in zip(moves, inner, strict=True))
        return levels, scales
    one = Value(Type((), FLOAT32), const=np.ones((), FLOAT32))
    product = weights.made_by("mul")
    for wide, scale in itertools.permutations(product.args if product else (weights, one)):
        cast = wide.made_by("cast")
        stored = cast.args[0].const if cast and wide.shape == weights.shape else None
        if stored is not None and stored.dtype == np.int8 and scale.const is not None:
            return stored, np.broadcast_to(scale.const, stored.shape)
    return None


def _unpack(outputs_first: bool, g: Rewriter, node: Node) -> Value | None:
    """Gives a layer its weights by an `unpack`, if they have one positive scale for each output."""
    op, (x, weights, *bias) = node.op, node.args
    is_dense = op.name == "matmul"
    if op.dtype != FLOAT32 or (is_dense and (len(op.shape) != 2 or op["transpose_a"])):
        return None
    if (found := _levels_and_scales(weights)) is None:
        return None
    levels, scales = found
    if is_dense and op["transpose_b"] != outputs_first:
        op, levels, scales = op.changed(transpose_b=outputs_first), levels.T, scales.T
    summed = (int(outputs_first),) if is_dense else _SUMMED[op.name]
    least, most = (end(summed, keepdims=True) for end in (scales.min, scales.max))
    if not ((least == most) & (least > 1e-30) & (most < 1e30)).all():
        return None
    stored = g.dense(levels, np.int8), g.dense(least, FLOAT32)
    (wide,) = g.shared(Op("unpack", (Type(levels.shape, FLOAT32),)), stored)
    return g.add_node(op, [x, wide, *bias])[0]


def unpacked_at_load(block: Block, abilities: Abilities) -> Block:
    """Rewrites the layers of a float graph whose weights are int8, scaled by output channel."""
    stored = (x for node in block.walk() if node.op.name == "cast" for x in node.args)
    if abilities.levels is None or not any(x.const is not None for x in stored):
        return block
    step = functools.partial(_unpack, abilities.outputs_first)
    steps = dict.fromkeys(("matmul", *_SUMMED), step)
    return tidying.PRUNE.run(pass_by_op("unpack weights at load", steps).run(block))
