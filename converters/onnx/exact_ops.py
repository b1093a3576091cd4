"""Rules that take the place of those of tf2onnx 1.17 that change a result.

It compares and ranks integers as floats, takes their maximum as floats, rounds their floored
quotient towards zero, rounds a float remainder, and selects by multiplying, which spreads a NaN
from the side not chosen.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

# ONNX has had each of these, for every type that the lowering uses it with, since opset 12.
_SAME = {
    "Less": "Less",
    "LessEqual": "LessOrEqual",
    "Greater": "Greater",
    "GreaterEqual": "GreaterOrEqual",
    "Equal": "Equal",
    "Maximum": "Max",
    "Minimum": "Min",
    "SelectV2": "Where",
}


def rewrite(graph: Any, nodes: list[Any]) -> list[Any]:
    """A `custom_rewriter` for tf2onnx. It runs before tf2onnx's own rules."""
    for node in list(nodes):
        if node.skip_conversion:
            continue
        if node.type in _SAME:
            _become(graph, node, _SAME[node.type], node.input)
        elif node.type == "NotEqual":
            _become(graph, node, "Not", [_make(graph, "Equal", *node.input)])
        elif node.type == "FloorDiv" and graph.opset >= 18 and _are_powers_of_two(node.inputs[1]):
            _shift_right(graph, node)
        elif node.type == "FloorMod":
            # The lowering takes only the remainder of floats that are not negative this way.
            _become(graph, node, "Mod", node.input)
            node.set_attr("fmod", 1)
        elif node.type == "FloorDiv":
            _floor_div(graph, node)
        elif node.type == "TopKV2":
            _top_k(graph, node)
    return list(graph.get_nodes())


def _floor_div(graph: Any, node: Any) -> None:
    """The lowering divides only integers this way. ONNX's `Mod` takes the divisor's sign."""
    x, y = node.input
    towards_zero = _make(graph, "Div", x, y)
    rest = _make(graph, "Sub", x, _make(graph, "Mul", towards_zero, y))
    exact = _make(graph, "Equal", rest, _make(graph, "Mod", x, y))
    too_high = _make(graph, "Cast", _make(graph, "Not", exact), to=graph.get_dtype(x))
    _become(graph, node, "Sub", [towards_zero, too_high])


def _top_k(graph: Any, node: Any) -> None:
    x, k = node.input
    one = graph.make_const(f"{node.name}/shape", np.array([1], np.int64)).output[0]
    count = _make(graph, "Reshape", _make(graph, "Cast", k, to=TensorProto.INT64), one)
    dtypes = [graph.get_dtype(x), TensorProto.INT64]
    ranked = graph.make_node(
        "TopK", [x, count], output_count=2, shapes=node.output_shapes, dtypes=dtypes
    )
    outputs = list(zip(node.output, node.output_shapes, node.output_dtypes, strict=True))
    graph.remove_node(node.name)
    for source, (name, shape, dtype) in zip(ranked.output, outputs, strict=True):
        graph.make_node(
            "Cast", [source], {"to": dtype}, outputs=[name], shapes=[shape], dtypes=[dtype]
        )


def _are_powers_of_two(node: Any) -> bool:
    if not node.is_const():
        return False
    values = node.get_tensor_value(as_list=False)
    return bool(((values > 0) & (values & (values - 1) == 0)).all())


def _shift_right(graph: Any, node: Any) -> None:
    """Half a word at a time, since OpenVINO 2026.5 divides and shifts integers as float32."""
    x, y = node.input
    divisor = node.inputs[1].get_tensor_value(as_list=False)
    if divisor.ndim == 0 and divisor == 1:
        _become(graph, node, "Identity", [x])
        return
    halves = []
    for name, half in (("low", 0xFFFF), ("high", ~0xFFFF)):
        mask = graph.make_const(f"{node.name}/{name}", np.asarray(-divisor & half, divisor.dtype))
        halves.append(_make(graph, "Div", _make(graph, "BitwiseAnd", x, mask.output[0]), y))
    _become(graph, node, "Add", halves)


def _make(graph: Any, op: str, *inputs: str, **attributes: Any) -> str:
    return str(graph.make_node(op, list(inputs), attr=attributes).output[0])


def _become(graph: Any, node: Any, op: str, inputs: list[str]) -> None:
    node.type = op
    node.skip_conversion = True
    graph.replace_inputs(node, list(inputs))
