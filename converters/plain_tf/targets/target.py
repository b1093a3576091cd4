"""What describes a target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp

from jaxcross.converters.plain_tf.graph.ir import ELEMENTWISE, MOVES, Op, Type
from jaxcross.converters.plain_tf.kernels import KERNELS, Kernel

DTypes = frozenset[Any]

# Broadcasts are left whole, since most vanish into the element-wise ops that use them.
_RANK_LIMITED = (ELEMENTWISE | MOVES.keys() | {"cumsum", "cumprod"}) - {"broadcast", "reshape"}


def dtypes(names: str) -> DTypes:
    """Dtypes, from their names with spaces between."""
    return frozenset(map(jnp.dtype, names.split()))


def table(*rows: tuple[str, DTypes]) -> dict[str, DTypes]:
    """Dtypes by kernel, from rows of kernel names with spaces between. Rows add up."""
    kernels: dict[str, DTypes] = {}
    for names, allowed in rows:
        for name in names.split():
            if name not in KERNELS:
                raise ValueError(f"There is no kernel {name!r}.")
            kernels[name] = kernels.get(name, frozenset()) | allowed
    return kernels


@dataclass(frozen=True)
class Target:
    """A runtime, as far as the lowering is concerned.

    Attributes:
        name: What callers pass as `target`.
        dtypes: The dtypes in which it computes. Others are carried in these, or refused.
        interface: Further dtypes that inputs and outputs can have, by way of a cast.
        kernels: For each kernel that it computes exactly, the dtypes of the first operand.
            Leave one out, and a rule builds it from the others.
        overrides: Its own ways to write some kernels.
        max_rank: The most axes that its element-wise, shape and reduction kernels take.
        checks_sizes: Whether it can assert that the inputs fit their symbolic shapes.
    """

    name: str
    dtypes: DTypes
    interface: DTypes
    kernels: Mapping[str, DTypes]
    overrides: Mapping[str, Kernel] = field(default_factory=dict)
    max_rank: int = 5
    checks_sizes: bool = False

    def computes_in(self, dtype: Any) -> bool:
        """Whether arrays of this dtype need no carrier."""
        return dtype in self.dtypes

    def has(self, kernel: str, dtype: Any) -> bool:
        """Whether it has this kernel for this dtype."""
        return dtype in self.kernels.get(kernel, ())

    def too_many_axes(self, op: Op, args: Sequence[Type]) -> bool:
        """Whether the op must first be put in terms of fewer axes."""
        limited = op.name in _RANK_LIMITED or op.name.startswith("reduce_")
        return limited and any(len(t.shape) > self.max_rank for t in (*args, *op.outs))

    def accepts(self, op: Op, args: Sequence[Type]) -> bool:
        """Whether it computes this op as it stands."""
        if op.name not in self.kernels or self.too_many_axes(op, args):
            return False
        if op.name in ("mul", "pow") and any(arg.dtype != op.dtype for arg in args):
            return False
        return self.has(op.name, args[0].dtype if args else op.dtype)

    def kernel(self, name: str) -> Kernel:
        """The function that writes a kernel's TensorFlow ops."""
        return self.overrides.get(name) or KERNELS[name]
