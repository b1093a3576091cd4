"""Symbolic dimensions. Each converter traces with symbols of its own, so a replay renames them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import jax

from jaxcross.converters.jax_compat import dimension_terms

# The value of each symbol: a size, or a dimension of the trace that is under way.
Dims: TypeAlias = Mapping[str, Any]

_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": jax.core.max_dim,
    "min": jax.core.min_dim,
}


def is_symbolic(value: Any) -> bool:
    """Whether a value is a symbolic dimension."""
    return bool(jax.export.is_symbolic_dim(value))


def symbols(value: Any) -> set[str]:
    """The symbols in a dimension, a shape or any nest of tuples."""
    if isinstance(value, tuple | list):
        return {name for item in value for name in symbols(item)}
    if not is_symbolic(value):
        return set()
    factors = (factor for _, term in dimension_terms(value) for factor in term)
    return {name for f in factors for name in ({f} if isinstance(f, str) else symbols(f[1:]))}


def evaluate(dim: Any, dims: Dims) -> Any:
    """A dimension with its symbols replaced."""
    if not is_symbolic(dim):
        return dim

    def value(factor: str | tuple[str, Any, Any]) -> Any:
        if isinstance(factor, str):
            return dims[factor]
        return _FUNCTIONS[factor[0]](evaluate(factor[1], dims), evaluate(factor[2], dims))

    return sum(times * math.prod(map(value, term)) for times, term in dimension_terms(dim))


def shape_at(shape: Iterable[Any], dims: Dims) -> tuple[Any, ...]:
    """A shape with its symbols replaced."""
    return tuple(evaluate(dim, dims) for dim in shape)


def readable_from(shapes: Sequence[Sequence[Any]]) -> dict[str, tuple[int, int, int, int]]:
    """Each symbol that a dimension of these shapes determines, as `times * symbol + plus`.

    Returns:
        For each such symbol: the index of the shape, the axis, `times` and `plus`.
    """
    found: dict[str, tuple[int, int, int, int]] = {}
    for index, shape in enumerate(shapes):
        for axis, dim in enumerate(shape):
            terms = dimension_terms(dim) if is_symbolic(dim) else []
            varying = [(times, term) for times, term in terms if term]
            match varying:
                case [(times, [str(name)])] if name not in found or str(dim) == name:
                    found[name] = (index, axis, times, sum(n for n, term in terms if not term))
    return found


def read(shapes: Sequence[Sequence[Any]], actual: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """The value of each symbol that is `readable_from` the shapes, in arrays of `actual` shapes."""
    return {
        name: (actual[index][axis] - plus) // times
        for name, (index, axis, times, plus) in readable_from(shapes).items()
    }
