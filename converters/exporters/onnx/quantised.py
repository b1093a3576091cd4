"""Layers in few bits as ONNX operators, in the forms for which ONNX Runtime has integer kernels."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jaxcross.converters.exporters.onnx import layers
from jaxcross.converters.exporters.onnx.graph import Graph, element_type
from jaxcross.converters.exporters.onnx.kernels import KERNELS as FLOAT_KERNELS
from jaxcross.converters.ir.graph import FLOAT32, Node
from jaxcross.converters.ir.ops.quantised import BLOCK, Grid, inner_node
from jaxcross.converters.quantising.abilities import Abilities

_CONVOLUTIONS = frozenset({"conv2d", "grouped_conv2d", "conv3d"})
# These take uint8 as it is. The others stand between conversions, which the runtime fuses.
_MOVES = frozenset({"reshape", "transpose", "slice", "pad_edges", "max_pool"})
_FUSED = {"add", "mul", "relu", "relu6", "avg_pool", "logistic", "softmax", "concatenate", "matmul"}

ABILITIES = Abilities(
    levels=np.dtype(np.uint8),
    static=_CONVOLUTIONS | {"matmul"},
    dynamic=_CONVOLUTIONS | {"matmul"},
    on_levels=_MOVES | _FUSED | {"mean"},
    float_dense=True,
    sums_pairs=True,
    int4_offset=8,
    pads_blocks=True,
    signed_scales=True,
)


def _of_grid(g: Graph, grid: Grid) -> tuple[str, str]:
    return g.constant(grid.scale, FLOAT32), g.constant(grid.zero, grid.dtype)


def _quantise(g: Graph, x: str, grid: Grid) -> str:
    return g.add("QuantizeLinear", x, *_of_grid(g, grid), named=False)


def _dequantise(g: Graph, x: str, grid: Grid) -> str:
    return g.add("DequantizeLinear", x, *_of_grid(g, grid), named=False)


def _weights(g: Graph, node: Node) -> tuple[str, str, str]:
    """Levels, scales and the zero. Unsigned levels take a slower kernel that cannot saturate."""
    levels, scales = node.args[1].const, node.args[2].const
    assert levels is not None
    assert scales is not None
    vector = g.constant(scales.ravel(), FLOAT32)
    if not node.op["saturates"]:
        return g.read(node.args[1]), vector, g.constant(0, np.int8)
    unsigned = g.weight((node.args[1], "unsigned"), levels.view(np.uint8) ^ 128)
    return unsigned, vector, g.constant(128, np.uint8)


def _rectified(g: Graph, node: Node, y: str, grid: Grid) -> str:
    """A layer's activation, where its grid does not see to it."""
    activation, last = node.op.params.get("activation"), grid.zero + round(6 / grid.scale)
    last = min(255, last) if activation == "relu6" else 255
    if not activation or (grid.zero, last) == (0, 255):
        return y
    return g.add("Clip", y, g.constant(grid.zero, np.uint8), g.constant(last, np.uint8))


def _static_layer(g: Graph, node: Node) -> str:
    op, x, bias = node.op, g.read(node.args[0]), g.read(node.args[3])
    (levels, scales, zero), given, grid = _weights(g, node), op["input_grid"], op["grid"]
    if op["inner"] != "matmul":
        inputs = x, *_of_grid(g, given), levels, scales, zero, *_of_grid(g, grid), bias
        return _rectified(g, node, g.add("QLinearConv", *inputs, **layers.convolving(node)), grid)
    count, steps = op.shape[1], np.asarray(node.args[2].const).ravel()
    zeros = g.constant(
        *((np.full(count, 128), np.uint8) if op["saturates"] else (np.zeros(count), np.int8))
    )
    weights = g.add("DequantizeLinear", levels, scales, zeros, axis=1, named=False)
    sum_steps = g.constant(steps * np.float32(given.scale), FLOAT32)
    added = g.add("DequantizeLinear", bias, sum_steps, axis=0, named=False)
    y = g.add("Gemm", _dequantise(g, x, given), weights, added)
    if grid is None:
        return layers.activated(g, op.params.get("activation"), y)
    return _rectified(g, node, _quantise(g, y, grid), grid)


