"""Module paths for Flax NNX. Linen and Equinox put theirs on JAX's name stack; NNX does not."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax


@contextlib.contextmanager
def named_nnx_modules() -> Iterator[None]:
    """Makes each call of an NNX module open a named scope, as long as the block lasts."""
    nnx = sys.modules.get("flax.nnx")
    calling: list[Any] = []

    def scoped(call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def wrapped(module: Any, *args: Any, **kwargs: Any) -> Any:
            if calling and calling[-1] is module:  # `super().__call__`
                return call(module, *args, **kwargs)
            name = _name_in(nnx, calling[-1], module) if calling else None
            calling.append(module)
            try:
                with jax.named_scope(name or type(module).__name__):
                    return call(module, *args, **kwargs)
            finally:
                calling.pop()

        return wrapped

    classes = _subclasses(nnx.Module) if nnx else set()
    originals = {cls: vars(cls)["__call__"] for cls in classes if "__call__" in vars(cls)}
    try:
        for cls, call in originals.items():
            cls.__call__ = scoped(call)
        yield
    finally:
        for cls, call in originals.items():
            cls.__call__ = call


def _subclasses(cls: Any) -> set[Any]:
    return {cls}.union(*map(_subclasses, cls.__subclasses__()))


def _name_in(nnx: Any, parent: Any, module: Any) -> str | None:
    paths = (path for path, child in nnx.iter_modules(parent) if child is module)
    return "/".join(map(str, next(paths, ()))) or None
