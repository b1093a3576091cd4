"""The graphs inside an ONNX graph's loops and branches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def all_nodes(graph: Any) -> Iterator[Any]:
    """Every node, those of loop bodies and branches included. A node comes before its own."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def hoist_invariants(graph: Any) -> None:
    """Lets loop bodies read what they never change from the graph around them.

    TensorFlow passes such values, the weights among them, from one iteration to the next. ONNX
    Runtime then cannot see that they are constants, and OpenVINO 2026.5 cannot read the loop.
    """
    read = {name for node in all_nodes(graph) for name in node.input}
    read.update(output.name for output in graph.output)
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "Loop":
                _hoist(node, attribute.g, read)
            if attribute.HasField("g"):
                hoist_invariants(attribute.g)


def _hoist(loop: Any, body: Any, read: set[str]) -> None:
    # A loop's inputs start with a count and a condition, and its body's outputs with a condition.
    outer: dict[str, str] = {}
    for index in reversed(range(len(loop.input) - 2)):
        name = body.input[index + 2].name
        if body.output[index + 1].name == name and loop.output[index] not in read:
            outer[name] = loop.input[index + 2]
            del loop.input[index + 2], loop.output[index]
            del body.input[index + 2], body.output[index + 1]
    made = {name for node in body.node for name in node.output}
    for index, output in enumerate(body.output):
        if output.name not in made:
            copy = f"{body.name}/output_{index}"
            body.node.add(op_type="Identity", input=[output.name], output=[copy])
            output.name = copy
    for node in all_nodes(body):
        node.input[:] = [outer.get(name, name) for name in node.input]
