"""The data of the graph."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

Dim: TypeAlias = Any  # An int, or one of jax.export's symbolic dimensions.
Shape: TypeAlias = tuple[Dim, ...]

# Constants up to this many elements are compared by value, and written wherever they are used.
SMALL = 64

COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})

# Ops that work element by element and broadcast their operands.
ELEMENTWISE = COMPARISONS | frozenset(
    """
    abs acos acosh add and asin asinh atan atan2 atanh cast cbrt ceil choose complex conj
    convert_element_type cos cosh digamma div erf erf_inv erfc exp exp2 expm1 floor floor_div
    floor_mod gelu imag integer_pow is_finite lgamma log log1p logistic max min mul neg not or pow
    real relu relu6 rem round round_even round_to rsqrt shift_left shift_right
    shift_right_arithmetic shift_right_logical shift_up sign sin sinh small_mul sqrt square sub
    tan tanh xor
    """.split()  # noqa: SIM905 (a list would take a line for each name)
)

# Kernels that only move elements, with the number of leading operands that are moved.
MOVES: Mapping[str, int | None] = {
    "broadcast": 1,
    "choose": 2,
    "concatenate": None,
    "pad_edges": 2,
    "reshape": 1,
    "rev": 1,
    "set_row": 2,
    "slice": 1,
    "slice_at": 1,
    "take": 1,
    "transpose": 1,
}


def is_static(dims: Iterable[Dim]) -> bool:
    """Whether no dimension is symbolic."""
    return not any(jax.export.is_symbolic_dim(dim) for dim in dims)


def is_key(dtype: Any) -> bool:
    """Whether this is the dtype of a typed random key."""
    return bool(jax.numpy.issubdtype(dtype, jax.dtypes.prng_key))


@dataclass(frozen=True)
class Type:
    """The shape and dtype of an array."""

    shape: Shape
    dtype: Any

    @staticmethod
    def of(array: Any) -> Type:
        """The type of an array or an abstract value. Tokens and float0 hold nothing: bool."""
        dtype = getattr(array, "dtype", jax.dtypes.float0)
        shape = tuple(getattr(array, "shape", ()))
        return Type(shape, np.dtype(bool) if dtype == jax.dtypes.float0 else dtype)


@dataclass(frozen=True, eq=False)
class Op:
    """A JAX primitive or one of our kernels, with its parameters.

    Attributes:
        name: The primitive's or kernel's name.
        outs: The types of its results.
        params: Its parameters.
        primitive: The JAX primitive, if it is one.
        scalars: For rules: per operand, the one value of all its elements, where that is known.
        partitionable: For a random op: `jax.threefry_partitionable` where it was traced.
    """

    name: str
    outs: tuple[Type, ...]
    params: Mapping[str, Any] = field(default_factory=dict)
    primitive: Any = None
    scalars: tuple[Any, ...] = ()
    partitionable: bool | None = None

    def __getitem__(self, name: str) -> Any:
        return self.params[name]

    @property
    def shape(self) -> Shape:
        """The shape of the first result."""
        return self.outs[0].shape

    @property
    def dtype(self) -> Any:
        """The dtype of the first result."""
        return self.outs[0].dtype

    @functools.cached_property
    def key(self) -> Hashable:
        """Equal for ops that compute the same function."""
        return self.name, self.outs, _hashable(self.params), self.partitionable


def _hashable(value: Any) -> Hashable:
    if isinstance(value, Mapping):
        return tuple((name, _hashable(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, float | np.generic):
        return repr(value)  # Tells -0.0 from 0.0.
    try:
        hash(value)
    except TypeError:
        return object()
    return (value,)


@dataclass(eq=False)
class Value:
    """An array: a constant, a node's result, a block's parameter, or carried in `parts`.

    Attributes:
        origins: Ops and operands known to give this value, from before rules took them apart.
        serial: Rises with the time of making.
    """

    type: Type
    const: NDArray[Any] | None = None
    node: Node | None = None
    parts: tuple[Value, ...] = ()
    origins: list[tuple[Op, tuple[Value, ...]]] = field(default_factory=list)
    serial: int = field(default_factory=itertools.count().__next__)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> Any:
        return self.type.dtype

    @property
    def size(self) -> Dim:
        return math.prod(self.shape)

    def made_by(self, *names: str) -> Node | None:
        """The node that computes this value, if its op is one of these."""
        return self.node if self.node and self.node.op.name in names else None

    def origin(self, name: str) -> tuple[Op, tuple[Value, ...]] | None:
        """An op of this name that gives this value, even if it was folded or taken apart."""
        return next((origin for origin in self.origins if origin[0].name == name), None)

    @property
    def unbroadcast(self) -> Value:
        """The value before it was broadcast."""
        node = self.made_by("broadcast")
        return node.args[0] if node else self

    @functools.cached_property
    def scalar(self) -> Any:
        """The one value of all elements, if that is known. Otherwise None."""
        const = self.unbroadcast.const
        return const.flat[0] if const is not None and is_uniform(const) else None


def is_uniform(array: NDArray[Any]) -> bool:
    """Whether the array has elements, and all have the same bits."""
    if array.size == 0 or array.flat[0].tobytes() != array.flat[-1].tobytes():
        return False
    return bool(array.tobytes() == array.flat[0].tobytes() * array.size)


@dataclass(frozen=True)
class Source:
    """The user's equations that led to a node, outermost first."""

    equations: tuple[Any, ...] = ()


@dataclass(eq=False)
class Node:
    """One application of a kernel. Loops and branches hold blocks."""

    op: Op
    args: tuple[Value, ...]
    source: Source
    blocks: tuple[Block, ...] = ()
    outs: tuple[Value, ...] = ()


@dataclass(eq=False)
class Block:
    """Nodes in order. They may use the values of the blocks around them."""

    params: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)


def live_nodes(values: Iterable[Value]) -> set[Node]:
    """The nodes on which the values depend."""
    live: set[Node] = set()
    pending = list(values)
    while pending:
        node = pending.pop().node
        if node and node not in live:
            live.add(node)
            pending += node.args
            pending += [result for block in node.blocks for result in block.results]
    return live
