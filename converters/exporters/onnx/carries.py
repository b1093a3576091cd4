"""Keeps OpenVINO from computing one of a loop's carries in the buffer of another.

OpenVINO 2026.5 runs an elementwise op in place, also on a view of a carry. If the result is
another carry, the next step overwrites it before it has been read, with no error.
"""

from __future__ import annotations

from collections.abc import Sequence

from jaxcross.converters.exporters.onnx.graph import OnnxGraph
from jaxcross.converters.ir.graph import BOOL, Block, Value
from jaxcross.converters.ir.ops import ELEMENTWISE

_VIEWS = frozenset({"reshape", "slice", "take", "transpose"})


def unaliased(g: OnnxGraph, body: Block, params: Sequence[str], carried: int) -> list[str]:
    """Returns the tensors of a body's parameters, with a copy of each carry that is at risk."""
    buffers = _viewed_params(body)
    at_risk = {
        param
        for own, result in zip(body.params[:carried], body.results, strict=False)
        for param in buffers.get(result, ())
        if param is not own and param in body.params[:carried]
    }

    def copy(x: str, param: Value) -> str:
        # OpenVINO would remove an Identity.
        return g.add("And" if param.dtype == BOOL else "Max", x, x, named=False)

    pairs = zip(params, body.params, strict=True)
    return [copy(x, param) if param in at_risk else x for x, param in pairs]


def _viewed_params(body: Block) -> dict[Value, set[Value]]:
    """Maps values to the parameters in whose buffers they may be computed."""
    buffers: dict[Value, set[Value]] = {}
    for node in body.nodes:
        if node.op.name in _VIEWS or node.op.name in ELEMENTWISE:
            found = buffers[node.outs[0]] = {p for x in node.args for p in buffers.get(x, ())}
            if node.op.name in _VIEWS and node.args[0] in body.params:
                found.add(node.args[0])
    return buffers
