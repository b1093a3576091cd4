"""Writes a graph as TensorFlow ops."""

from __future__ import annotations

import contextlib
import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from jaxcross.converters.exporters.tensorflow import arithmetic, arrays, layers
from jaxcross.converters.exporters.tensorflow.call import KernelCall, Tensor
from jaxcross.converters.ir.conditions import Condition
from jaxcross.converters.ir.graph import SMALL, Block, Node, Type, Value, is_static, readers
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.ir.sizes import Sizes

_KERNELS = arithmetic.KERNELS | arrays.KERNELS | layers.KERNELS
_OPERATIONS = {"mul": "multiply", "mod": "floormod", "max": "maximum", "min": "minimum"}


def weights_of(block: Block) -> list[Value]:
    """The constants that are worth writing once, outside all loops and branches."""
    large = (x for x in readers(block) if x.const is not None and x.size > SMALL)
    return sorted(large, key=lambda value: value.serial)


def emit(
    block: Block,
    inputs: Sequence[Any],
    conditions: Sequence[Condition],
    variables: Mapping[Value, Any] | None = None,
) -> list[Tensor]:
    """Applies the block to tensors or variables. `variables` stand for some of its weights."""
    if len(inputs) != len(block.params):
        raise TypeError(f"Expected {len(block.params)} inputs, but got {len(inputs)}.")
    tensors = [
        _input(index, x, param.type)
        for index, (x, param) in enumerate(zip(inputs, block.params, strict=True))
    ]
    if conditions:
        checks = _SizeChecks(block, tensors)
        with tf.control_dependencies(list(map(checks.assertion, conditions))):
            tensors = [tf.identity(x) for x in tensors]
    weights = {
        x: tf.convert_to_tensor((variables or {}).get(x, x.const)) for x in weights_of(block)
    }
    return _Scope(ChainMap(weights)).run(block, tensors)


def static_shape(of: Type) -> Any:
    """The shape as TensorFlow knows it, with None for symbolic dimensions."""
    return tf.TensorShape([int(dim) if is_static([dim]) else None for dim in of.shape])


def _input(index: int, given: Any, expected: Type) -> Tensor:
    dtype, shape = tf.as_dtype(expected.dtype), static_shape(expected)
    tensor = tf.convert_to_tensor(given, dtype_hint=dtype)
    if tensor.dtype != dtype or not shape.is_compatible_with(tensor.shape):
        raise TypeError(
            f"Input {index} must be {dtype.name}{list(expected.shape)}, "
            f"but is {tensor.dtype.name} with shape {tensor.shape}."
        )
    return tensor if tensor.shape.is_subtype_of(shape) else tf.ensure_shape(tensor, shape)


class _SizeChecks(Sizes[Tensor]):
    """Computes symbolic sizes from the inputs' shapes, as TensorFlow ops."""

    def __init__(self, block: Block, tensors: Sequence[Tensor]) -> None:
        super().__init__([param.shape for param in block.params])
        self._tensors = tensors

    def number(self, value: int) -> Tensor:
        return value

    def measure(self, index: int, axis: int) -> Tensor:
        return tf.shape(self._tensors[index])[axis]

    def value(self, index: int) -> Tensor:
        return self._tensors[index]

    def combine(self, operation: str, left: Tensor, right: Tensor) -> Tensor:
        return getattr(tf.math, _OPERATIONS.get(operation, operation))(left, right)

    def assertion(self, condition: Condition) -> Any:
        """An op that fails unless the inputs' sizes meet the condition."""
        compare = tf.equal if condition.is_equality else tf.greater_equal
        return tf.debugging.Assert(compare(*condition.sides(self)), [condition.message])


@dataclass(frozen=True)
class _Scope:
    """A TensorFlow graph: the function's own, or that of a loop or branch within it."""

    tensors: ChainMap[Value, Tensor]

    def run(self, block: Block, params: Sequence[Tensor]) -> list[Tensor]:
        self.tensors.update(zip(block.params, params, strict=True))
        for node in block.nodes:
            scope = re.sub(r"[^A-Za-z0-9_./]", "_", node.source.scope).lstrip("_/")
            within = tf.name_scope(f"{scope}/") if scope and not tf.executing_eagerly() else None
            with within or contextlib.nullcontext():
                results = self._apply(node)
            for out, tensor in zip(node.outs, results, strict=True):
                tensor.set_shape(static_shape(out.type))
                self.tensors[out] = tensor
        return [self._read(result) for result in block.results]

    def _read(self, value: Value) -> Tensor:
        return self.tensors[value] if value in self.tensors else tf.constant(value.const)

    def _nested(self, block: Block, params: Sequence[Tensor] = ()) -> list[Tensor]:
        return _Scope(self.tensors.new_child()).run(block, params)

    def _apply(self, node: Node) -> Sequence[Tensor]:
        op, args = node.op, [self._read(arg) for arg in node.args]
        call = KernelCall(op, node.args, [self._read(vector) for vector in node.sizes])
        if op.name == "while":
            condition, body = node.blocks
            results = tf.while_loop(
                lambda *carry: self._nested(condition, carry)[0],
                lambda *carry: self._nested(body, carry),
                args,
                shape_invariants=[static_shape(out) for out in op.outs],
            )
        elif op.name == "if":
            then, otherwise = node.blocks
            results = tf.cond(args[0], lambda: self._nested(then), lambda: self._nested(otherwise))
        elif op.name in LINEAR:
            results = _KERNELS[op.name](call, *args[:2])
            results = tf.nn.bias_add(results, args[2]) if args[2:] else results
            if activation := op.params.get("activation"):
                results = _KERNELS[activation](call, results)
        else:
            results = _KERNELS[op.name](call, *args)
        return list(tf.nest.flatten(results))
