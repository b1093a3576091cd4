"""Products, convolutions and pools as LiteRT operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from jaxcross.converters.exporters.litert.graph import NONE, Subgraph, per_channel
from jaxcross.converters.ir.graph import FLOAT32, Node, Op, Type, Value, is_static

_ACTIVATIONS = schema.ActivationFunctionType
# As a multiple of what a layer gives for inputs of size 1. Rounding it then leaves 48 dB or more.
_MOST_HALVED_BIAS = 8


@dataclass(frozen=True)
class LayerOperator:
    """An operator with weights and a bias.

    Attributes:
        order: The axes of the IR's weights, as the operator has them.
        outputs_axis: The axis of the stored weights that holds the output channels.
    """

    op: str
    options: Any
    order: tuple[int, ...]
    outputs_axis: int = 0

    def stored(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Constant weights as the operator takes them."""
        if self.op == "DEPTHWISE_CONV_2D":
            return weights.reshape(1, *weights.shape[:2], -1)
        return weights.transpose(self.order)

    def operands(self, g: Subgraph, node: Node, x: int, weights: int, bias: int) -> list[int]:
        """The operands in the order that the operator takes them."""
        if self.op != "TRANSPOSE_CONV":
            return [x, weights, bias]
        return [g.read(*node.sizes), weights, x, *([] if bias == NONE else [bias])]


def activation_of(op: Op) -> int:
    """LiteRT's code for the activation that is fused with a layer."""
    return int(getattr(_ACTIVATIONS, (op.params.get("activation") or "none").upper()))


def _sliding(op: Op) -> dict[str, Any]:
    """The options that convolutions and pools share."""
    axes = "DHW"[-len(op["strides"]) :]
    steps = zip(axes, op.params.get("dilations", ()), strict=False)
    return {
        "padding": getattr(schema.Padding, op.params.get("padding", "VALID")),
        "fusedActivationFunction": activation_of(op),
        **{f"stride{axis}": step for axis, step in zip(axes, op["strides"], strict=True)},
        **{f"dilation{axis}Factor": step for axis, step in steps},
    }


def layer_of(node: Node) -> LayerOperator | None:
    """The operator for a node, unless it is a product that is no dense layer."""
    op, weights = node.op, node.args[1]
    if op.name == "matmul":
        dense = len(op.shape) == 2 and (weights.const is not None or weights.made_by("unpack"))
        if not (dense and op["transpose_b"] and not op["transpose_a"]):
            return None
        return LayerOperator(
            "FULLY_CONNECTED", schema.FullyConnectedOptionsT(activation_of(op)), (0, 1)
        )
    if op.name == "conv3d":
        return LayerOperator("CONV_3D", schema.Conv3DOptionsT(**_sliding(op)), (0, 1, 2, 3, 4), 4)
    if op.name == "conv2d_transpose":
        return LayerOperator(
            "TRANSPOSE_CONV", schema.TransposeConvOptionsT(**_sliding(op)), (2, 0, 1, 3)
        )
    if op.name == "depthwise_conv2d":
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=weights.shape[3], **_sliding(op))
        return LayerOperator("DEPTHWISE_CONV_2D", options, (0, 1, 2, 3), 3)
    return LayerOperator("CONV_2D", schema.Conv2DOptionsT(**_sliding(op)), (3, 0, 1, 2))


def _computed_weights(g: Subgraph, layer: LayerOperator, weights: int) -> int:
    of = g.types[weights]
    if layer.op == "DEPTHWISE_CONV_2D":
        return g.reshape(weights, (1, *of.shape[:2], of.shape[2] * of.shape[3]))
    if layer.op == "CONV_3D":
        return weights
    out = Type(tuple(of.shape[axis] for axis in layer.order), of.dtype)
    return g.add("TRANSPOSE", weights, g.constant(layer.order), out=out)


def _scales_as_stored(layer: LayerOperator, weights: Value, scales: NDArray[Any]) -> Any:
    """The weights' scales, along the stored axis. Shared weights may be scaled along any axis."""
    if layer.op == "DEPTHWISE_CONV_2D":  # It has the last two axes as one.
        scales = np.broadcast_to(scales, (1, 1, *weights.shape[2:]))
    stored = layer.stored(scales)
    return per_channel(
        stored, int(np.argmax(stored.shape)) if stored.size > 1 else layer.outputs_axis
    )


