"""Reads JAX's own decompositions of primitives, and its test cases for them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from jaxcross.converters.jax_compat.features import Feature, needed_for, private

_WRAPPERS = ("_exp_log_unary_lowering", "_trig_unary_lowering", "_trig_binary_lowering")


def definition(primitive: Any) -> Callable[..., Any] | None:
    """The JAX function into which JAX itself decomposes a primitive, if there is one."""
    found: Callable[..., Any] | None = None
    with needed_for(Feature.DEFINITIONS):
        rules = private("jax.interpreters.mlir:_lowerings", "jax._src.interpreters.mlir:_lowerings")
        entry = rules.get(primitive)
        rule = getattr(entry, "rule", entry)
        if getattr(rule, "__qualname__", "").startswith("lower_fun."):
            found = inspect.getclosurevars(rule).nonlocals["fun"]
        elif (
            isinstance(rule, functools.partial) and getattr(rule.func, "__name__", "") in _WRAPPERS
        ):
            found = rule.args[0]
    return found


def primitive_cases() -> list[Any]:
    """The cases with which JAX tests its primitives."""
    with needed_for(Feature.PRIMITIVE_CASES):
        return list(private("jax._src.internal_test_util.test_harnesses:all_harnesses"))
