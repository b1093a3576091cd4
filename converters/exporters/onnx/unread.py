"""Removes the tensors that nothing reads, on which some releases of ONNX Runtime corrupt others.

Up to 1.18, such a tensor can be given a buffer that has already been released. From the second
call on, it is then written over a live tensor, often with no error. The last carries of a Loop are
safe, since their shapes are not inferred.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

_OPTIONAL_OUTPUTS = ("GRU", "LSTM")


def prune(graph: Any) -> set[str]:
    """Prunes a graph and those within it. Returns the names of all the tensors that they read."""
    read = {y.name for y in graph.output}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        is_read = [name in read for name in node.output]
        if not any(is_read):
            del graph.node[index]
            continue
        inner = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        if node.op_type in _OPTIONAL_OUTPUTS:
            node.output[:] = [name if name in read else "" for name in node.output]
        elif node.op_type == "If":
            for outputs in (node.output, *(branch.output for branch in inner)):
                _keep(outputs, is_read)
        read.update(filter(None, node.input), *map(prune, inner))
    return read


def _keep(field: Any, flags: Sequence[bool]) -> None:
    """Deletes the other elements of a repeated field of protobuf."""
    for index in reversed(range(len(flags))):
        if not flags[index]:
            del field[index]
