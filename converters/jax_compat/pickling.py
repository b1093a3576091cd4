"""Pickling a jaxpr, which JAX itself cannot do.

Most of a jaxpr is plain data. `reduce_part` covers the rest, for a pickler's `reducer_override`.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

import jax
import numpy as np
from jax.extend import linear_util
from jax.extend.core import JaxprEqn, Primitive

from jaxcross.converters.jax_compat.features import Feature, needed_for, private
from jaxcross.converters.jax_compat.frames import line_at

# By primitive, the parameters that hold functions which evaluating or converting never calls.
UNUSED_PARAMS = {
    "custom_jvp_call": {"jvp_jaxpr_fun"},
    "custom_vjp_call": {"fwd_jaxpr_thunk", "bwd", "out_trees"},
    "reduce": {"computation"},  # Its jaxpr is there too.
    "remat2": {"policy"},
}

_Frame = tuple[str, str, int]  # The file, the function's qualified name and the line.
_scope: contextvars.ContextVar[Any] = contextvars.ContextVar("scope", default=None)


def reduce_part(value: Any) -> Any:
    """The reduce tuple for one object of a jaxpr, or NotImplemented if plain pickling works."""
    kind = type(value)
    if not (isinstance(value, Primitive) or str(kind.__module__).startswith("jax")):
        return NotImplemented
    with needed_for(Feature.SENT_TRACES):
        if isinstance(value, JaxprEqn):
            return _reduce_equation(value)
        if isinstance(value, linear_util.WrappedFun):
            return _wrapped_left_behind, (value.debug_info,)
        if isinstance(value, jax.export.SymbolicScope):
            return _scope_with, ([each.debug_str for each in value._explicit_constraints],)
        if isinstance(value, np.ndarray):  # A typed constant. Plain pickling loses its type.
            return kind, (np.asarray(value), jax.typeof(value))
        if kind.__name__ == "_DimExpr":  # It keeps a hash, which holds in one process only.
            return _dimension, (str(value), value.scope)
        if kind.__name__ == "Traceback":
            return _traceback, (tuple(map(_frame, *value.raw_frames())),)
        if kind.__name__ == "JaxprEqnContext":
            return _context, (kind, object.__getstate__(value)[1])  # type: ignore[index]
    # Primitives, effects and sentinels are compared by identity.
    address = None if isinstance(value, jax.core.AbstractValue) else _address(value)
    return (pkgutil.resolve_name, (address,)) if address else NotImplemented


@contextlib.contextmanager
def dimensions_like(shapes: Iterable[Sequence[Any]]) -> Iterator[None]:
    """Symbolic dimensions that are unpickled in the block join the scope of these shapes."""
    scopes = (dim.scope for shape in shapes for dim in shape if jax.export.is_symbolic_dim(dim))
    token = _scope.set(next(scopes, None))
    try:
        yield
    finally:
        _scope.reset(token)


def _scope_with(constraints: Sequence[str]) -> Any:
    return _scope.get() or jax.export.SymbolicScope(constraints)


def _dimension(text: str, scope: Any) -> Any:
    return jax.export.symbolic_shape(text, scope=scope)[0]


def _reduce_equation(equation: Any) -> Any:
    """Reduces an equation without the functions in `UNUSED_PARAMS`, which close over a trace."""
    params = dict(equation.params)
    for name in UNUSED_PARAMS.get(equation.primitive.name, ()):
        if callable(params.get(name)):
            params[name] = _left_behind
    make, arguments, (_, slots), *_ = equation.__reduce_ex__(4)
    return make, arguments, (None, {**slots, "params": params})


def _left_behind(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError("A trace from another process cannot be differentiated.")


def _wrapped_left_behind(debug_info: Any) -> Any:
    return linear_util.wrap_init(_left_behind, debug_info=debug_info)


def _context(kind: type, slots: Mapping[str, Any]) -> Any:
    """Rebuilds an equation's context. Its own `__new__` would return the context now in force."""
    context: Any = object.__new__(kind)
    for name, value in slots.items():
        object.__setattr__(context, name, value)
    return context


def _address(value: Any) -> str | None:
    """`module:name`, if the value is a global of one of JAX's modules, or a primitive of any."""
    if found := _globals_by_id(len(sys.modules)).get(id(value)):
        return found[0]
    if isinstance(value, Primitive):
        raise TypeError(f"the primitive {value.name} is in no module that can be imported")
    return None


@functools.lru_cache(maxsize=1)
def _globals_by_id(module_count: int) -> dict[int, tuple[str, object]]:
    """Maps the id of each global of JAX, and of each primitive, to its address and its value.

    `module_count` makes the cache miss after an import. Holding each value keeps its id unique.
    """
    found: dict[int, tuple[str, object]] = {}
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and name != "__main__":
            is_of_jax = name.partition(".")[0] == "jax"
            for attribute, value in list(vars(module).items()):
                if attribute.isidentifier() and (is_of_jax or issubclass(type(value), Primitive)):
                    found.setdefault(id(value), (f"{name}:{attribute}", value))
    return found


@functools.lru_cache(maxsize=4096)
def _frame(code: CodeType, instruction: int) -> _Frame:
    return code.co_filename, code.co_qualname, line_at(code, instruction)


def _traceback(frames: Sequence[_Frame]) -> Any:
    """Rebuilds a traceback. JAX only records real stacks, so this calls a function per frame."""
    with needed_for(Feature.SENT_TRACES):
        call = private("jax._src.source_info_util:Traceback").get_traceback
        outermost = private("jax._src.interpreters.partial_eval:TracebackScope")
    for frame in frames:
        call = functools.partial(_function_at(*frame), call)
    with outermost():
        return call()


@functools.cache
def _function_at(file: str, qualified_name: str, line: int) -> Callable[..., Any]:
    """A function that calls its argument, and that tracebacks show at this file and line."""
    code = (lambda call: call()).__code__.replace(
        co_filename=file,
        co_name=qualified_name.rpartition(".")[2],
        co_qualname=qualified_name,
        co_firstlineno=line,
    )
    return FunctionType(code, {})
