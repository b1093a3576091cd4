"""Calls of `jax.numpy` and the like as operations, for converters that patch those functions.

While a model is traced, each such call is put into a `jit` with a name that stands for the call.
A replay then calls the function by its name again, and so meets the converter's patch.
"""

from __future__ import annotations

import contextlib
import inspect
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax

_MODULES = ("jax.numpy", "jax.numpy.linalg", "jax.numpy.fft", "jax.nn", "jax.random")
_OPERAND = object()


@dataclass(frozen=True, eq=False)
class ApiCall:
    """A function, and its arguments with gaps where traced arrays stood.

    Attributes:
        name: The function's full name, such as `jax.numpy.take`.
    """

    name: str
    structure: Any
    leaves: Sequence[Any]

    def arguments(self, operands: Sequence[Any], convert: Any = lambda leaf: leaf) -> Any:
        """`(args, kwargs)`, with the operands in the gaps and `convert` applied to the rest."""
        remaining = iter(operands)
        filled = (next(remaining) if leaf is _OPERAND else convert(leaf) for leaf in self.leaves)
        return jax.tree.unflatten(self.structure, filled)

    def run(self, operands: Sequence[Any], convert: Any) -> list[Any]:
        """Calls whatever now goes by that name."""
        args, kwargs = self.arguments(operands, convert)
        return list(jax.tree.leaves(pkgutil.resolve_name(self.name)(*args, **kwargs)))


_recorded: dict[str, ApiCall] = {}


def api_call(equation: Any) -> ApiCall | None:
    """The call that an equation stands for, if it stands for one."""
    name = equation.params.get("name")
    return _recorded.get(name) if isinstance(name, str) else None


@contextlib.contextmanager
def recording_api_calls() -> Iterator[None]:
    """Makes the calls that are traced within the block show as single equations."""
    originals = [
        (module, name, function)
        for module in map(pkgutil.resolve_name, _MODULES)
        for name, function in vars(module).items()
        if callable(function) and not inspect.isclass(function) and not name.startswith("_")
    ]
    try:
        for module, name, function in originals:
            setattr(module, name, _Recorder(f"{module.__name__}.{name}", function))
        # JAX keys its cached traces by the default device, which keeps these apart from others.
        with jax.default_device(jax.devices()[0]):
            yield
    finally:
        for module, name, function in originals:
            setattr(module, name, function)


class _Recorder:
    busy = False

    def __init__(self, name: str, function: Any) -> None:
        self._name, self._function = name, function

    def __getattr__(self, attribute: str) -> Any:  # Such as `jnp.add.reduce`.
        return getattr(self._function, attribute)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        takes_function = any(callable(leaf) and not inspect.isclass(leaf) for leaf in leaves)
        if _Recorder.busy or takes_function:
            return self._function(*args, **kwargs)
        operands = [leaf for leaf in leaves if _is_traced(leaf)]
        call = ApiCall(self._name, structure, [_OPERAND if _is_traced(x) else x for x in leaves])

        def marked(*traced: Any) -> Any:
            inner_args, inner_kwargs = call.arguments(traced)
            result = self._function(*inner_args, **inner_kwargs)
            if not (results := jax.tree.leaves(result)) or not all(map(_is_traced, results)):
                raise TypeError  # Such as `jnp.shape`, whose result must stay a Python value.
            return result

        marked.__name__ = f"api_call_{len(_recorded)}"
        _recorded[marked.__name__], _Recorder.busy = call, True
        try:
            return jax.jit(marked)(*operands)
        except Exception:
            return self._function(*args, **kwargs)
        finally:
            _Recorder.busy = False


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)
