"""Writes static int8 in QDQ form: float operators between DequantizeLinear and QuantizeLinear.

Every reader of ONNX takes that form, and fuses each such group into an integer kernel of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcross.converters.exporters.onnx import dense, layers
from jaxcross.converters.exporters.onnx.graph import OnnxGraph, element_type
from jaxcross.converters.exporters.onnx.kernels import KERNELS as FLOAT_KERNELS
from jaxcross.converters.ir.graph import FLOAT32, Array, Node, Value
from jaxcross.converters.ir.ops.quantised import Grid, inner_node
from jaxcross.converters.quantising.abilities import Abilities

_CONVOLUTIONS = frozenset({"conv2d", "grouped_conv2d", "conv3d"})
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
    is_plain = node.op.params.get("pinned") or _moved_without_end(g, *node.args)
    return (_by_arithmetic if is_plain else _dequantise)(g, x, grid)


def _moved_without_end(g: OnnxGraph, levels: Value) -> bool:
    """Whether ONNX Runtime 1.11 could keep swapping a DequantizeLinear with a transpose before it.

    It then refuses the file. That release takes only operator set 16.
    """
    maker = levels.made_by("on_levels")
    return g.opset == 16 and maker is not None and maker.op["inner"] == "transpose"


def _by_arithmetic(g: OnnxGraph, x: str, grid: Grid) -> str:
    wide = g.add("Cast", x, to=element_type(FLOAT32), named=False)
    centred = g.add("Sub", wide, g.constant(grid.zero, FLOAT32), named=False)
    return g.add("Mul", centred, g.constant(grid.scale, FLOAT32), named=False)


def _takes_levels(node: Node) -> bool:
    """Whether Clip and Pad may read levels with no conversions around them, as is faster."""
    return node.op.dtype == np.uint8 and not node.op.params.get("only_qdq")


def _clipped(g: OnnxGraph, node: Node, y: str, ends: tuple[int, int]) -> str:
    grid = node.op["grid"]
    if _takes_levels(node):
        return g.add("Clip", y, *(g.constant(end, grid.dtype) for end in ends))
    limits = (g.constant(end, FLOAT32) for end in grid.numbers(np.array(ends)))
    return _quantise(g, g.add("Clip", _dequantise(g, y, grid), *limits), grid)


def _rectified(g: OnnxGraph, node: Node, y: str, grid: Grid) -> str:
    """Clips a static layer's levels for its activation, unless its grid already does that."""
    activation, limits = node.op.params.get("activation"), np.iinfo(grid.dtype)
    six = grid.zero + round(6 / grid.scale)
    ends = grid.zero, min(limits.max, six) if activation == "relu6" else limits.max
    return _clipped(g, node, y, ends) if activation and ends != (limits.min, limits.max) else y


def _by_channel(g: OnnxGraph, levels: str, scales: Array, zero: np.integer[Any], axis: int) -> str:
    """Dequantises a constant. The specification wants as many zero points as there are scales."""
    grids = g.constant(scales, FLOAT32), g.constant(np.full(scales.shape, zero), zero.dtype)
    return g.add("DequantizeLinear", levels, *grids, axis=axis, named=False)


def _static_layer(g: OnnxGraph, node: Node) -> str:
    op, is_dense = node.op, node.op["inner"] == "matmul"
    (levels, scales, zero), given, grid = dense.weights_of(g, node), op["input_grid"], op["grid"]
    x = _dequantise(g, g.read(node.args[0]), given)
    weights = _by_channel(g, levels, scales, zero, axis=int(is_dense and not op["transpose_b"]))
    sum_steps = g.constant(scales * np.float32(given.scale), FLOAT32)
    bias = g.add("DequantizeLinear", g.read(node.args[3]), sum_steps, axis=0, named=False)
    attributes = {"transB": int(op["transpose_b"])} if is_dense else layers.convolving(node)
    y = g.add("Gemm" if is_dense else "Conv", x, weights, bias, **attributes)
    if grid is None:
        return layers.activated(g, op.params.get("activation"), y)
    return _rectified(g, node, _quantise(g, y, grid), grid)


def _on_levels(g: OnnxGraph, node: Node) -> str:
    inner, grid = inner_node(node), node.op["grid"]
    if inner.op.name == "pad_edges" and _takes_levels(node):
        fill = g.constant(grid.zero, grid.dtype)
        return FLOAT_KERNELS["pad_edges"](g, inner, g.read(node.args[0]), fill)
    floats = []
    for x, own in zip(node.args, node.op["grids"], strict=True):
        widen = _by_arithmetic if _moved_without_end(g, x) else _dequantise
        floats.append(widen(g, g.read(x), own) if own else g.read(x))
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
    "clamp_levels": lambda g, n: _clipped(g, n, g.read(*n.args), n.op["ends"]),
    "unpack": _unpack,
    "on_levels": _on_levels,
    "static_layer": _static_layer,
    "dynamic_layer": dense.dynamic_layer,
    "int4_dense": dense.int4_dense,
}
