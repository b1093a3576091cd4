"""Running a model in JAX: for the reference, and in float64 for the second opinion."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.harness.models.fingerprint import constants_of
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.verdicts.judge import NoSecondOpinionError
from jaxcross.harness.verdicts.tolerance import is_float, widen


def jitted(model: FlatModel) -> Callable[[Sequence[Any]], Arrays]:
    """The model under `jax.jit`, traced afresh, from flat inputs to finished flat outputs."""
    call = _fresh_jit(model)
    return lambda inputs: [np.asarray(output) for output in call(model.weights, *inputs)]


def in_float64(model: FlatModel, inputs: Sequence[Any]) -> Arrays:
    """The model's outputs with its float weights and inputs in double precision."""
    call = _fresh_jit(model)
    try:
        narrow = call.trace(model.weights, *inputs).jaxpr
        with jax.enable_x64(True):
            weights, wide = ([_widened(x) for x in arrays] for arrays in (model.weights, inputs))
            traced = call.trace(weights, *wide)
            change = _change_of_meaning(narrow, traced.jaxpr)
            outputs = [] if change else traced.lower().compile()(weights, *wide)
            results = [np.asarray(output) for output in outputs]
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise NoSecondOpinionError(f"{type(error).__name__}: {reason}") from error
    if change:
        raise NoSecondOpinionError(change)
    return results


def _fresh_jit(model: FlatModel) -> Any:
    """A new function, of which JAX has no trace in its caches."""
    return jax.jit(lambda weights, *inputs: model.apply(weights, *inputs))


def _widened(value: Any) -> Any:
    array = np.asarray(value)
    return widen(array) if is_float(array.dtype) else array


def _change_of_meaning(narrow: Any, wide: Any) -> str | None:
    """Two runs that differ by more than rounding would excuse an error as large as that."""
    if re.findall(r"bit_width=\d+", str(narrow)) != re.findall(r"bit_width=\d+", str(wide)):
        return "the model draws other random numbers there."
    kept = _small_scalars(wide)
    if not all(
        np.isclose(value, kept, rtol=1e-5, atol=0).any() for value in _small_scalars(narrow)
    ):
        return "the model has another epsilon there."
    return None


def _small_scalars(traced: Any) -> list[float]:
    """The constants that could be made from float32's epsilon."""
    scalars = (x for x in constants_of(traced) if np.ndim(x) == 0)
    floats = (float(x) for x in scalars if jnp.issubdtype(jnp.result_type(x), jnp.floating))
    return [x for x in floats if 1e-15 < abs(x) < 1e-3]
