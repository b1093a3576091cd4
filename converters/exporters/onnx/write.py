"""Writes a graph as an ONNX model."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from jaxcross.converters.exporters.model import LoweredModel
from jaxcross.converters.exporters.onnx import (
    caches,
    file,
    quantised,
    recurrent,
    size_checks,
    unread,
)
from jaxcross.converters.exporters.onnx.carries import unaliased
from jaxcross.converters.exporters.onnx.graph import OnnxGraph, described
from jaxcross.converters.exporters.onnx.kernels import KERNELS
from jaxcross.converters.ir.conditions import Condition
from jaxcross.converters.ir.graph import BOOL, Block, Node, Type, Value, readers
from jaxcross.converters.ir.ops.caches import GROUPED_QUERY
from jaxcross.converters.passes.size_checks import with_requirements
from jaxcross.converters.signature import unused


def write(model: LoweredModel, path: Path, opset: int) -> None:
    """Writes the model, and its weights beside it if they are past what one file holds."""
    file.save(*built(model, opset), path)


def write_entries(models: Mapping[str, LoweredModel], folder: Path, opset: int) -> None:
    """Writes a graph for each entry point, over one file of weights."""
    graphs = {folder / f"{name}.onnx": built(model, opset) for name, model in models.items()}
    file.save_together(graphs, folder / file.SHARED_WEIGHTS)


def built(
    model: LoweredModel, opset: int, conditions: Sequence[Condition] | None = None
) -> tuple[Any, dict[str, Any]]:
    """Returns the model and its weights. It checks `conditions`, or else all of the model's."""
    block, names = model.block, list(model.input_names)
    for name in model.output_names:  # ONNX has one set of names for both.
        names.append(unused(name, names))
    output_names = names[len(block.params) :]
    g = OnnxGraph(opset, names)
    results = _own(g, _run_checked(g, model, conditions or model.conditions()))
    rename(g.nodes, dict(zip(results, output_names, strict=True)))
    inputs, outputs = _described(names, block.params), _described(output_names, block.results)
    imports = [helper.make_opsetid("", opset)]
    proto = helper.make_model(
        helper.make_graph(g.nodes, "model", inputs, outputs),
        opset_imports=[*imports, *(helper.make_opsetid(d, 1) for d in sorted(g.domains) if d)],
        ir_version=max(helper.find_min_ir_version_for(imports), g.least_ir_version),
        producer_name="jaxcross",
    )
    if model.dtypes.differ:
        helper.set_model_props(proto, {"jaxcross": model.dtypes.to_json()})
    read = unread.prune(proto.graph)  # ONNX Runtime warns of each other weight, at every load.
    return proto, {name: array for name, array in g.weights.items() if name in read}


def _operands(nodes: Sequence[Any]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from _operands(attribute.g.node)


def _described(names: Sequence[str], values: Sequence[Value]) -> list[Any]:
    return [described(name, value.type) for name, value in zip(names, values, strict=False)]


def _run_checked(g: OnnxGraph, model: LoweredModel, conditions: Sequence[Condition]) -> list[str]:
    """Writes the checks of the inputs' sizes, and then the model, which depends on them."""
    block, params = model.block, list(model.input_names)
    opening = with_requirements(replace(block, nodes=[]), conditions).nodes
    if not opening:
        return _run(g, block, params)
    required = [node.outs[0] for node in opening if node.op.name == "require"]
    checks = _run(g, Block(block.params, opening, required), params)
    carrier = size_checks.carrier_of(block)
    if carrier in block.params:
        index = block.params.index(carrier)
        params[index] = size_checks.after_checks(g, params[index], carrier, checks)
        return _run(g, block, params)
    results, index = _run(g, block, params), block.results.index(carrier)
    results[index] = size_checks.after_checks(g, results[index], carrier, checks)
    return results


def _run(g: OnnxGraph, block: Block, params: Sequence[str]) -> list[str]:
    g.tensors.update(zip(block.params, params, strict=True))
    for node in block.nodes:
        g.origin, args = node, map(g.read, node.args)
        if node.blocks:
            results = _CONTROL_FLOW[node.op.name](g, node, list(args))
        elif node.op.name in _SEVERAL_RESULTS:
            results = list(_SEVERAL_RESULTS[node.op.name](g, node, *args))
        elif node.op.name in quantised.KERNELS:
            results = [quantised.KERNELS[node.op.name](g, node)]
        else:
            results = [KERNELS[node.op.name](g, node, *args)]
        g.tensors.update(zip(node.outs, results, strict=True))
    return [g.read(result) for result in block.results]


def _own(g: OnnxGraph, results: Sequence[str]) -> list[str]:
    """Copies results as needed, since a graph's outputs must be distinct and made by the graph.

    Nor may an inner graph read one: OpenVINO 2026.5 would take it for a result of that branch.
    """
    inner = (attribute.g for node in g.nodes for attribute in node.attribute)
    captured = {name for graph in inner for name in _operands(graph.node)}
    made = {name for node in g.nodes for name in node.output} - captured
    own: list[str] = []
    for name in results:
        if name not in made or name in own:
            g.nodes.append(helper.make_node("Identity", [name], [name := g.fresh()]))
        own.append(name)
    return own


def rename(nodes: Sequence[Any], names: dict[str, str]) -> None:
    """Renames tensors in these nodes and in their inner graphs."""
    for node in nodes:
        for side in (node.input, node.output):
            if not names.keys().isdisjoint(side):
                side[:] = [names.get(name, name) for name in side]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g.node, names)


