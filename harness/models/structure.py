"""A digest of everything in a jaxpr that can change what it computes.

The printed form will not do: it leaves out constants, each equation's context and much of the
parameters. Here a value is either taken apart to the end, or refused.
"""

from __future__ import annotations

import copyreg
import dataclasses
import enum
import hashlib
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive

from jaxcross.converters import jax_compat
from jaxcross.harness.digests import digest_of

_PLAIN = (str, bytes, int, float, complex, enum.Enum, range, type(None), type(...))


class OpaqueError(Exception):
    """A program holds code or state that cannot be read."""


def digest_arrays(arrays: Iterable[Any]) -> str:
    """SHA-256 over the dtype, shape and bytes of each array."""
    digest = hashlib.sha256()
    for value in arrays:
        value = value[...] if isinstance(value, jax.Ref) else value
        if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value)
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def digest_structure(jaxpr: Any) -> str:
    """Alike in every process, and whatever file or line the program was traced from.

    Raises:
        OpaqueError: It holds a function or an object that is not JAX's own.
    """
    return _Reader().read(jaxpr)


class _Reader:
    """Reads each object once, since a program shares its types and many of its parts."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, str]] = {}  # Holding an object keeps its id unique.

    def read(self, value: Any) -> str:
        if isinstance(value, _PLAIN) and not isinstance(value, np.generic):
            return repr(value)
        if type(value) is tuple:
            return f"({','.join(map(self.read, value))})"
        if id(value) not in self._seen:
            parts = tuple(self._parts(value))
            self._seen[id(value)] = value, digest_of(type(value).__qualname__, self.read(parts))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[Any]:
        match value:
            case np.ndarray() if value.dtype.hasobject:
                return value.shape, *value.flat
            case np.ndarray() | np.generic() | jax.Array() | jax.Ref():
                return value.dtype, digest_arrays([value])
            case jax.core.ShapedArray():
                return value.shape, value.dtype, repr(value), value.sharding
            case np.dtype() | jax.Device():
                return [repr(value)]
            case tuple() | list():
                return value
            case set() | frozenset():
                return sorted(map(self.read, value))
            case Mapping():
                return value.items()
            case slice():
                return value.start, value.stop, value.step
            case jax.tree_util.PyTreeDef():
                return value.node_data(), value.children()
            case Primitive(name=name) if getattr(jax.lax, f"{name}_p", None) is value:
                return [name]
            case type():
                return value.__module__, value.__qualname__
        return self._parts_of_object(value)

    def _parts_of_object(self, value: Any) -> Iterable[Any]:
        if hasattr(value, "__qualname__"):
            return [_name_of_function(value)]
        if not _is_of_jax(type(value)):
            raise OpaqueError(f"an object of the class {type(value).__qualname__}")
        if hasattr(value, "eqns"):
            return self._parts_of_jaxpr(value)
        if jax.export.is_symbolic_dim(value):
            return [str(value)]
        if isinstance(value, type(jax.random.key_dtype())):
            return [jax_compat.key_generator(value)]
        if dataclasses.is_dataclass(value):
            return [getattr(value, field.name) for field in dataclasses.fields(value)]
        # What would be pickled is all of an object's state, and this raises if some is hidden.
        # An interned object, such as an equation's context, pickles to its class alone.
        reduced = value.__reduce_ex__(4)
        if reduced[1:3] == ((type(value),), None):
            slots = (
                name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())
            )
            return [getattr(value, name, None) for name in slots if name != "__weakref__"]
        return [reduced] if isinstance(reduced, str) else reduced

    def _parts_of_jaxpr(self, jaxpr: Any) -> Iterable[Any]:
        body, constants = jax_compat.opened(jaxpr)
        numbers: dict[Any, int] = {}

        def atoms(each: Iterable[Any]) -> tuple[Any, ...]:
            return tuple(
                (atom.aval, "literal", atom.val)
                if jax_compat.is_literal(atom)
                else (atom.aval, numbers.setdefault(atom, len(numbers)))
                for atom in each
            )

        yield tuple(constants), atoms(body.constvars), atoms(body.invars)
        for equation in body.eqns:
            name = equation.primitive.name
            unused = jax_compat.UNUSED_PARAMS.get(name, ())
            params = tuple(
                sorted(item for item in equation.params.items() if item[0] not in unused)
            )
            setting = equation.ctx, jax_compat.named_scope(equation)
            yield name, params, setting, atoms(equation.invars), atoms(equation.outvars)
        yield atoms(body.outvars)


def _is_of_jax(named: Any) -> bool:
    return str(named.__module__).partition(".")[0] in ("jax", "jaxlib")


def _name_of_function(function: Any) -> str:
    """JAX's version says what one of its functions does, if it closes over nothing."""
    name = f"{function.__module__}:{function.__qualname__}"
    is_known = _is_of_jax(function) or function.__module__ == copyreg.__name__
    if not is_known or "<" in name or pkgutil.resolve_name(name) is not function:
        raise OpaqueError(f"the function {name}")
    return name
