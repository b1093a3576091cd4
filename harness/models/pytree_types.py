"""Carrying pytree registrations to another process.

A class from a script or a notebook is pickled by value. It arrives as a new class, of which JAX
knows nothing, since the decorator that registered it does not run again.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias
from unittest import mock

import jax

# JAX has no public way to ask how a class is flattened (0.12.1).
from jax._src.tree_util import _registry

Registration: TypeAlias = tuple[type, Callable[..., Any], Callable[..., Any]]


def registrations(classes: Iterable[type]) -> list[Registration]:
    """Those of the classes that are pytree nodes, each with its two functions."""
    entries = ((cls, _registry.get(cls)) for cls in classes)
    return [(cls, entry.to_iter, entry.from_iter) for cls, entry in entries if entry]


def make_unregistered(make_class: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    """Makes the empty class that unpickling then fills.

    Equinox and NNX register each subclass as it is made, here as one with no fields, and JAX lets
    no class be registered again.
    """
    skip = dict.fromkeys(("register_pytree_node", "register_pytree_with_keys"), mock.DEFAULT)
    with mock.patch.multiple(jax.tree_util, **skip):
        return make_class(*arguments)


def register(cls: type, flatten: Callable[..., Any], unflatten: Callable[..., Any]) -> None:
    """Registers a class, unless it is. A dataclass keeps its fields' names in paths."""
    if cls in _registry:
        return
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    names = [
        field.name
        for field in fields
        if field.metadata.get("pytree_node", True) and not field.metadata.get("static")
    ]

    def flatten_with_keys(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
        leaves, static = flatten(node)
        children = list(leaves)
        keys: Iterable[Any] = map(jax.tree_util.FlattenedIndexKey, range(len(children)))
        if len(names) == len(children):
            keys = map(jax.tree_util.GetAttrKey, names)
        return list(zip(keys, children, strict=True)), static

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