def _loop(g: OnnxGraph, node: Node, initial: list[str]) -> list[str]:
    """Writes a Loop, which is given its first condition. The body computes each later one."""
    condition, body = node.blocks
    (enters,) = _run(g, condition, initial)
    names, flag = [g.fresh() for _ in range(len(initial) + 2)], Value(Type((), BOOL))
    with g.inside() as nodes:
        carry = _run(g, body, unaliased(g, body, names[2:], len(initial)))
        results = _own(g, [*_run(g, condition, carry), *carry])
    inputs = _described(names, [Value(Type((), np.int64)), flag, *body.params])
    graph = helper.make_graph(nodes, g.fresh(), inputs, _described(results, [flag, *body.results]))
    g.origin = node
    final = g.add_many("Loop", ["", enters, *initial], len(initial), {"body": graph})
    # OpenVINO 2026.5 drops a start that the body never reads, which a loop of no steps returns.
    reads = readers(body)
    return [
        y
        if reads[param]
        else g.either(enters, y, functools.partial(g.add, "Identity", x), param.type)
        for param, x, y in zip(body.params, initial, final, strict=True)
    ]


def _scan(g: OnnxGraph, node: Node, args: list[str]) -> list[str]:
    """Writes a Loop that stacks its outputs.

    ONNX's Scan is a little faster, but OpenVINO 2026.5 gives wrong numbers for many, with no error:
    a Scan that ignores its rows, that carries a row on, or that carries a sliding window.
    """
    (body,), carried, names = node.blocks, node.op["carried"], [g.fresh() for _ in args]
    with g.inside() as nodes:
        results = _own(g, _run(g, body, unaliased(g, body, names, carried)))
    inputs, outputs = _described(names, body.params), _described(results, body.results)
    g.origin = node
    index, flag, next_flag, flag_type = g.fresh(), g.fresh(), g.fresh(), Type((), BOOL)
    pairs = zip(args[carried:], names[carried:], strict=True)
    nodes[:0] = [helper.make_node("Gather", [x, index], [row]) for x, row in pairs]
    nodes.append(helper.make_node("Identity", [flag], [next_flag]))
    inputs = [described(index, Type((), np.int64)), described(flag, flag_type), *inputs[:carried]]
    graph = helper.make_graph(nodes, g.fresh(), inputs, [described(next_flag, flag_type), *outputs])
    count = g.add("Gather", g.add("Shape", args[-1]), g.constant(0))
    operands = [count, g.constant(True, BOOL), *args[:carried]]
    return g.add_many("Loop", operands, len(node.outs), {"body": graph})


def _branch(g: OnnxGraph, node: Node, flag: list[str]) -> list[str]:
    graphs = {}
    for name, block in zip(("then_branch", "else_branch"), node.blocks, strict=True):
        with g.inside() as nodes:
            results = _own(g, _run(g, block, ()))
        graphs[name] = helper.make_graph(nodes, g.fresh(), [], _described(results, block.results))
    g.origin = node
    return g.branch(flag[0], graphs, [out.type for out in node.outs])


_SEVERAL_RESULTS = {**recurrent.KERNELS, GROUPED_QUERY: caches.grouped_query_attention}
_CONTROL_FLOW = {"if": _branch, "scan": _scan, "while": _loop}
