"""Fuses a product or convolution with its batch norm, its bias and its activation."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxcross.converters.ir.graph import FLOAT32, Block, Node, Value, is_static
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.passes import matching as m
from jaxcross.converters.passes.rewriting import Pass, Rewriter, pass_by_op
from jaxcross.converters.passes.weights import stored, weight_readers


def _open_layer(g: Rewriter, x: Value) -> Node | None:
    """The layer that makes x, if nothing else reads x and the layer has no activation yet."""
    node = x.made_by(*LINEAR)
    if node is None or g.readers[x] > 1 or node.op.params.get("activation"):
        return None
    is_dense = node.op.name != "matmul" or len(x.shape) == 2
    return node if is_dense and x.dtype == FLOAT32 and is_static(x.shape[-1:]) else None


def _reapplied(g: Rewriter, layer: Node, args: Sequence[Value], **params: Any) -> Value:
    """Applies a layer again with other operands, keeping its own module and source line."""
    g.source = layer.source
    return g.apply(layer.op.changed(**params), args)[0]


def _along_outputs(layer: Node, vector: NDArray[Any]) -> NDArray[Any]:
    """Reshapes a vector with a number per output channel so that it scales the layer's weights."""
    if layer.op.name == "depthwise_conv2d":
        return vector.reshape(layer.args[1].shape[-2:])
    outputs_first = layer.op.name == "conv2d_transpose" or layer.op.params.get("transpose_b")
    return vector[:, None] if outputs_first else vector


def _scaled(
    g: Rewriter, layer: Node, factors: NDArray[Any], shared: Counter[Value]
) -> Value | None:
    x, weights, *bias = layer.args
    arrays = [value.const for value in layer.args[1:] if value.const is not None]
    # Weights that another layer reads would be stored twice.
    if len(arrays) <= len(bias) or shared[stored(weights)] > 1:
        return None
    # Far from 1, a factor could take the weights out of range where the results are not.
    if not np.all((factors == 0) | ((abs(factors) > 1e-12) & (abs(factors) < 1e12))):
        return None
    vector = np.broadcast_to(factors, layer.op.shape[-1:]).astype(FLOAT32)
    scaled = g.rescaled(weights, _along_outputs(layer, vector))
    return _reapplied(g, layer, [x, scaled, *(g.dense(b * vector, FLOAT32) for b in arrays[1:])])


def _shifted(g: Rewriter, layer: Node, shift: Value) -> Value | None:
    if len(layer.args) > 2:
        if shift.const is None or layer.args[2].const is None:
            return None
        shift = g.dense(shift.const.reshape(-1) + layer.args[2].const, FLOAT32)
    return _reapplied(g, layer, [*layer.args[:2], m.channel_vector(g, shift, layer.op.shape[-1])])


def _affine(shared: Counter[Value], g: Rewriter, node: Node) -> Value | None:
    name = node.op.name
    for x, other in [node.args, node.args[::-1]][: 2 if name in ("add", "mul") else 1]:
        layer = _open_layer(g, x)
        if layer is None or x.shape != node.op.shape or not m.is_per_channel(other, x):
            continue
        if name == "add":  # An unrolled step's input is no bias: making it one takes a reshape.
            is_row = other.made_by("take") and other.shape == x.shape
            return None if is_row else _shifted(g, layer, other)
        if other.const is not None and name == "sub":
            return _shifted(g, layer, g.dense(-other.const, FLOAT32))
        if other.const is not None and (name == "mul" or other.const.all()):
            factors = other.const.reshape(-1).astype(np.float64)
            return _scaled(g, layer, factors if name == "mul" else 1 / factors, shared)
    return None


def _activation(g: Rewriter, node: Node) -> Value | None:
    (x,) = node.args
    # A max pool and a ReLU commute, and the ReLU costs nothing as part of the layer.
    pool = x.made_by("max_pool") if g.readers[x] == 1 else None
    layer = _open_layer(g, pool.args[0] if pool else x)
    if layer is None:
        return None
    y = _reapplied(g, layer, layer.args, activation=node.op.name)
    return _reapplied(g, pool, [y]) if pool else y


def _fold_affine(block: Block) -> Block:
    step = functools.partial(_affine, weight_readers(block))
    return pass_by_op("", dict.fromkeys(("add", "sub", "mul", "div"), step), LINEAR).run(block)


AFFINE = Pass("fold biases and batch norms into layers", _fold_affine)
ACTIVATIONS = pass_by_op("fuse activations", dict.fromkeys(("relu", "relu6"), _activation))


def _apart(g: Rewriter, node: Node, operands: int = 3) -> Value | None:
    """Applies a layer to its first operands, and then any other bias and its activation."""
    bias, activation = node.args[operands:], node.op.params.get("activation")
    if not (bias or activation):
        return None
    (y,) = g.add_node(node.op.changed(activation=None), node.args[:operands])
    if bias:
        y = g.each("add", y, g.reshape(bias[0], (1, *bias[0].shape)))
    return g.each(activation, y) if activation else y


def bias_apart(g: Rewriter, node: Node) -> Value | None:
    """Takes the bias out of a dense layer that has one, and so its activation too."""
    return _apart(g, node, operands=2) if len(node.args) > 2 else None


ACTIVATIONS_APART = pass_by_op("take activations out of layers", dict.fromkeys(LINEAR, _apart))
