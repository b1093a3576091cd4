"""What every format's reader returns: the leaves' shapes now, and their values on request."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxcross.harness.checkpoints.dtypes import kind
from jaxcross.harness.checkpoints.names import Name, name_of_path, show
from jaxcross.harness.checkpoints.reading import WrongFormatError


@dataclass(frozen=True)
class LeafType:
    """The shape and dtype of an array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Stored:
    """The numeric leaves of a checkpoint.

    Attributes:
        leaves: Each leaf, by name.
        load: Yields the values of the given leaves, in any order, and reads no others if the
            format allows. An optimiser's state is often twice the size of the weights.
    """

    leaves: Mapping[Name, LeafType]
    load: Callable[[Sequence[Name]], Iterator[tuple[Name, NDArray[Any]]]]


def by_name(pairs: Iterable[tuple[Name, Any]]) -> dict[Name, Any]:
    """Builds a dict of leaves. Raises `WrongFormatError` if two have the same name."""
    found: dict[Name, Any] = {}
    for name, value in pairs:
        if name in found:
            raise WrongFormatError(f"two leaves are both named {show(name)}")
        found[name] = value
    return found


def in_memory(pairs: Iterable[tuple[Name, Any]]) -> Stored:
    """Wraps values that are already read. `load` releases each one as it yields it."""
    arrays = by_name((name, np.asarray(value)) for name, value in pairs)
    leaves = {name: LeafType(x.shape, x.dtype) for name, x in arrays.items() if kind(x.dtype)}
    return Stored(leaves, lambda names: ((name, arrays.pop(name)) for name in names))


def named_leaves(tree: Any) -> list[tuple[Name, Any]]:
    """The leaves of a pytree, with their names."""
    return [(name_of_path(path), leaf) for path, leaf in jax.tree.leaves_with_path(tree)]


def combined(parts: Sequence[tuple[Name, Stored]]) -> Stored:
    """Several checkpoints as one, each under its prefix."""
    leaves = by_name(
        (prefix + name, leaf) for prefix, part in parts for name, leaf in part.leaves.items()
    )

    def load(names: Sequence[Name]) -> Iterator[tuple[Name, NDArray[Any]]]:
        wanted = set(names)
        for prefix, part in parts:
            if own := [name for name in part.leaves if prefix + name in wanted]:
                yield from ((prefix + name, value) for name, value in part.load(own))

    return Stored(leaves, load)
