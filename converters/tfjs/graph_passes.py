"""Readying a graph for TensorFlow.js: pruning, fusing, and naming tensors as it expects.

This stands in for `optimize_graph` of tensorflowjs 4.22, which is not safe for general graphs.
It takes any sum after a product for a bias, which the wasm back end then refuses. It fuses a
depthwise convolution whose result is also used elsewhere, which changes that result. On CPUs
where oneDNN is on, it fuses activations that TensorFlow.js does not have. And its Grappler
passes rewrite arithmetic inexactly. The lowering has folded the constants already.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

_FUSED = {
    "Conv2D": "_FusedConv2D",
    "MatMul": "_FusedMatMul",
    "DepthwiseConv2dNative": "FusedDepthwiseConv2dNative",
}
_ACTIVATIONS = ("Relu", "Relu6")


def prepare(graph: Any, kept: list[str]) -> None:
    """Rewrites a `GraphDef` in place, keeping the tensors named."""
    _simplify(graph.node, kept)
    for function in graph.library.function:
        _simplify(function.node_def, list(function.ret.values()))
        function.control_ret.clear()
        del function.signature.control_output[:]
        _rename_tensors(function)


def _node_name(tensor: str) -> str:
    return tensor.partition(":")[0]


def _simplify(nodes: Any, kept: list[str]) -> None:
    for node in nodes:
        # The program is pure, so the order that control inputs impose means nothing.
        node.input[:] = [name for name in node.input if not name.startswith("^")]
        for name in [name for name in node.attr if name.startswith("_")]:
            del node.attr[name]
    _prune(nodes, kept)
    _fuse(nodes, kept)
    _prune(nodes, kept)


def _prune(nodes: Any, kept: list[str]) -> None:
    inputs = {node.name: node.input for node in nodes}
    live: set[str] = set()
    pending = list(kept)
    while pending:
        name = _node_name(pending.pop())
        if name not in live:
            live.add(name)
            pending.extend(inputs.get(name, ()))
    for index in reversed(range(len(nodes))):
        if nodes[index].name not in live:
            del nodes[index]


def _fuse(nodes: Any, kept: list[str]) -> None:
    """Makes one node, in the place of the last, of a product, its bias and its activation."""
    by_name = {node.name: node for node in nodes}
    uses = Counter(_node_name(name) for node in nodes for name in node.input)
    uses.update(map(_node_name, kept))

    def sole_source(node: Any) -> Any:
        name = _node_name(node.input[0])
        return by_name.get(name) if uses[name] == 1 else None

    def absorb(node: Any, source: Any, op: str) -> None:
        step = node.op.encode()
        node.op = op
        node.input[:] = [*source.input, *node.input[1:]]
        for name, value in source.attr.items():
            node.attr[name].CopyFrom(value)
        node.attr["num_args"].i = 1
        node.attr["fused_ops"].list.s.append(step)

    for node in nodes:
        if node.op == "BiasAdd" and (source := sole_source(node)) and source.op in _FUSED:
            absorb(node, source, _FUSED[source.op])
    for node in nodes:
        source = sole_source(node) if node.op in _ACTIVATIONS else None
        if source and source.op in _FUSED.values() and len(source.attr["fused_ops"].list.s) == 1:
            absorb(node, source, source.op)


def _rename_tensors(function: Any) -> None:
    """Avoids two faults in how 4.22 reads the names inside a loop's or a branch's body.

    The converter renames every tensor whose name merely starts with a constant's name. The
    runtime takes `node:indices:0` for the node's first output, whatever its place.
    """
    from tensorflow.python.framework import op_def_registry

    nodes = {node.name: node for node in function.node_def}

    def renamed(tensor: str) -> str:
        if _node_name(tensor) not in nodes:  # An argument of the function.
            return tensor
        name, output, index = tensor.split(":")
        if nodes[name].op == "Const":
            return f"{name}.const:{output}:{index}"
        definition = op_def_registry.get(nodes[name].op)
        outputs = [argument.name for argument in definition.output_arg] if definition else []
        if len(outputs) > 1:
            return f"{name}:output:{outputs.index(output) + int(index)}"
        return tensor

    for node in nodes.values():
        node.input[:] = [renamed(tensor) for tensor in node.input]
    for name, tensor in list(function.ret.items()):
        function.ret[name] = renamed(tensor)
    for node in nodes.values():
        if node.op == "Const":
            node.name += ".const"
