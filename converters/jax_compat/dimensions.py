"""Solves, inspects and compares the symbolic dimensions of `jax.export`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxcross.converters.jax_compat.features import Feature, needed_for, private
from jaxcross.converters.jax_compat.jaxprs import shaped


def solve_dimensions(
    shapes: Sequence[Sequence[Any]],
) -> tuple[dict[str, Any], list[tuple[str, int, int]], list[str]]:
    """Expresses the dimension variables by the sizes of the inputs.

    Returns:
        Each variable as an expression in named sizes; each size's name, input and axis; and the
        constraints of the dimensions' scope, as the user wrote them.
    """
    symbolic = [dim for shape in shapes for dim in shape if jax.export.is_symbolic_dim(dim)]
    if not symbolic:
        return {}, [], []
    avals = tuple(shaped(tuple(shape), bool) for shape in shapes)
    tree = jax.tree.structure((tuple(0 for _ in avals), {}))
    with needed_for(Feature.SYMBOLIC_SIZES):
        solve = private("jax._src.export.shape_poly:solve_dim_vars")
        solution, _, sizes = solve(avals, args_kwargs_tree=tree)
        constraints = [each.debug_str for each in symbolic[0].scope._explicit_constraints]
    # Before each `mod(a, n) == 0`, JAX puts `n*floordiv(a, n) == a`, which says the same.
    written = [
        text
        for text, following in zip(constraints, [*constraints, ""][1:], strict=True)
        if not (re.match(r"\d+\*floordiv\(.*==", text) and following.lstrip().startswith("mod("))
    ]
    return dict(solution), list(sizes), written


def dimension_terms(dim: Any) -> list[tuple[int, list[str | tuple[str, Any, Any]]]]:
    """A symbolic dimension as a sum of (coefficient, factors).

    A factor is a variable's name or (operation, left, right), the operation being floordiv, mod,
    max or min.
    """
    with needed_for(Feature.SYMBOLIC_SIZES):
        return [
            (
                coefficient,
                [
                    factor.var if factor.var is not None else (factor.operation, *factor.operands)
                    for factor, power in term._factors
                    for _ in range(power)
                ],
            )
            for term, coefficient in dim._sorted_terms
        ]


def dimension_named(name: str, like: Any) -> Any:
    """The variable `name` in the scope of `like`, rewritten by the scope's equalities."""
    return jax.export.symbolic_shape(name, scope=like.scope)[0]


def surely(comparison: Callable[[], Any]) -> bool:
    """Whether a comparison of dimensions provably holds for every value of their symbols."""
    try:
        return bool(comparison())
    except jax.errors.InconclusiveDimensionOperation:
        return False
