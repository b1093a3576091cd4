"""What the lowering needs to know of a runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from jaxcross.converters.ir.graph import Op, Type
from jaxcross.converters.ir.ops import OPS
from jaxcross.converters.lowering.families import ELEMENTWISE, MOVES

DTypes = frozenset[Any]

# Broadcasts are left whole, since most vanish into the element-wise ops that use them.
_RANK_LIMITED = (ELEMENTWISE | MOVES.keys() | {"cumsum", "cumprod"}) - {"broadcast", "reshape"}
_RANK_LIMITED |= {"softmax"}


def dtypes(names: str) -> DTypes:
    """Parses a space-separated list of dtype names."""
    return frozenset(map(jnp.dtype, names.split()))


def table(*rows: tuple[str, DTypes]) -> dict[str, DTypes]:
    """Builds `Target.kernels` from rows of (space-separated ops, dtypes). Rows add up."""
    kernels: dict[str, DTypes] = {}
    for names, allowed in rows:
        for name in names.split():
            if name not in OPS:
                raise ValueError(f"There is no op {name!r}.")
            kernels[name] = kernels.get(name, frozenset()) | allowed
    return kernels


@dataclass(frozen=True)
class Target:
    """A format and its runtimes, as far as the lowering is concerned.

    Attributes:
        dtypes: The dtypes in which it computes. Others are carried in these, or refused.
        interface: Further dtypes that inputs and outputs can have, by way of a cast.
        kernels: For each op that it computes exactly, the dtypes of the first operand.
            Leave one out, and a rule builds it from the others.
        max_rank: The most axes that its element-wise, shape and reduction kernels take.
        pairs: Whether a complex input or output is a real one with a last axis of two.
        halves: Whether uint32 is carried in two halves. Inputs and outputs are float32 pairs.
        passes_bool: Whether an input or output can be bool. Otherwise it is int32.
        scans: Whether it has a loop that stacks its outputs. Otherwise `while` loops do that.
        unrolls: If its loops cannot run on its accelerator, the most nodes that a scan over
            layers may have once it is unrolled.
        narrows: Whether float64 and int64 become float32 and int32, which is not exact.
        multiplies_bytes_as_floats: Whether a product of 8-bit integers becomes a float layer,
            which a quantiser then turns into an integer layer. Sums past 2**24 are rounded.
    """

    name: str
    dtypes: DTypes
    interface: DTypes
    kernels: Mapping[str, DTypes]
    max_rank: int = 5
    pairs: bool = False
    halves: bool = False
    passes_bool: bool = True
    scans: bool = False
    unrolls: int = 0
    narrows: bool = False
    multiplies_bytes_as_floats: bool = False

    def computes_in(self, dtype: Any) -> bool:
        """Whether arrays of this dtype need no carrier."""
        return dtype in self.dtypes

    def has(self, kernel: str, dtype: Any) -> bool:
        """Whether the target has this kernel for this dtype."""
        return dtype in self.kernels.get(kernel, ())

    def too_many_axes(self, op: Op, args: Sequence[Type]) -> bool:
        """Whether the op must first be put in terms of fewer axes."""
        limited = op.name in _RANK_LIMITED or "axes" in op.params
        return limited and any(len(t.shape) > self.max_rank for t in (*args, *op.outs))

    def accepts(self, op: Op, args: Sequence[Type]) -> bool:
        """Whether the target computes this op directly, with no decomposition."""
        if op.name not in self.kernels or self.too_many_axes(op, args):
            return False
        if op.name in ("mul", "pow") and any(arg.dtype != op.dtype for arg in args):
            return False
        return self.has(op.name, args[0].dtype if args else op.dtype)
