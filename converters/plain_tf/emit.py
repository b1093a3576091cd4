"""Writes a graph as TensorFlow ops."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from jaxcross.converters.plain_tf.graph.ir import SMALL, Block, Node, Type, Value
from jaxcross.converters.plain_tf.kernels import Call, Tensor
from jaxcross.converters.plain_tf.kernels.sizes import Sizes
from jaxcross.converters.plain_tf.targets.target import Target


def emit(target: Target, block: Block, live: set[Node], inputs: Sequence[Any]) -> list[Tensor]:
    """Applies the block to tensors or variables, leaving out the nodes that are not live."""
    if len(inputs) != len(block.params):
        raise TypeError(f"Expected {len(block.params)} inputs, but got {len(inputs)}.")
    tensors = [
        _input(index, x, param.type)
        for index, (x, param) in enumerate(zip(inputs, block.params, strict=True))
    ]
    sizes = Sizes.of_inputs([param.shape for param in block.params], tensors)
    if target.checks_sizes and sizes.conditions:
        with tf.control_dependencies(sizes.assertions()):
            tensors = [tf.identity(x) for x in tensors]
    return _Scope(target, live, ChainMap(_weights(live)), sizes).run(block, tensors)


def _weights(live: set[Node]) -> dict[Value, Tensor]:
    """The large constants, each written once, outside all loops and branches."""
    used = {arg for node in live for arg in node.args if arg.const is not None and arg.size > SMALL}
    written: dict[Value, Tensor] = {}
    weights = {}
    for weight in sorted(used, key=lambda value: value.serial):
        elements = weight
        while (reshape := elements.origin("reshape")) and reshape[0].params.get(
            "dimensions"
        ) is None:
            elements = reshape[1][0]
        if elements in written:
            weights[weight] = tf.reshape(written[elements], weight.shape)
        else:
            weights[weight] = written[elements] = tf.constant(weight.const)
    return weights


def static_shape(of: Type) -> Any:
    """The shape as TensorFlow knows it, with None for symbolic dimensions."""
    return tf.TensorShape([int(dim) if Sizes.is_known(dim) else None for dim in of.shape])


def _input(index: int, given: Any, expected: Type) -> Tensor:
    dtype, shape = tf.as_dtype(expected.dtype), static_shape(expected)
    tensor = tf.convert_to_tensor(given, dtype_hint=dtype)
    if tensor.dtype != dtype or not shape.is_compatible_with(tensor.shape):
        raise TypeError(
            f"Input {index} must be {dtype.name}{list(expected.shape)}, "
            f"but is {tensor.dtype.name} with shape {tensor.shape}."
        )
    return tensor if tensor.shape.is_subtype_of(shape) else tf.ensure_shape(tensor, shape)


@dataclass(frozen=True)
class _Scope:
    """One TensorFlow graph: the function's own, or that of a loop or branch within it."""

    target: Target
    live: set[Node]
    tensors: ChainMap[Value, Tensor]
    sizes: Sizes

    def run(self, block: Block, params: Sequence[Tensor]) -> list[Tensor]:
        self.tensors.update(zip(block.params, params, strict=True))
        for node in block.nodes:
            if node in self.live:
                for out, tensor in zip(node.outs, self._apply(node), strict=True):
                    tensor.set_shape(static_shape(out.type))
                    self.tensors[out] = tensor
        return [self._read(result) for result in block.results]

    def _read(self, value: Value) -> Tensor:
        return self.tensors[value] if value in self.tensors else tf.constant(value.const)

    def _nested(self, block: Block, params: Sequence[Tensor] = ()) -> list[Tensor]:
        scope = _Scope(self.target, self.live, self.tensors.new_child(), self.sizes.nested())
        return scope.run(block, params)

    def _apply(self, node: Node) -> Sequence[Tensor]:
        args = [self._read(arg) for arg in node.args]
        if node.op.name == "while":
            condition, body = node.blocks
            results = tf.while_loop(
                lambda *carry: self._nested(condition, carry)[0],
                lambda *carry: self._nested(body, carry),
                args,
                shape_invariants=[static_shape(out) for out in node.op.outs],
            )
        elif node.op.name == "if":
            then, otherwise = node.blocks
            results = tf.cond(args[0], lambda: self._nested(then), lambda: self._nested(otherwise))
        else:
            call = Call(node.op, node.args, self.sizes)
            results = self.target.kernel(node.op.name)(call, *args)
        return list(tf.nest.flatten(results))
