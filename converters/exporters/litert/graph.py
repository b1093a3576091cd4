"""Collects the tensors and operators of a LiteRT model."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from jaxcross.converters.exporters.litert.versions import version_of
from jaxcross.converters.exporters.model import node_name
from jaxcross.converters.ir.graph import INT32, Node, Op, Source, Type, Value, is_static
from jaxcross.converters.ir.sizes import KnownSizes

NONE = -1  # In the place of an optional operand.
# The code that tells a reader to look for the real one in the wider field.
_WIDER_CODE = 127


def tensor_type(dtype: Any) -> int:
    """LiteRT's number for a dtype."""
    return int(getattr(schema.TensorType, np.dtype(dtype).name.upper()))


def per_channel(scales: NDArray[Any], axis: int) -> Any:
    """The quantisation parameters of a tensor with one scale for each index of an axis."""
    zeros = np.zeros(scales.size, np.int64)
    return schema.QuantizationParametersT(
        scale=scales.ravel(), zeroPoint=zeros, quantizedDimension=axis
    )


@dataclass
class ModelTables:
    """The tables that the subgraphs of a model share.

    Attributes:
        sizes: The numbers that stand for symbolic sizes until the inputs are resized.
        buffers: The weights, which are not copied. Buffer 0 is by convention empty.
        versions: The highest version that is needed of each operator, in the order of their codes.
        unused: Further operators and versions, which make a faulty release refuse the file.
    """

    sizes: KnownSizes
    subgraphs: list[Any] = field(default_factory=list)
    buffers: list[NDArray[Any]] = field(default_factory=lambda: [np.zeros(0)])
    buffer_numbers: dict[Hashable, int] = field(default_factory=dict)
    versions: dict[str, int] = field(default_factory=dict)
    unused: set[tuple[str, int]] = field(default_factory=set)

    def buffer(self, key: Hashable, array: NDArray[Any]) -> int:
        """The number of the buffer that holds an array."""
        if key not in self.buffer_numbers:
            self.buffer_numbers[key] = len(self.buffers) if array.size else 0
            self.buffers += [array] if array.size else []
        return self.buffer_numbers[key]

    def operator_codes(self) -> list[Any]:
        """The table of the operators that are used."""
        listed = *self.versions.items(), *sorted(self.unused)
        codes = ((getattr(schema.BuiltinOperator, op), version) for op, version in listed)
        return [schema.OperatorCodeT(min(code, _WIDER_CODE), None, v, code) for code, v in codes]


class Subgraph:
    """One subgraph: a signature's, a loop's or a branch's. Tensors are referred to by index.

    Attributes:
        origin: The node of the IR that is being written.
    """

    def __init__(self, parts: ModelTables, name: str) -> None:
        self.parts, self.index = parts, len(parts.subgraphs)
        self.table = schema.SubGraphT([], [], [], [], name)
        self.types: list[Type] = []
        self.tensors: dict[Hashable, int] = {}
        self.origin = Node(Op("", ()), (), Source())
        parts.subgraphs.append(self.table)

    def tensor(self, of: Type, kind: str, **fields: Any) -> int:
        """Adds a tensor. One that an op computes is named after its modules and its line."""
        name, line = node_name(self.origin, kind, len(self.types)), self.origin.source.line
        tensor = schema.TensorT(type=tensor_type(of.dtype), hasRank=True, **fields)
        is_plain = tensor.buffer or kind.endswith("quantize")
        tensor.name = f"{kind[0]}{len(self.types)}" if is_plain else f"{name};{line}".rstrip(";")
        tensor.shape = [max(0, self.parts.sizes.size(dim)) for dim in of.shape]
        if not is_static(of.shape):
            tensor.shapeSignature = [int(dim) if is_static([dim]) else -1 for dim in of.shape]
        self.table.tensors.append(tensor)
        self.types.append(of)
        return len(self.types) - 1

    def add(self, op: str, *inputs: int, out: Type | None = None, options: Any = None) -> int:
        """Adds an operator. Its result has the type of the node's, unless that is given."""
        result = self.tensor(out or self.origin.op.outs[0], op.lower())
        self.connect(op, inputs, [result], options)
        return result

    def connect(self, op: str, inputs: Sequence[int], outputs: Sequence[int], options: Any) -> None:
        """Adds an operator between existing tensors."""
        versions, types = self.parts.versions, [self.types[x] for x in inputs if x != NONE]
        grid = self.table.tensors[inputs[0]].quantization
        by_channel = grid is not None and len(grid.scale) > 1
        needed = version_of(op, types, self.types[outputs[0]], options, by_channel)
        versions[op] = max(needed, versions.get(op, 1))
        operator = schema.OperatorT(list(versions).index(op), list(inputs), list(outputs))
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
        self.table.operators.append(operator)

    def read(self, value: Value) -> int:
        """The tensor of a value."""
        if (node := value.made_by("unpack")) and value not in self.tensors:
            levels, *scales = (np.asarray(x.const) for x in node.args)
            axis = int(np.argmax(scales[0].shape)) if scales else 0
            stored = self.weight(node.args[0], levels, *(per_channel(x, axis) for x in scales))
            self.tensors[value] = self.add("DEQUANTIZE", stored, out=value.type)
        return self.tensors[value] if value.const is None else self.weight(value, value.const)

    def weight(self, key: Hashable, array: NDArray[Any], quantization: Any = None) -> int:
        """Adds a constant tensor. Constants with the same key share a buffer across subgraphs."""
        own = key, quantization and quantization.scale.tobytes()
        if own not in self.tensors:
            fields = {"buffer": self.parts.buffer(key, array), "quantization": quantization}
            self.tensors[own] = self.tensor(Type.of(array), "constant", **fields)
        return self.tensors[own]

    def constant(self, elements: Any, dtype: Any = INT32) -> int:
        """A small constant."""
        array = np.asarray(elements, dtype)
        return self.weight((array.dtype, array.shape, array.tobytes()), array)

    def reshape(self, x: int, shape: Sequence[int]) -> int:
        """Adds a reshape to a fixed shape."""
        out = Type(tuple(shape), self.types[x].dtype)
        vector = [self.constant(shape)] if shape else []  # An empty tensor is no constant.
        return self.add("RESHAPE", x, *vector, out=out, options=schema.ReshapeOptionsT(list(shape)))

    def copy(self, x: int) -> int:
        """Adds a copy of a tensor."""
        of = self.types[x]
        if is_static(of.shape):
            return self.reshape(x, of.shape)
        return self.add("RESHAPE", x, self.shape_of(x), out=of)

    def shape_of(self, x: int) -> int:
        """The sizes of a tensor, as a vector."""
        out = Type((len(self.types[x].shape),), INT32)
        return self.add("SHAPE", x, out=out, options=schema.ShapeOptionsT(tensor_type(INT32)))
