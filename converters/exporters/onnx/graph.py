"""Collects the nodes and weights of an ONNX graph."""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from jaxcross.converters.exporters.model import node_name
from jaxcross.converters.ir.graph import Node, Op, Source, Type, Value, is_static
from jaxcross.converters.signature import unused

_IR_VERSIONS = {"MatMulNBits": 10}  # ONNX Runtime 1.17 would load it, and can hang.


def element_type(dtype: Any) -> int:
    """ONNX's number for a dtype."""
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def described(name: str, of: Type) -> Any:
    """The value info of a graph's input or output. A symbolic size keeps its name."""
    shape = [int(dim) if isinstance(dim, int | np.integer) else str(dim) for dim in of.shape]
    return helper.make_tensor_value_info(name, element_type(of.dtype), shape)


class OnnxGraph:
    """An ONNX model as it is being written. Tensors are referred to by name.

    Attributes:
        nodes: The nodes of the graph that is being written: the model's, a loop's or a branch's.
        tensors: The tensors that this graph can see, by IR value or by how they were computed.
        weights: The model's initialisers, by name. They are not copied.
        domains: The domains of the operators used so far.
        least_ir_version: A version of the format that makes a faulty release refuse the file.
        origin: The node of the IR that is being written.
    """

    def __init__(self, opset: int, taken: Iterable[str]) -> None:
        self.opset = opset
        self.nodes: list[Any] = []
        self.tensors: ChainMap[Hashable, str] = ChainMap()
        self.weights: dict[str, NDArray[Any]] = {}
        self.domains: set[str] = set()
        self.least_ir_version = 0
        self.origin = Node(Op("", ()), (), Source())
        self._taken, self._numbers = set(taken), itertools.count()
        self._constants: dict[Hashable, str] = {}

    def fresh(self) -> str:
        """Makes an unused name for a tensor."""
        return unused(f"t{next(self._numbers)}", self._taken)

    def add(
        self, op: str, *inputs: str, count: int = 1, named: bool = True, **attributes: Any
    ) -> str:
        """Adds an operator, and returns the last of its outputs."""
        return self.add_many(op, inputs, count, attributes, named)[-1]

    def add_many(
        self,
        op: str,
        inputs: Sequence[str],
        count: int,
        attributes: dict[str, Any],
        named: bool = True,
    ) -> list[str]:
        """Adds an operator, and returns all its outputs. Mere conversions are not `named`."""
        keys = [(op, count, index, *inputs) for index in range(count)]
        if not attributes and keys and keys[0] in self.tensors:
            return [self.tensors[key] for key in keys]
        outputs = [self.fresh() for _ in range(count)]
        name, line = node_name(self.origin, op, next(self._numbers)), self.origin.source.line
        labels = (name, line or None) if named else ()
        self.nodes.append(helper.make_node(op, inputs, outputs, *labels, **attributes))
        self.domains.add(self.nodes[-1].domain)
        self.least_ir_version = max(self.least_ir_version, _IR_VERSIONS.get(op, 0))
        if not attributes:
            self.tensors.update(zip(keys, outputs, strict=True))
        return outputs

    def read(self, value: Value) -> str:
        """The tensor of a value."""
        return self.tensors[value] if value.const is None else self.weight(value, value.const)

    def constant(self, elements: Any, dtype: Any = np.int64) -> str:
        """A small constant."""
        array = np.asarray(elements, dtype)
        return self.weight((array.dtype, array.shape, array.tobytes()), array)

    def cast(self, x: str, dtype: Any) -> str:
        """A tensor in another dtype."""
        key = ("Cast", x, np.dtype(dtype))
        if key not in self.tensors:
            self.tensors[key] = self.add("Cast", x, to=element_type(dtype))
        return self.tensors[key]

    def wide(self, value: Value) -> str:
        """Sizes or indices as int64."""
        if value.const is not None:
            return self.constant(value.const)
        return self.cast(self.read(value), np.int64)

    def picked(self, vector: str, places: str) -> str:
        """Elements of a vector. ONNX Runtime's Gather takes nine times as long for each."""
        found = self.add("GatherElements", vector, self.add("Reshape", places, self.constant([-1])))
        return self.add("Reshape", found, self.add("Shape", places), allowzero=1)

    @contextlib.contextmanager
    def inside(self) -> Iterator[list[Any]]:
        """Directs new nodes into a new list, for the body of a loop or branch."""
        outer = self.nodes, self.tensors
        self.nodes, self.tensors = [], self.tensors.new_child()
        try:
            yield self.nodes
        finally:
            self.nodes, self.tensors = outer

    def either(self, is_right: str, fast: str, slow: Callable[[], str], out: Type) -> str:
        """Adds an If that gives `fast` when `is_right` holds, and otherwise computes `slow`."""
        branches = {}
        for name in ("then_branch", "else_branch"):
            with self.inside() as nodes:
                y = self.add("Identity", fast) if name == "then_branch" else slow()
                results = [described(y, out)]
            branches[name] = helper.make_graph(nodes, self.fresh(), [], results)
        return self.branch(is_right, branches, [out])[0]

    def branch(self, flag: str, branches: dict[str, Any], outs: Sequence[Type]) -> list[str]:
        """Adds an If, and returns its outputs.

        OpenVINO 2026.5 may free an output of symbolic size before it is read, when it grows the
        buffers of later nodes. It grows none past a node whose shape depends on data, so each
        such output goes through a Reshape to zeros that are computed. Zero keeps a size.
        """
        results = self.add_many("If", [flag], len(outs), branches)
        for index, out in enumerate(outs):
            if not is_static(out.shape):
                zeros = self.constant([0] * len(out.shape))
                shape = self.add("Mul", self.cast(flag, np.int64), zeros, named=False)
                results[index] = self.add("Reshape", results[index], shape, named=False)
        return results

    def weight(self, key: Hashable, array: NDArray[Any]) -> str:
        """Adds an initialiser. Constants with the same key are stored once."""
        if key not in self._constants:
            self._constants[key] = self.fresh()
            self.weights[self._constants[key]] = array
        return self._constants[key]
