"""Running a program with its float32 numbers in float64, to see JAX's own rounding."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters.jax_compat import opened
from jaxcross.harness.models.jaxprs.interpreter import Interpreter, bind
from jaxcross.harness.models.jaxprs.structure import Site, bodies

_DTYPE_PARAMS = ("dtype", "new_dtype", "preferred_element_type")


def in_doubles(
    functions: Mapping[str, Callable[..., Sequence[Any]]], weights: Sequence[Any]
) -> Callable[[str, Sequence[Any], Sequence[Any]], list[Any]]:
    """Calls one by its name, on the weights and on further arrays.

    The last of those may be in float64 already, and are then given again in their real dtypes.
    """
    with jax.enable_x64(True):
        wide = [_doubled(jnp.asarray(x)) for x in weights]
    compiled: dict[object, Callable[..., list[Any]]] = {}

    def run(name: str, arrays: Sequence[Any], last: Sequence[Any]) -> list[Any]:
        like = [*arrays[: len(arrays) - len(last)], *last]
        if (key := (name, *(x.shape for x in like))) not in compiled:
            traced = jax.make_jaxpr(functions[name])(*weights, *like)
            compiled[key] = jax.jit(lambda flat: _Doubler().run(traced, flat))
        with jax.enable_x64(True):
            return [np.asarray(y) for y in compiled[key]([*wide, *map(_doubled, arrays)])]

    return run


def _doubled(array: Any) -> Any:
    return array.astype(np.float64) if array.dtype == np.float32 else array


class _Doubler(Interpreter):
    def run(self, jaxpr: Any, operands: Sequence[Any], within: Site = ()) -> list[Any]:
        atoms = opened(jaxpr)[0].outvars
        return list(map(_typed, super().run(jaxpr, operands, within), atoms))

    def step(self, site: Site, equation: Any, operands: list[Any]) -> Sequence[Any]:
        operands, params = list(map(_typed, operands, equation.invars)), equation.params
        if bodies(equation):
            return super().step(site, equation, operands)
        if equation.primitive.name == "bitcast_convert_type" or any("jaxpr" in p for p in params):
            pairs = zip(operands, equation.invars, strict=True)  # The operands keep their dtypes.
            narrow = [x.astype(np.float32) if _is_single(atom) else x for x, atom in pairs]
            return list(map(_doubled, bind(equation, narrow)))
        wider = {p: np.dtype(np.float64) for p in _DTYPE_PARAMS if params.get(p) == np.float32}
        return bind(equation, operands, **wider)


def _is_single(atom: Any) -> bool:
    return bool(getattr(atom.aval, "dtype", None) == np.float32)


def _typed(value: Any, atom: Any) -> Any:
    """A literal may be a Python number, which would now be taken for one of 64 bits."""
    if _is_single(atom):
        return jnp.asarray(value, np.float64)
    return value if isinstance(value, jax.core.Tracer) else jnp.asarray(value, atom.aval.dtype)
