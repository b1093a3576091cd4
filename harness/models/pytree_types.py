"""Carrying pytree registrations to another process.

A class from a script or a notebook is pickled by value. It arrives as a new class, of which JAX
knows nothing, since the decorator that registered it does not run again.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias
from unittest import mock

import jax

from jaxcross.converters.jax_compat import DataclassNode, FunctionNode, pytree_node

Registration: TypeAlias = tuple[type, FunctionNode | DataclassNode]


def registrations(classes: Iterable[type]) -> list[Registration]:
    """Lists the classes that are pytree nodes, each with how it was registered."""
    return [(cls, node) for cls in classes if (node := pytree_node(cls))]


def make_unregistered(make_class: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    """Makes the empty class that unpickling then fills.

    Equinox and NNX register each subclass as it is made, here as one with no fields, and JAX lets
    no class be registered again.
    """
    skip = dict.fromkeys(("register_pytree_node", "register_pytree_with_keys"), mock.DEFAULT)
    with mock.patch.multiple(jax.tree_util, **skip):
        return make_class(*arguments)


def register(cls: type, node: FunctionNode | DataclassNode) -> None:
    """Registers a class, unless it is. A dataclass keeps its fields' names in paths."""
    # Every named tuple counts as a node, so for one of those only JAX's refusal tells.
    if jax.tree_util.is_tree_node(cls) and not issubclass(cls, tuple):
        return
    if isinstance(node, DataclassNode):
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        dropped = {f.name for f in fields if f.init} - {*node.data_fields, *node.meta_fields}
        jax.tree_util.register_dataclass(cls, node.data_fields, node.meta_fields, sorted(dropped))
    else:
        with contextlib.suppress(ValueError):
            _register_functions(cls, node.flatten, node.unflatten)


def _register_functions(
    cls: type, flatten: Callable[..., Any], unflatten: Callable[..., Any]
) -> None:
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
