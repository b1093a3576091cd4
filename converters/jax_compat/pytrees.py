"""Finds out how a pytree class was registered.

JAX offers no way to ask, and since 0.12.2 keeps no table in Python. But its registry tells the
garbage collector what it holds: each class twice, and then its two functions or its fields.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from types import NoneType
from typing import Any

import jax

from jaxcross.converters.jax_compat.features import Feature, needed_for, private


@dataclass(frozen=True)
class FunctionNode:
    """The arguments of `register_pytree_node`."""

    flatten: Callable[..., Any]
    unflatten: Callable[..., Any]


@dataclass(frozen=True)
class DataclassNode:
    """The arguments of `register_dataclass`."""

    data_fields: tuple[str, ...]
    meta_fields: tuple[str, ...]


def pytree_node(cls: type) -> FunctionNode | DataclassNode | None:
    """How a class was registered, or None if it was not, or is built into JAX."""
    if cls in (NoneType, tuple, list, dict) or not jax.tree_util.is_tree_node(cls):
        return None
    with needed_for(Feature.LOCAL_PYTREES):
        held = _held_after(cls)
        if held is None and issubclass(cls, tuple):  # A named tuple needs no registration.
            return None
        if held is None or not _is_readable():
            raise LookupError("the pytree registry does not show its entries")
        if len(held) > 1 and callable(held[0]) and held[0] is not held[1]:
            return FunctionNode(*held[:2])
        return _fields(cls, list(itertools.takewhile(lambda x: isinstance(x, str), held)))


def restore_registry() -> None:
    """Restores the private table that JAX 0.12.2 removed. Only `cls in table` works on it."""
    with contextlib.suppress(ImportError):
        vars(private("jax._src.tree_util")).setdefault("_registry", _NodeTypes())


class _NodeTypes:
    def __contains__(self, cls: type) -> bool:
        return jax.tree_util.is_tree_node(cls)


def _held_after(cls: type) -> list[Any] | None:
    """The objects that JAX's registry holds from the entry of this class on, if it has one."""
    held = gc.get_referents(jax.tree_util.default_registry)
    places = (i for i, (a, b) in enumerate(itertools.pairwise(held)) if a is cls and b is cls)
    place = next(places, None)
    if place is None:
        return None
    # A class that is its own `unflatten` may stand just before its entry.
    return list(itertools.dropwhile(lambda x: x is cls, held[place:]))


@functools.cache
def _is_readable() -> bool:
    """Whether a known registration reads back as it was made."""
    cls = type("Known", (), {})
    functions: list[Any] = [lambda _: ((), None), lambda *_: None]
    jax.tree_util.register_pytree_node(cls, *functions)
    return (_held_after(cls) or [])[:2] == functions


def _fields(cls: type, names: list[str]) -> DataclassNode:
    """Flattens an instance whose fields hold their own names, to see which are data."""
    blank: Any = object.__new__(cls)
    for name in names:
        object.__setattr__(blank, name, name)
    data = tuple(jax.tree_util.flatten_one_level(blank)[0])
    return DataclassNode(data, tuple(name for name in names if name not in data))
