"""Writes the dense layers that round their input at each call: dynamic int8, and int4."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jaxcross.converters.exporters.onnx import layers
from jaxcross.converters.exporters.onnx.graph import OnnxGraph, element_type
from jaxcross.converters.ir.graph import FLOAT32, Array, Node
from jaxcross.converters.ir.ops.quantised import BLOCK


def weights_of(g: OnnxGraph, node: Node) -> tuple[str, Array, np.integer[Any]]:
    """A layer's levels, scales and zero point. If sums could saturate, the levels are unsigned."""
    levels, scales = node.args[1].const, node.args[2].const
    assert levels is not None
    assert scales is not None
    if not node.op["saturates"]:
        return g.read(node.args[1]), scales.ravel(), np.int8(0)
    unsigned = g.weight((node.args[1], "unsigned"), levels.view(np.uint8) ^ 128)
    return unsigned, scales.ravel(), np.uint8(128)


def _rounded_by_row(g: OnnxGraph, x: str) -> tuple[str, str, str]:
    """Rounds each row of a matrix to a grid of its own. Layers that read one matrix share this.

    Returns the levels, a column of each row's scale, and two columns: the number that level 0 of
    the row stands for, and 1. QuantizeLinear could take a scale for each row itself, but if the
    number of rows is symbolic, OpenVINO 2026.5 applies those to the columns.
    """
    keys = [("rounded by row", x, index) for index in range(3)]
    if keys[0] not in g.tensors:
        add, one = functools.partial(g.add, named=False), g.constant(1, FLOAT32)
        high, low = (layers.reduced(g, op, x, [1], keep=True) for op in ("ReduceMax", "ReduceMin"))
        high = add("Max", high, g.constant(1e-30, FLOAT32))
        low = add("Min", low, g.constant(0, FLOAT32))
        scale = add("Div", add("Sub", high, low), g.constant(255, FLOAT32))
        first = add("Round", add("Div", low, scale))
        steps = add("Sub", add("Mul", x, add("Reciprocal", scale)), first)
        parts = (
            add("QuantizeLinear", steps, one, g.constant(0, np.uint8)),
            scale,
            add("Pad", add("Mul", first, scale), g.constant([0, 0, 0, 1]), one),
        )
        g.tensors.update(zip(keys, parts, strict=True))
    return g.tensors[keys[0]], g.tensors[keys[1]], g.tensors[keys[2]]


def _integer_product(g: OnnxGraph, node: Node, x: str, scale: str, zero: str) -> str:
    """Multiplies levels by a layer's weights, in the spelling that ONNX Runtime fuses."""
    levels, scales, offset = weights_of(g, node)
    zeros = [zero, g.constant(offset, offset.dtype)] if offset else [zero]
    sums = g.add("MatMulInteger", x, levels, *zeros)
    floats = g.add("Cast", sums, to=element_type(FLOAT32), named=False)
    steps = g.add("Mul", scale, g.constant(scales, FLOAT32), named=False)
    return g.add("Mul", floats, steps, named=False)


def dynamic_layer(g: OnnxGraph, node: Node) -> str:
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


def _block_scales(g: OnnxGraph, node: Node) -> str:
    """The float32 scales, from operators that the runtime folds as it loads.

    With `byte_scales`, each is stored in 8 bits, as a share of its row's largest. That error is
    a twentieth of the weights' own.
    """
    stored = node.args[2]
    if not node.op.params.get("byte_scales"):
        return g.add("Cast", g.read(stored), to=element_type(FLOAT32), named=False)
    scales = np.asarray(stored.const)
    largest = abs(scales).max(1, keepdims=True)
    shares = np.rint(scales.astype(FLOAT32) / np.where(largest, largest, 1) * 127).astype(np.int8)
    parts = g.weight((stored, "shares"), shares), g.weight((stored, "largest"), largest)
    whole = g.add("Mul", *(g.cast(part, FLOAT32) for part in parts), named=False)
    return g.add("Div", whole, g.constant(127, FLOAT32), named=False)


def int4_dense(g: OnnxGraph, node: Node) -> str:
    x, pairs, _, *bias = map(g.read, node.args)
    scales = _block_scales(g, node)
    y = g.add(
        "MatMulNBits",
        *(x, pairs, scales),
        domain="com.microsoft",
        K=int(node.args[0].shape[1]),
        N=node.args[1].shape[0],
        bits=4,
        block_size=BLOCK,
        accuracy_level=4,  # The input is rounded to int8, block by block.
    )
    # Before 1.19, MatMulNBits takes no bias. Later releases fuse this with it.
    y = g.add("Add", y, *bias, named=False) if bias else y
    return layers.activated(g, node.op.params.get("activation"), y)
