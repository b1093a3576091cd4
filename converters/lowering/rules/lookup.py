"""Finds the rule for an op: one of ours, or else JAX's own decomposition."""

from __future__ import annotations

from typing import Any

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import Op, Type
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import (  # noqa: F401 (importing registers the rules)
    bits,
    convolution,
    dot,
    eigen,
    elementwise,
    fft,
    float_bits,
    gather,
    layers,
    linalg,
    loops,
    ragged,
    random,
    ranks,
    reductions,
    scatter,
    shapes,
    sorting,
    special,
    transcendental,
    windows,
)
from jaxcross.converters.lowering.rules.registry import RULES, TAKES, Rule, Takes
from jaxcross.converters.lowering.target import Target


def for_any_dtype(op: Op) -> Rule | None:
    """The op's rule, if it applies before the operands are put in carriers."""
    return RULES[op.name] if TAKES.get(op.name) is Takes.ANY else None


def find(op: Op, args: list[Type], target: Target) -> Rule:
    """The rule for an op that the target does not accept."""
    if target.too_many_axes(op, args) and target.has(op.name, args[0].dtype):
        return ranks.fewer_axes
    if any(arg.dtype.kind == "c" for arg in args):
        return find_for_complex(op)
    return RULES.get(op.name) or _jax_rule(op, "no rule for it")


def find_for_complex(op: Op) -> Rule:
    """The rule for an op with complex operands."""
    if TAKES.get(op.name, Takes.REALS) >= Takes.COMPLEX:
        return RULES[op.name]
    return _jax_rule(op, "not for complex numbers")


def _jax_rule(op: Op, otherwise: str) -> Rule:
    if op.primitive is None:
        raise Refused(f"needs {op.name}")
    if jax_compat.definition(op.primitive) is None:
        raise Refused(otherwise)
    return _as_jax_does


def _as_jax_does(op: Op, *args: Any) -> Any:
    definition = jax_compat.definition(op.primitive)
    assert definition is not None
    try:
        return definition(*args, **op.params)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise Refused(f"JAX's own definition fails: {str(error).partition(chr(10))[0]}") from error
