"""What a kernel is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from jaxcross.converters.plain_tf.graph.ir import Op, Value
from jaxcross.converters.plain_tf.kernels.sizes import Sizes

Tensor: TypeAlias = Any
# `kernel(call, *tensors)` returns a tensor, or several.
Kernel: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Call:
    """An op, what is known of its operands, and the means to evaluate dimensions."""

    op: Op
    args: tuple[Value, ...]
    sizes: Sizes

    def __getitem__(self, name: str) -> Any:
        return self.op[name]

    @property
    def dtype(self) -> Any:
        """The TensorFlow dtype of the first result."""
        return tf.as_dtype(self.op.dtype)

    @property
    def shape(self) -> Tensor:
        """The shape of the first result, as a tensor."""
        return self.sizes.vector(self.op.shape)

    def broadcast(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The operands in the result's shape, for a runtime's op that does not broadcast."""
        return [
            x if arg.shape == self.op.shape else tf.broadcast_to(x, self.shape)
            for x, arg in zip(tensors, self.args, strict=True)
        ]


def plain(function: Callable[..., Any]) -> Kernel:
    """A kernel that needs nothing but its operands."""
    return lambda call, *tensors: function(*tensors)
