"""The types that the kernels share. A kernel writes one op of the IR as TensorFlow ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from jaxcross.converters.ir.graph import Op, Value

Tensor: TypeAlias = Any
# `kernel(call, *tensors)` returns a tensor, or several.
Kernel: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class KernelCall:
    """The op that a kernel is to write, with its IR operands and its `sizes` as int32 vectors."""

    op: Op
    args: tuple[Value, ...]
    sizes: Sequence[Tensor]

    def __getitem__(self, name: str) -> Any:
        return self.op[name]

    @property
    def dtype(self) -> Any:
        """The TensorFlow dtype of the first result."""
        return tf.as_dtype(self.op.dtype)


def plain(function: Callable[..., Any]) -> Kernel:
    """Makes a kernel of a TensorFlow function that takes only the operands."""
    return lambda call, *tensors: function(*tensors)