def _dynamic_layer(g: Graph, node: Node) -> str:
    op, x, bias = node.op, g.read(node.args[0]), [g.read(each) for each in node.args[3:]]
    levels, scales, zero = _weights(g, node)
    if op["by_row"]:
        largest = layers.reduced(g, "ReduceMax", g.add("Abs", x, named=False), [1], keep=True)
        sizes = g.add("Max", largest, g.constant(1e-30, FLOAT32), named=False)
        x = g.add("Div", x, sizes, named=False)
    narrow, step, middle = g.add_many("DynamicQuantizeLinear", [x], 3, {}, named=False)
    zeros = [middle, zero] if op["saturates"] else [middle]
    if op["inner"] == "matmul":
        sums = g.add("MatMulInteger", narrow, levels, *zeros)
    else:
        sums = g.add("ConvInteger", narrow, levels, *zeros, **layers.convolving(node))
        along = g.constant([-1, *[1] * (len(op.shape) - 2)])
        scales, *bias = (g.add("Reshape", vector, along, named=False) for vector in (scales, *bias))
    floats = g.add("Cast", sums, to=element_type(FLOAT32), named=False)
    y = g.add("Mul", floats, g.add("Mul", step, scales, named=False), named=False)
    y = g.add("Mul", y, sizes, named=False) if op["by_row"] else y
    y = g.add("Add", y, *bias, named=False) if bias else y
    return layers.activated(g, op.params.get("activation"), y)


def _int4_dense(g: Graph, node: Node) -> str:
    x, pairs, scales, *bias = map(g.read, node.args)
    outputs, blocks = node.args[2].shape
    # The runtime folds these two as it loads. A table of embeddings may be the same bytes.
    pairs = g.add("Reshape", pairs, g.constant([outputs, blocks, BLOCK // 2]), named=False)
    scales = g.add("Cast", scales, to=element_type(FLOAT32), named=False)
    y = g.add(
        "MatMulNBits",
        *(x, pairs, scales, *(["", "", *bias] if bias else [])),
        domain="com.microsoft",
        K=int(node.args[0].shape[1]),
        N=outputs,
        bits=4,
        block_size=BLOCK,
        accuracy_level=4,  # The input is rounded to int8, block by block.
    )
    return layers.activated(g, node.op.params.get("activation"), y)


def _on_levels(g: Graph, node: Node) -> str:
    inner, grid = inner_node(node), node.op["grid"]
    kind = inner.op.params.get("layer", inner.op.name)
    if kind in _MOVES:
        fill = [g.constant(grid.zero, grid.dtype)] if kind == "pad_edges" else []
        return FLOAT_KERNELS[inner.op.name](g, inner, g.read(node.args[0]), *fill)
    pairs = zip(map(g.read, node.args), node.op["grids"], strict=True)
    floats = [_dequantise(g, x, own) if own else x for x, own in pairs]
    return _quantise(g, FLOAT_KERNELS[inner.op.name](g, inner, *floats), grid)


def _unpack(g: Graph, node: Node) -> str:
    """In operators that the runtime folds as it loads, which it does not for DequantizeLinear."""
    levels, *scales = map(g.read, node.args)
    wide = g.add("Cast", levels, to=element_type(FLOAT32), named=False)
    return g.add("Mul", wide, *scales, named=False) if scales else wide


# Unlike a float kernel, each reads the operands that it needs.
KERNELS: dict[str, Callable[[Graph, Node], str]] = {
    "quantise": lambda g, node: _quantise(g, g.read(*node.args), node.op["grid"]),
    "dequantise": lambda g, node: _dequantise(g, g.read(*node.args), node.op["grid"]),
    "clamp_levels": lambda g, node: g.add(
        "Clip", g.read(*node.args), *(g.constant(end, np.uint8) for end in node.op["ends"])
    ),
    "unpack": _unpack,
    "on_levels": _on_levels,
    "static_layer": _static_layer,
    "dynamic_layer": _dynamic_layer,
    "int4_dense": _int4_dense,
}
