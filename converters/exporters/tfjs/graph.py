"""Collects the nodes of a graph model, in the JSON form of TensorFlow's GraphDef."""

from __future__ import annotations

import base64
import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxcross.converters.exporters.model import node_name
from jaxcross.converters.ir.graph import FLOAT32, INT32, Node, Op, Source, Value
from jaxcross.converters.signature import unused

DTYPES = {
    "bool": "DT_BOOL",
    "int32": "DT_INT32",
    "float32": "DT_FLOAT",
    "complex64": "DT_COMPLEX64",
}
UNPACKING = ("unpack", "dequantise")


def attribute(value: Any) -> dict[str, Any]:
    """Encodes an attribute as protobuf's JSON does. A dict is taken to be encoded already."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        items = [attribute(item).popitem() for item in value]
        return {"list": {items[0][0]: [item for _, item in items]}}
    if isinstance(value, np.dtype):
        return {"type": DTYPES[value.name]}
    if isinstance(value, str):
        return {"s": base64.b64encode(value.encode()).decode()}
    return {"b": bool(value)} if isinstance(value, bool | np.bool_) else {"i": str(value)}


@dataclass
class SharedTables:
    """The weights, functions and names that a model's graph shares with its functions.

    Attributes:
        weights: The weights by name. They are not copied.
        packings: The manifest's `quantization` entry of each weight that is stored in fewer bits.
        with_lines: Whether each node says its `source`.
    """

    functions: list[dict[str, Any]] = field(default_factory=list)
    weights: dict[str, NDArray[Any]] = field(default_factory=dict)
    weight_names: dict[Hashable, str] = field(default_factory=dict)
    packings: dict[str, dict[str, Any]] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    with_lines: bool = False

    def name(self, wanted: str) -> str:
        """A name that no node has. A colon would start an index, and a dash a loop's frame."""
        name = unused(re.sub(r"[:^-]", "_", wanted), self.taken)
        self.taken.add(name)
        return name


class TfjsGraph:
    """The model's own graph, or a function's. Tensors are referred to by name.

    Attributes:
        origin: The node of the IR that is being written.
    """

    def __init__(self, parts: SharedTables) -> None:
        self.parts = parts
        self.nodes: list[dict[str, Any]] = []
        self.tensors: dict[Hashable, str] = {}
        self.origin = Node(Op("", ()), (), Source())

    def add(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        """Adds a node, and returns its first output."""
        name = name or self.parts.name(node_name(self.origin, op, len(self.parts.taken)))
        attr = {key: attribute(value) for key, value in attributes.items()}
        self.nodes.append({"name": name, "op": op, "input": list(inputs), "attr": attr})
        if self.parts.with_lines and op != "Const" and (line := self.origin.source.line):
            self.nodes[-1]["source"] = line
        return name

    def read(self, value: Value) -> str:
        """The tensor of a value."""
        if node := value.made_by(*UNPACKING):
            return self._packed(node)
        return self.tensors[value] if value.const is None else self._weight(value, value.const)

    def given(self, value: Value) -> str:
        """The tensor of sizes or a setting. A constant is not shared with data held on a GPU."""
        return self.read(value) if value.const is None else self.constant(value.const, value.dtype)

    def constant(self, elements: Any, dtype: Any = INT32) -> str:
        """A small constant."""
        array = np.asarray(elements, dtype)
        return self._weight((array.dtype, array.shape, array.tobytes()), array)

    def _packed(self, node: Node) -> str:
        """Adds a weight that is stored in fewer bits, and that TensorFlow.js widens as it loads."""
        (stored,), grid = node.args, node.op.params.get("grid")
        name = self._weight(stored, np.asarray(stored.const), FLOAT32)
        affine = {"min": -grid.zero * grid.scale, "scale": grid.scale} if grid else {}
        self.parts.packings[name] = {"dtype": stored.dtype.name, **affine}
        return name

    def _weight(self, key: Hashable, array: NDArray[Any], dtype: Any = None) -> str:
        """Adds a constant to the model's weights, where functions look it up by name."""
        parts = self.parts
        if key not in parts.weight_names:
            parts.weight_names[key] = parts.name(f"const_{len(parts.weights)}")
            parts.weights[parts.weight_names[key]] = array
        if key not in self.tensors:
            self.tensors[key] = self.add(
                "Const", name=parts.weight_names[key], dtype=dtype or array.dtype
            )
        return self.tensors[key]
