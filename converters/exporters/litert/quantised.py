"""Writes quantised layers as LiteRT operators. Each integer tensor carries its own grid."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from jaxcross.converters.exporters.litert import layers
from jaxcross.converters.exporters.litert.graph import NONE, Subgraph, per_channel
from jaxcross.converters.exporters.litert.kernels import KERNELS as FLOAT_KERNELS
from jaxcross.converters.exporters.litert.versions import INT8_PRODUCT, RESIZED_DYNAMIC_CONVOLUTION
from jaxcross.converters.ir.graph import Node, Type, is_static
from jaxcross.converters.ir.ops.quantised import BLOCK, Grid, inner_node
from jaxcross.converters.quantising.abilities import Abilities

_ON_LEVELS = """
    reshape transpose slice pad_edges max_pool avg_pool add sub mul relu relu6 logistic tanh
    softmax mean concatenate matmul
"""
_PLAIN = frozenset({"matmul", "conv2d", "depthwise_conv2d"})

ABILITIES = Abilities(
    levels=np.dtype(np.int8),
    static=_PLAIN | {"grouped_conv2d", "conv2d_transpose"},
    dynamic=_PLAIN,
    on_levels=frozenset(_ON_LEVELS.split()),
    outputs_first=True,
    lowest_weight=-127,
    int4_offset=0,
    fewest_int4_outputs=4,
)


def on_grid(tensor: Any, scale: float, zero: int) -> None:
    """Sets a tensor's scale and zero point."""
    tensor.quantization = schema.QuantizationParametersT(
        scale=np.array([scale], np.float32), zeroPoint=np.array([zero], np.int64)
    )


def _on(g: Subgraph, x: int, grid: Grid) -> int:
    on_grid(g.table.tensors[x], grid.scale, grid.zero)
    return x


def _levels(g: Subgraph, node: Node, index: int, grid: Grid) -> int:
    """The tensor of a quantised operand. Equal constants on different grids stay separate."""
    x = node.args[index]
    return _on(g, g.read(x) if x.const is None else g.weight((x, grid), x.const), grid)


def _make_unequal(grids: Any) -> None:
    """Moves one of many equal scales by a bit: TensorFlow Lite 2.14 would read them all as 0."""
    if (grids.scale == grids.scale[0]).all():
        grids.scale = np.append(np.nextafter(grids.scale[0], np.float32("inf")), grids.scale[1:])


def _layer(g: Subgraph, node: Node, x: int, bias: int) -> int:
    inner = inner_node(node, 0, 1)
    layer = layers.layer_of(inner)
    assert layer is not None
    if layer.op == "FULLY_CONNECTED":
        layer.options.asymmetricQuantizeInputs = node.op.name == "dynamic_layer"
    kernel = layers.stored_levels(g, layer, *node.args[1:3])
    if layer.op == "CONV_2D" and node.op.name == "dynamic_layer":
        _make_unequal(g.table.tensors[kernel].quantization)
        if not is_static(node.args[0].shape):
            g.parts.unused.add(RESIZED_DYNAMIC_CONVOLUTION)
    return g.add(layer.op, *layer.operands(g, inner, x, kernel, bias), options=layer.options)


def _static_layer(g: Subgraph, node: Node) -> int:
    given, (scales, sums) = node.op["input_grid"], (x.const for x in node.args[2:])
    assert scales is not None
    assert sums is not None
    steps = per_channel(scales.ravel() * np.float32(given.scale), 0)
    if given.dtype == np.int16:  # The kernel sums in its bias's dtype, and would overflow 32 bits.
        sums = sums.astype(np.int64)
    buffer = g.parts.buffer((node.args[3], sums.dtype), sums)
    bias = g.tensor(Type.of(sums), "constant", buffer=buffer, quantization=steps)
    return _on(g, _layer(g, node, _levels(g, node, 0, given), bias), node.op["grid"])


def _dynamic_layer(g: Subgraph, node: Node) -> int:
    bias = layers.bias_of(g, inner_node(node, 0, 1, *range(3, len(node.args))))
    return _layer(g, node, g.read(node.args[0]), bias)


def _int4_dense(g: Subgraph, node: Node) -> int:
    x, pairs, scales, *bias = node.args
    assert pairs.const is not None
    if (pairs, "int4") not in g.tensors:
        blocks = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(g.read(scales), NONE, BLOCK),
        )
        whole = Type((pairs.shape[0], pairs.shape[1] * BLOCK), np.dtype(ml_dtypes.int4))
        buffer = g.parts.buffer(pairs, pairs.const)
        g.tensors[pairs, "int4"] = g.tensor(whole, "constant", buffer=buffer, quantization=blocks)
    operands = g.read(x), g.tensors[pairs, "int4"], g.read(*bias) if bias else NONE
    y = g.add("FULLY_CONNECTED", *operands, options=schema.FullyConnectedOptionsT())
    # Without XNNPACK, ai-edge-litert 2.2 ignores an activation that is fused with this layer.
    return g.add(activation.upper(), y) if (activation := node.op.params.get("activation")) else y


def _on_levels(g: Subgraph, node: Node) -> int:
    inner, grid, grids = inner_node(node), node.op["grid"], node.op["grids"]
    xs: list[Any] = [
        _levels(g, node, index, own) if own else g.read(x)
        for index, (x, own) in enumerate(zip(node.args, grids, strict=True))
    ]
    if inner.op.name == "concatenate":  # CONCATENATION only copies, so it cannot rescale.
        xs = [
            x if own == grid else _on(g, g.add("QUANTIZE", x, out=g.types[x]), grid)
            for x, own in zip(xs, grids, strict=True)
        ]
    if inner.op.name == "matmul":
        g.parts.unused.add(INT8_PRODUCT)
        options = schema.BatchMatMulOptionsT(inner.op["transpose_a"], inner.op["transpose_b"])
        return _on(g, g.add("BATCH_MATMUL", *xs, options=options), grid)
    kernel = layers.POOLS.get(inner.op.name) or FLOAT_KERNELS[inner.op.name]
    return _on(g, kernel(g, inner, *xs), grid)


def _clamp_levels(g: Subgraph, node: Node) -> int:
    grid = node.op["grid"]
    y = _levels(g, node, 0, grid)
    for op, end, limit in zip(("MAXIMUM", "MINIMUM"), node.op["ends"], (-128, 127), strict=True):
        if end != limit:
            bound = _on(g, g.weight((end, grid), np.array([end], np.int8)), grid)
            y = _on(g, g.add(op, y, bound), grid)
    return y


# Unlike the float kernels, these read their operands themselves.
KERNELS: dict[str, Callable[[Subgraph, Node], int]] = {
    "quantise": lambda g, node: _on(g, g.add("QUANTIZE", g.read(*node.args)), node.op["grid"]),
    "dequantise": lambda g, node: g.add("DEQUANTIZE", _levels(g, node, 0, node.op["grid"])),
    "clamp_levels": _clamp_levels,
    "on_levels": _on_levels,
    "static_layer": _static_layer,
    "dynamic_layer": _dynamic_layer,
    "int4_dense": _int4_dense,
}
