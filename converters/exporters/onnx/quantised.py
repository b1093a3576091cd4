"""Writes quantised layers in the forms for which ONNX Runtime has integer kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from jaxcross.converters.exporters.onnx import layers
from jaxcross.converters.exporters.onnx.graph import OnnxGraph, element_type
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
    # ConvInteger has one range for the whole batch, and is several times slower than a float Conv.
    dynamic=frozenset({"matmul"}),
    on_levels=_MOVES | _FUSED | {"mean"},
    fewest_dynamic=1024,
    float_dense=True,
    sums_pairs=True,
    int4_offset=8,
    pads_blocks=True,
    moves_conversions=True,
    signed_scales=True,
)


def _of_grid(g: OnnxGraph, grid: Grid) -> tuple[str, str]:
    return g.constant(grid.scale, FLOAT32), g.constant(grid.zero, grid.dtype)


def _quantise(g: OnnxGraph, x: str, grid: Grid) -> str:
    return g.add("QuantizeLinear", x, *_of_grid(g, grid), named=False)


def _dequantise(g: OnnxGraph, x: str, grid: Grid) -> str:
    return g.add("DequantizeLinear", x, *_of_grid(g, grid), named=False)


def _to_floats(g: OnnxGraph, node: Node) -> str:
    """Writes a `dequantise`, as plain arithmetic if it is pinned.

    ONNX Runtime 1.32 moves a DequantizeLinear past reshapes, transposes and slices, and aborts if
    the body of a loop or branch reads their result. Before a layer that is to compute in floats,
    it rounds the layer's weights itself, with sums that saturate. Plain arithmetic is left alone.
    """
    x, grid = g.read(*node.args), node.op["grid"]
    if not node.op.params.get("pinned"):
        return _dequantise(g, x, grid)
    wide = g.add("Cast", x, to=element_type(FLOAT32), named=False)
    centred = g.add("Sub", wide, g.constant(grid.zero, FLOAT32), named=False)
    return g.add("Mul", centred, g.constant(grid.scale, FLOAT32), named=False)


def _weights(g: OnnxGraph, node: Node) -> tuple[str, str, str]:
    """A layer's levels, scales and zero point. If sums could saturate, the levels are unsigned."""
    levels, scales = node.args[1].const, node.args[2].const
    assert levels is not None
    assert scales is not None
    vector = g.constant(scales.ravel(), FLOAT32)
    if not node.op["saturates"]:
        return g.read(node.args[1]), vector, g.constant(0, np.int8)
    unsigned = g.weight((node.args[1], "unsigned"), levels.view(np.uint8) ^ 128)
    return unsigned, vector, g.constant(128, np.uint8)


def _rectified(g: OnnxGraph, node: Node, y: str, grid: Grid) -> str:
    """Clips a static layer's levels for its activation, unless its grid already does that."""
    activation, last = node.op.params.get("activation"), grid.zero + round(6 / grid.scale)
    last = min(255, last) if activation == "relu6" else 255
    if not activation or (grid.zero, last) == (0, 255):
        return y
    return g.add("Clip", y, g.constant(grid.zero, np.uint8), g.constant(last, np.uint8))


def _static_layer(g: OnnxGraph, node: Node) -> str:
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


def _rounded_by_row(g: OnnxGraph, x: str) -> tuple[str, str, str]:
    """Rounds each row of a matrix to a grid of its own. Layers that read one matrix share this.

    Returns the levels, a column of each row's scale, and two columns: the number that level 0 of
    the row stands for, and 1.
    """
    keys = [("rounded by row", x, index) for index in range(3)]
    if keys[0] not in g.tensors:
        add, axis = functools.partial(g.add, named=False), g.constant([1])
        high, low = (layers.reduced(g, op, x, [1], keep=False) for op in ("ReduceMax", "ReduceMin"))
        high = add("Max", high, g.constant(1e-30, FLOAT32))
        low = add("Min", low, g.constant(0, FLOAT32))
        scale = add("Div", add("Sub", high, low), g.constant(255, FLOAT32))
        first = add("Round", add("Div", low, scale))
        zero = add("Cast", add("Neg", first), to=element_type(np.uint8))
        lowest = add("Unsqueeze", add("Mul", first, scale), axis)
        parts = (
            add("QuantizeLinear", x, scale, zero, axis=0),
            add("Unsqueeze", scale, axis),
            add("Pad", lowest, g.constant([0, 0, 0, 1]), g.constant(1, FLOAT32)),
        )
        g.tensors.update(zip(keys, parts, strict=True))
    return g.tensors[keys[0]], g.tensors[keys[1]], g.tensors[keys[2]]


