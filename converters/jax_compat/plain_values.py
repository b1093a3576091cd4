"""Rewrites a jaxpr so that it has no references and no high-level (hijax) primitives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import subjaxprs

from jaxcross.converters.jax_compat.features import Feature, needed_for, private
from jaxcross.converters.jax_compat.jaxprs import opened


def prepared(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr's body and constants, without references, high-level primitives or dead code."""
    body, constants = opened(without_references(low_level(jaxpr)))
    try:
        prune = private("jax.interpreters.partial_eval:dce_jaxpr")
    except (ImportError, AttributeError):  # It only saves time: the lowering drops dead nodes too.
        return body, constants
    return prune(body, [True] * len(body.outvars), instantiate=True)[0], constants


def low_level(jaxpr: Any) -> Any:
    """The jaxpr with each high-level primitive replaced by what it stands for."""
    return lowering_of_high_level()(jaxpr) if getattr(jaxpr, "is_high", False) else jaxpr


def lowering_of_high_level() -> Any:
    """JAX's private pass that expands high-level primitives."""
    with needed_for(Feature.HIGH_LEVEL):
        return private(
            "jax.interpreters.partial_eval:lower_jaxpr2",
            "jax._src.interpreters.partial_eval:lower_jaxpr2",
        )


def writes_outside(jaxpr: Any) -> bool:
    """Whether a jaxpr writes to a reference that outlives the call."""
    if not any(isinstance(constant, jax.Ref) for constant in opened(jaxpr)[1]):
        return False
    with needed_for(Feature.REFERENCES):
        on_reference = private("jax._src.state.types:RefEffect")
        read = private("jax._src.state.types:ReadEffect")
    return any(isinstance(e, on_reference) and not isinstance(e, read) for e in jaxpr.effects)


def without_references(jaxpr: Any) -> Any:
    """The jaxpr with references turned into values. One that `writes_outside` is unchanged."""
    if writes_outside(jaxpr):
        return jaxpr
    body, constants = opened(jaxpr)
    if any(isinstance(constant, jax.Ref) for constant in constants):
        values = [c[...] if isinstance(c, jax.Ref) else c for c in constants]

        def with_own_references(*args: Any) -> Any:
            pairs = zip(constants, values, strict=True)
            own = [jax.new_ref(value) if isinstance(c, jax.Ref) else c for c, value in pairs]
            return jax.core.eval_jaxpr(body, own, *args)

        jaxpr = jax.make_jaxpr(with_own_references)(*jaxpr.in_avals)
    if not (jaxpr.effects and _holds_reference(jaxpr)):
        return jaxpr
    with needed_for(Feature.REFERENCES):
        return private("jax._src.state.discharge:discharge_state")(jaxpr)


def _holds_reference(jaxpr: Any) -> bool:
    body = opened(jaxpr)[0]
    made = (var.aval for equation in body.eqns for var in equation.outvars)
    return any(isinstance(aval, jax.ref.AbstractRef) for aval in made) or any(
        map(_holds_reference, subjaxprs(body))
    )
