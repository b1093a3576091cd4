"""How a node is written: as the model computes, with float16 weights, or in int8."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from jaxcross.converters.exporters.litert import layers
from jaxcross.converters.exporters.litert.graph import Parts, Subgraph
from jaxcross.converters.exporters.litert.kernels import KERNELS
from jaxcross.converters.ir.graph import FLOAT32, INT32, Block, Node, Type, Value
from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.ir.ops.layers import LINEAR

Ranges = dict[Value, tuple[float, float]]

_INT8 = np.dtype(np.int8)
# Smaller constants are not worth an operator that widens them.
_FEWEST_HALVED = 256
# These never widen a range, so between two int8 layers they stay in int8. Elsewhere masks, fill
# values and exponentials span more than 256 levels can hold.
_KEEP_RANGE = ("reshape", "transpose", "pad_edges", "max_pool", "avg_pool")


class Exact(Subgraph):
    """Every number in the dtype that the graph gives it."""

    def write(self, node: Node) -> int:
        """Adds the operators for a node that holds no block."""
        return layers.linear(self, node) if node.op.name in LINEAR else self._on(node, node.args)

    def _on(self, node: Node, args: Sequence[Value], *first: int) -> int:
        kernel = layers.POOLS.get(node.op.name) or KERNELS[node.op.name]
        return kernel(self, node, *first, *map(self.read, args))


class Float16(Exact):
    """Weights are stored as float16, unless they would overflow it."""

    def weight(self, key: Hashable, array: NDArray[Any]) -> int:
        if key not in self.tensors and array.dtype == FLOAT32 and array.size >= _FEWEST_HALVED:
            with np.errstate(over="ignore"):
                halved = array.astype(np.float16)
            if np.array_equal(np.isinf(halved), np.isinf(array)):
                stored = super().weight((key, "float16"), halved)
                self.tensors[key] = self.add("DEQUANTIZE", stored, out=Type.of(array))
        return super().weight(key, array)


def calibrate(block: Block, batches: Iterable[Sequence[NDArray[Any]]]) -> Ranges:
    """The least and the greatest of each layer's input and output. A range always holds 0."""
    layered = (node for node in block.walk() if node.op.name in LINEAR)
    wanted = {value for node in layered for value in (node.args[0], *node.outs)}
    ranges: Ranges = {}

    def watch(value: Value, array: NDArray[Any]) -> None:
        if value in wanted:
            low, high = ranges.get(value, (0.0, 0.0))
            ranges[value] = float(array.min(initial=low)), float(array.max(initial=high))

    for batch in batches:
        interpret(block, batch, watch)
    return {value: ends for value, ends in ranges.items() if np.isfinite(ends).all()}


class Int8(Exact):
    """Convolutions and dense layers with constant weights compute in int8, scaled by channel."""

    def __init__(self, parts: Parts, name: str, ranges: Ranges) -> None:
        super().__init__(parts, name)
        self._ranges = ranges
        self._narrow: dict[Value, int] = {}

    def write(self, node: Node) -> int:
        narrow = self._layer(node) if node.op.name in LINEAR else self._between_layers(node)
        if narrow is None:
            return super().write(node)
        self._narrow[node.outs[0]] = narrow
        return self.add("DEQUANTIZE", narrow)

    def _between_layers(self, node: Node) -> int | None:
        if node.op.name not in _KEEP_RANGE or node.args[0] not in self._narrow:
            return None
        if any(fill.scalar is None or any(fill.scalar.tobytes()) for fill in node.args[1:]):
            return None
        x = self._narrow[node.args[0]]
        y = self._on(node, node.args[1:], x)
        tensor, self.types[y] = self.table.tensors[y], Type(node.op.shape, _INT8)
        tensor.type, tensor.quantization = schema.TensorType.INT8, self._scaling(x)
        return y

    def _layer(self, node: Node) -> int | None:
        layer, (x, weights, *bias), (y,) = layers.layer_of(node), node.args, node.outs
        known = [value.const for value in (weights, *bias) if value.const is not None]
        if layer is None or layer.op == "CONV_3D" or len(known) <= len(bias):
            return None
        if not (
            x in self._ranges and y in self._ranges and all(np.isfinite(a).all() for a in known)
        ):
            return None
        source = self._narrow[x] if x in self._narrow else self._quantised(x)
        step, axis = self._scaling(source).scale[0], layer.outputs_axis
        stored, offsets = layer.stored(known[0]), known[1] if bias else np.zeros(y.shape[-1])
        others = tuple(other for other in range(stored.ndim) if other != axis)
        # A channel's scale is wide enough for its bias to fit int32 too.
        scales = np.maximum(abs(stored).max(others) / 127, abs(offsets) / (step * 2**30))
        scales = np.maximum(scales, 1e-20).astype(FLOAT32)
        levels = np.rint(stored / np.expand_dims(scales, others)).astype(_INT8)
        sums = np.rint(offsets / (step * scales)).astype(INT32)
        kernel, added = self._stored(levels, scales, axis), self._stored(sums, step * scales, 0)
        result = self._for_range(y, layer.op.lower())
        self.connect(
            layer.op, layer.operands(self, node, source, kernel, added), [result], layer.options
        )
        return result

    def _scaling(self, x: int) -> Any:
        return self.table.tensors[x].quantization

    def _quantised(self, x: Value) -> int:
        if (x, _INT8) not in self.tensors:
            self.tensors[x, _INT8] = self._for_range(x, "quantize")
            self.connect("QUANTIZE", [self.read(x)], [self.tensors[x, _INT8]], None)
        return self.tensors[x, _INT8]

    def _for_range(self, x: Value, kind: str) -> int:
        low, high = self._ranges[x]
        scale = max(high - low, 1e-12) / 255
        scaling = schema.QuantizationParametersT(
            scale=[scale], zeroPoint=[round(-low / scale) - 128]
        )
        return self.tensor(Type(x.shape, _INT8), kind, quantization=scaling)

    def _stored(self, levels: NDArray[Any], scales: NDArray[Any], axis: int) -> int:
        scaling = schema.QuantizationParametersT(
            scale=scales, zeroPoint=np.zeros(len(scales), np.int64), quantizedDimension=axis
        )
        buffer = self.parts.buffer((levels.dtype, levels.tobytes()), levels)
        return self.tensor(Type.of(levels), "constant", buffer=buffer, quantization=scaling)