def _integer_product(g: OnnxGraph, node: Node, x: str, scale: str, zero: str) -> str:
    """Multiplies levels by a layer's weights, in the spelling that ONNX Runtime fuses."""
    levels, scales, weights_zero = _weights(g, node)
    sums = g.add(
        "MatMulInteger", x, levels, zero, *([weights_zero] if node.op["saturates"] else [])
    )
    floats = g.add("Cast", sums, to=element_type(FLOAT32), named=False)
    return g.add("Mul", floats, g.add("Mul", scale, scales, named=False), named=False)


def _dynamic_layer(g: OnnxGraph, node: Node) -> str:
    """A dense layer in which no row of the input has any effect on another.

    DynamicQuantizeLinear finds one range for all rows, so it serves only a single row. For more,
    MatMulInteger takes no zero point by row, so a Gemm adds what the zero points come to, along
    with the bias. That must not be an Add: ONNX Runtime would fuse it in before the rows' scales.
    """
    x, levels, scales, *bias = node.args
    if x.shape[0] == 1:
        rounded = g.add_many("DynamicQuantizeLinear", [g.read(x)], 3, {}, named=False)
        y = _integer_product(g, node, *rounded)
    else:
        narrow, scale, offsets = _rounded_by_row(g, g.read(x))
        y = _integer_product(g, node, narrow, scale, g.constant(0, np.uint8))
        totals = np.asarray(levels.const).sum(0) * np.asarray(scales.const).ravel()
        known = bias.pop().const if bias and bias[0].const is not None else 0
        added = g.constant(np.broadcast_arrays(totals, np.asarray(known).ravel()), FLOAT32)
        y = g.add("Gemm", offsets, added, y, named=False)
    y = g.add("Add", y, *map(g.read, bias), named=False) if bias else y
    return layers.activated(g, node.op.params.get("activation"), y)


def _int4_dense(g: OnnxGraph, node: Node) -> str:
    x, pairs, scales, *bias = map(g.read, node.args)
    outputs, blocks = node.args[2].shape
    # The runtime folds these two as it loads. A table of embeddings may be the same bytes.
    pairs = g.add("Reshape", pairs, g.constant([outputs, blocks, BLOCK // 2]), named=False)
    scales = g.add("Cast", scales, to=element_type(FLOAT32), named=False)
    y = g.add(
        "MatMulNBits",
        *(x, pairs, scales),
        domain="com.microsoft",
        K=int(node.args[0].shape[1]),
        N=outputs,
        bits=4,
        block_size=BLOCK,
        accuracy_level=4,  # The input is rounded to int8, block by block.
    )
    # Before 1.19, MatMulNBits takes no bias. Later releases fuse this with it.
    y = g.add("Add", y, *bias, named=False) if bias else y
    return layers.activated(g, node.op.params.get("activation"), y)


def _on_levels(g: OnnxGraph, node: Node) -> str:
    inner, grid = inner_node(node), node.op["grid"]
    kind = inner.op.params.get("layer", inner.op.name)
    if kind in _MOVES:
        fill = [g.constant(grid.zero, grid.dtype)] if kind == "pad_edges" else []
        return FLOAT_KERNELS[inner.op.name](g, inner, g.read(node.args[0]), *fill)
    pairs = zip(map(g.read, node.args), node.op["grids"], strict=True)
    floats = [_dequantise(g, x, own) if own else x for x, own in pairs]
    return _quantise(g, FLOAT_KERNELS[inner.op.name](g, inner, *floats), grid)


def _unpack(g: OnnxGraph, node: Node) -> str:
    """Widens weights with operators that the runtime folds as it loads, unlike DequantizeLinear."""
    levels, *scales = map(g.read, node.args)
    wide = g.add("Cast", levels, to=element_type(FLOAT32), named=False)
    return g.add("Mul", wide, *scales, named=False) if scales else wide


# Unlike the float kernels, these read their operands themselves.
KERNELS: dict[str, Callable[[OnnxGraph, Node], str]] = {
    "quantise": lambda g, node: _quantise(g, g.read(*node.args), node.op["grid"]),
    "dequantise": _to_floats,
    "clamp_levels": lambda g, node: g.add(
        "Clip", g.read(*node.args), *(g.constant(end, np.uint8) for end in node.op["ends"])
    ),
    "unpack": _unpack,
    "on_levels": _on_levels,
    "static_layer": _static_layer,
    "dynamic_layer": _dynamic_layer,
    "int4_dense": _int4_dense,
}
