"""Rules that take the place of those of tf2onnx 1.17 that change a result.

It compares integers as floats, takes their maximum as floats, rounds their floored quotient towards
zero, and selects by multiplying, which spreads a NaN from the side not chosen.
"""

from __future__ import annotations

from typing import Any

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
        elif node.type == "FloorDiv":
            _floor_div(graph, node)
    return list(graph.get_nodes())


def _floor_div(graph: Any, node: Any) -> None:
    """The lowering divides only integers this way. ONNX's `Mod` takes the divisor's sign."""
    x, y = node.input
    towards_zero = _make(graph, "Div", x, y)
    rest = _make(graph, "Sub", x, _make(graph, "Mul", towards_zero, y))
    exact = _make(graph, "Equal", rest, _make(graph, "Mod", x, y))
    too_high = _make(graph, "Cast", _make(graph, "Not", exact), to=graph.get_dtype(x))
    _become(graph, node, "Sub", [towards_zero, too_high])


def _make(graph: Any, op: str, *inputs: str, **attributes: Any) -> str:
    return str(graph.make_node(op, list(inputs), attr=attributes).output[0])


def _become(graph: Any, node: Any, op: str, inputs: list[str]) -> None:
    node.type = op
    node.skip_conversion = True
    graph.replace_inputs(node, list(inputs))