def stored_levels(g: Subgraph, layer: LayerOperator, weights: Value, *scales: Value) -> int:
    """Adds a layer's constant weights, of any dtype. An embedding table may share their bytes."""
    key = weights if layer.op == "FULLY_CONNECTED" else (weights, layer.op)
    grid = (_scales_as_stored(layer, weights, np.asarray(x.const)) for x in scales)
    return g.weight(key, layer.stored(np.asarray(weights.const)), *grid)


def bias_of(g: Subgraph, node: Node) -> int:
    """A layer's bias tensor. Plain and depthwise convolutions must have one, so they get zeros."""
    op = node.op
    if len(node.args) > 2:
        return g.read(node.args[2])
    must = op.name in ("conv2d", "grouped_conv2d", "depthwise_conv2d") and is_static(op.shape[-1:])
    return g.constant(np.zeros(op.shape[-1]), op.dtype) if must else NONE


def linear(g: Subgraph, node: Node) -> int:
    """Writes a product or a convolution in float32."""
    x, weights = node.args[:2]
    if (layer := layer_of(node)) is None:
        return _product(g, node)
    if packed := weights.made_by("unpack"):
        if (weights, layer.op) not in g.tensors:
            stored = stored_levels(g, layer, *packed.args)
            wide = Type(g.types[stored].shape, weights.dtype)
            g.tensors[weights, layer.op] = g.add("DEQUANTIZE", stored, out=wide)
        kernel = g.tensors[weights, layer.op]
        if packed.args[0].dtype == np.float16 and layer.op in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            return _halved_convolution(g, node, layer, kernel)
    elif weights.const is None:
        kernel = _computed_weights(g, layer, g.read(weights))
    else:
        kernel = stored_levels(g, layer, weights)
    operands = layer.operands(g, node, g.read(x), kernel, bias_of(g, node))
    return g.add(layer.op, *operands, options=layer.options)


def _halved_convolution(g: Subgraph, node: Node, layer: LayerOperator, kernel: int) -> int:
    """Gives float16 weights a float16 bias: ai-edge-litert 1.1 to 1.3 read it so in any case.

    A bias that float16 would spoil is added by an operator of its own.
    """
    x, weights, *given = node.args
    assert weights.node
    halves = np.asarray(weights.node.args[0].const)
    zeros = np.zeros(node.op.shape[-1], FLOAT32)
    bias = given[0].const if given else zeros
    spread = np.linalg.norm(halves.astype(FLOAT32)) / np.sqrt(zeros.size)
    is_fused = bias is not None and abs(bias).max() <= min(_MOST_HALVED_BIAS * spread, 6e4)
    stored = g.constant(bias if is_fused else zeros, np.float16)
    wide = g.add("DEQUANTIZE", stored, out=Type.of(zeros))
    if is_fused:
        return g.add(layer.op, g.read(x), kernel, wide, options=layer.options)
    layer.options.fusedActivationFunction = _ACTIVATIONS.NONE
    y = g.add(layer.op, g.read(x), kernel, wide, options=layer.options)
    return g.add("ADD", y, g.read(*given), options=schema.AddOptionsT(activation_of(node.op)))


def _product(g: Subgraph, node: Node) -> int:
    op, (a, b, *bias) = node.op, map(g.read, node.args)
    options = schema.BatchMatMulOptionsT(op["transpose_a"], op["transpose_b"])
    y = g.add("BATCH_MATMUL", a, b, options=options)
    if bias:
        return g.add("ADD", y, *bias, options=schema.AddOptionsT(activation_of(op)))
    return g.add(op["activation"].upper(), y) if op.params.get("activation") else y


def _pool(name: str) -> Callable[..., int]:
    def kernel(g: Subgraph, node: Node, x: int) -> int:
        height, width = node.op["window"]
        options = schema.Pool2DOptionsT(filterHeight=height, filterWidth=width, **_sliding(node.op))
        return g.add(name, x, options=options)

    return kernel


POOLS = {"max_pool": _pool("MAX_POOL_2D"), "avg_pool": _pool("AVERAGE_POOL_2D")}
