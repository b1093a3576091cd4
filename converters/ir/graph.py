"""The data structures of the IR: types, ops, values, nodes and blocks."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

Dim: TypeAlias = Any  # An int, or one of jax.export's symbolic dimensions.
Shape: TypeAlias = tuple[Dim, ...]
Array: TypeAlias = NDArray[Any]
Frame: TypeAlias = tuple[str, int, str]  # A source file, a line and a function.

# The folders before a library's own, in the path of one of its files.
INSTALLED = re.compile(r".*/(site|dist)-packages/")

# Constants up to this many elements are not worth storing once, or as one repeated value.
SMALL = 64

BOOL = np.dtype(bool)
INT32 = np.dtype(np.int32)
FLOAT32 = np.dtype(np.float32)


def is_static(dims: Iterable[Dim]) -> bool:
    """Whether no dimension is symbolic."""
    return not any(map(jax.export.is_symbolic_dim, dims))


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
        """The type of an array or abstract value. Tokens and float0 hold no data: they get bool."""
        dtype = getattr(array, "dtype", jax.dtypes.float0)
        shape = tuple(getattr(array, "shape", ()))
        return Type(shape, BOOL if dtype == jax.dtypes.float0 else dtype)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False)
class Op:
    """An op of `ops.OPS` with its parameters. During lowering it may still be a JAX primitive.

    Attributes:
        outs: The types of its results.
        primitive: The JAX primitive, if it is one.
        scalars: For each operand, its `Value.scalar`. Set only when the op is given to a rule.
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

    def changed(self, shape: Iterable[Dim] | None = None, /, **params: Any) -> Op:
        """A copy of the op with another result shape, or with some parameters replaced."""
        outs = self.outs if shape is None else (Type(tuple(shape), self.dtype),)
        return replace(self, outs=outs, params={**self.params, **params})

    @functools.cached_property
    def key(self) -> Hashable:
        """A hashable key that is equal for ops which compute the same function."""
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
    """An array: a constant, a node's result, a block's parameter, or a group of carrier `parts`.

    Attributes:
        const: A constant's data. Where possible it is a strided view of the model's own array.
        origins: The ops, with their operands, that gave this value before they were folded or
            decomposed.
        serial: A counter that orders values by when they were created.
    """

    type: Type
    const: NDArray[Any] | None = None
    node: Node | None = None
    parts: tuple[Value, ...] = ()
    origins: list[tuple[Op, tuple[Value, ...]]] = field(default_factory=list)
    serial: int = field(default_factory=itertools.count().__next__)

    def __repr__(self) -> str:
        return f"Value({self.type})"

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
        """The first of `origins` whose op has this name."""
        return next((origin for origin in self.origins if origin[0].name == name), None)

    @property
    def unbroadcast(self) -> Value:
        """The value before it was broadcast."""
        node = self.made_by("broadcast")
        return node.args[0] if node else self

    @functools.cached_property
    def scalar(self) -> Any:
        """The number that every element equals, if that is known. Otherwise None."""
        const = self.unbroadcast.const
        return const.flat[0] if const is not None and is_uniform(const) else None


def same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Whether two arrays of one type are equal, NaNs and the signs of zeros included."""
    if a.__array_interface__ == b.__array_interface__:
        return True
    if a.dtype.itemsize > 8:
        return a.tobytes() == b.tobytes()
    bits = f"u{a.dtype.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())


def is_uniform(array: NDArray[Any]) -> bool:
    """Whether the array has elements, and all have the same bits."""
    if array.size == 0 or array.flat[0].tobytes() != array.flat[-1].tobytes():
        return False
    return same_bits(array, np.broadcast_to(np.asarray(array.flat[0]), array.shape))


class Source:
    """Where in the model a node comes from. This base class stands for "nowhere"."""

    @property
    def primitive(self) -> str:
        """The name of the JAX primitive."""
        return ""

    @property
    def scope(self) -> str:
        """The path of the enclosing modules, such as `Net/Dense_0`."""
        return ""

    @property
    def frame(self) -> Frame | None:
        """The innermost call in the user's own code."""
        return None

    @property
    def library_frame(self) -> Frame | None:
        """The call in an installed library that made the op, if the user's code did not."""
        return None

    def described(self, spell: Callable[[Frame], str]) -> str:
        """The user's line, as `spell` gives it, and then the library's. Either may be missing."""
        places = [spell(self.frame)] if self.frame else []
        if library := self.library_frame:
            places.append(f"{INSTALLED.sub('', library[0])}:{library[1]}")
        return " via ".join(places)

    @property
    def line(self) -> str:
        """Such as `model.py:31 via flax/linen/linear.py:287`, with no folder of this machine."""
        return self.described(lambda frame: f"{frame[0].rpartition('/')[2]}:{frame[1]}")


@dataclass(eq=False)
class Node:
    """One application of an op. Loops and branches hold blocks.

    Attributes:
        sizes: The int32 vectors that hold the op's `sizes`, once a pass has computed them.
    """

    op: Op
    args: tuple[Value, ...]
    source: Source
    blocks: tuple[Block, ...] = ()
    outs: tuple[Value, ...] = ()
    sizes: tuple[Value, ...] = ()

    def __repr__(self) -> str:
        return f"Node({self.op.name})"


@dataclass(eq=False)
class Block:
    """A list of nodes, which may read values of enclosing blocks. A whole model is one block."""

    params: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        """Every node, those of inner blocks included."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()


@dataclass(frozen=True)
class Subfunction:
    """The indices of the parameters and results that form one entry point of a block."""

    params: Sequence[int]
    results: Sequence[int]

    @staticmethod
    def whole(block: Block) -> Subfunction:
        """The subfunction that has all of a block's parameters and results."""
        return Subfunction(range(len(block.params)), range(len(block.results)))

    def of(self, block: Block) -> Block:
        """This subfunction of the block, as a block that shares its values and nodes."""
        results = [block.results[index] for index in self.results]
        live = live_nodes(results)
        nodes = [node for node in block.nodes if node in live]
        return Block([block.params[index] for index in self.params], nodes, results)


def operands(node: Node) -> list[Value]:
    """The values that a node reads: its arguments, its sizes and the results of its blocks."""
    values = [*node.args, *node.sizes]
    for block in node.blocks:
        values += block.results
    return values


def live_nodes(values: Iterable[Value]) -> set[Node]:
    """The nodes on which the values depend."""
    live: set[Node] = set()
    pending = list(values)
    while pending:
        node = pending.pop().node
        if node and node not in live:
            live.add(node)
            pending += operands(node)
    return live


def values_read(results: Sequence[Value]) -> set[Value]:
    """The values on which the results depend, and the results themselves."""
    return {*results, *(x for node in live_nodes(results) for x in operands(node))}


def readers(block: Block, live: Iterable[Node] | None = None) -> Counter[Value]:
    """Counts the reads of each value by the block's results and by its `live_nodes`."""
    nodes = live_nodes(block.results) if live is None else live
    return Counter(itertools.chain(block.results, *map(operands, nodes)))
