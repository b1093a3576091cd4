"""Recurrent layers as ONNX operators, which have an axis more, for the direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jaxcross.converters.exporters.onnx.graph import OnnxGraph
from jaxcross.converters.ir.graph import FLOAT32, Node


def _layer(g: OnnxGraph, node: Node, x: str, *rest: str) -> Sequence[str]:
    # OpenVINO 2026.5 turns every transpose of the layer's input into a reshape, also one that
    # another node reads. So the layer gets an input of its own, by a clip whose limit no other
    # has: equal nodes would be merged.
    limit = 1e25 * (1 + len(g.tensors))
    x = g.add("Clip", x, *(g.constant(end, FLOAT32) for end in (-limit, limit)), named=False)
    first_axis = g.constant([0])
    operands = [g.add("Unsqueeze", each, first_axis, named=False) for each in rest]
    inputs, attributes = [x, *operands[:3], "", *operands[3:]], {"hidden_size": node.op.shape[2]}
    if node.op.name == "gru":
        attributes["linear_before_reset"] = int(node.op["resets_after"])
    count = 3 if node.op.name == "lstm" else 1
    hidden, *last = g.add_many(node.op.name.upper(), inputs, count, attributes)
    cell = [g.add("Squeeze", y, first_axis, named=False) for y in last[1:]]
    return [g.add("Squeeze", hidden, g.constant([1]), named=False), *cell]


KERNELS: dict[str, Callable[..., Sequence[str]]] = {"gru": _layer, "lstm": _layer}
