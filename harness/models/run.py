"""Running a model in JAX: for the reference, and in float64 for the second opinion."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.verdicts.judge import NoSecondOpinionError
from jaxcross.harness.verdicts.tolerance import is_float, widen


def jitted(model: FlatModel) -> Callable[[Sequence[Any]], Arrays]:
    """The model under `jax.jit`, traced afresh, from flat inputs to finished flat outputs."""
    call = jax.jit(lambda weights, *inputs: model.apply(weights, *inputs))
    return lambda inputs: [np.asarray(output) for output in call(model.weights, *inputs)]


def in_float64(model: FlatModel, inputs: Sequence[Any]) -> Arrays:
    """The model's outputs with its float weights and inputs in double precision."""
    call = jax.jit(lambda weights, *inputs: model.apply(weights, *inputs))
    try:
        draws = _random_draws(call.trace(model.weights, *inputs))
        with jax.enable_x64(True):
            weights, wide = ([_widened(x) for x in arrays] for arrays in (model.weights, inputs))
            traced = call.trace(weights, *wide)
            same_draws = _random_draws(traced) == draws
            outputs = traced.lower().compile()(weights, *wide) if same_draws else []
            results = [np.asarray(output) for output in outputs]
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise NoSecondOpinionError(f"{type(error).__name__}: {reason}") from error
    if not same_draws:
        # The two runs would differ by far more than rounding, and that would excuse any error.
        raise NoSecondOpinionError("the model draws other random numbers there.")
    return results


def _widened(value: Any) -> Any:
    array = np.asarray(value)
    return widen(array) if is_float(array.dtype) else array


def _random_draws(traced: Any) -> list[str]:
    return re.findall(r"bit_width=\d+", str(traced.jaxpr))
