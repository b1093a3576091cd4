"""Working out symbolic dimensions from the sizes of a graph's inputs."""

from __future__ import annotations

import abc
import functools
from collections.abc import Sequence
from typing import Generic, TypeVar

import jax

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import Dim, Shape

T = TypeVar("T")


class Sizes(abc.ABC, Generic[T]):
    """Evaluates dimensions, each once, in whatever a subclass computes with.

    Attributes:
        conditions: What the inputs' sizes must meet: (left, equal rather than at least, right).
    """

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._solution, places, conditions = jax_compat.solve_dimensions(shapes)
        self._places = {name: (index, axis) for name, index, axis in places}
        # That a size is at least 1 is not worth an op in every model with a free batch.
        self.conditions = [
            c for c in conditions if c[1] or c[2] != 1 or str(c[0]) not in self._places
        ]
        self._known: dict[Dim, T] = {}

    @abc.abstractmethod
    def number(self, value: int) -> T:
        """A size that is known."""

    @abc.abstractmethod
    def measure(self, index: int, axis: int) -> T:
        """The size of an input along an axis."""

    @abc.abstractmethod
    def combine(self, operation: str, left: T, right: T) -> T:
        """One of add, mul, floordiv, mod, max and min."""

    def size(self, dim: Dim) -> T:
        """Any dimension."""
        if not jax.export.is_symbolic_dim(dim):
            return self.number(int(dim))
        if dim not in self._known:
            terms = []
            for coefficient, factors in jax_compat.dimension_terms(dim):
                values = [self._factor(factor, dim) for factor in factors]
                values += [self.number(int(coefficient))] if coefficient != 1 or not values else []
                terms.append(functools.reduce(functools.partial(self.combine, "mul"), values))
            self._known[dim] = functools.reduce(functools.partial(self.combine, "add"), terms)
        return self._known[dim]

    def _factor(self, factor: str | tuple[str, Dim, Dim], within: Dim) -> T:
        if not isinstance(factor, str):
            return self.combine(factor[0], self.size(factor[1]), self.size(factor[2]))
        if factor in self._places:
            return self.measure(*self._places[factor])
        if factor in self._solution:
            return self.size(self._solution[factor])
        rewritten = jax_compat.dimension_named(factor, within)
        if str(rewritten) == factor:
            raise ValueError(f"The dimension '{factor}' is not in the shape of any input.")
        return self.size(rewritten)


class KnownSizes(Sizes[int]):
    """The dimensions as numbers, for inputs of these actual shapes."""

    def __init__(self, shapes: Sequence[Shape], actual: Sequence[Sequence[int]]) -> None:
        super().__init__(shapes)
        self._actual = actual

    def number(self, value: int) -> int:
        return value

    def measure(self, index: int, axis: int) -> int:
        return self._actual[index][axis]

    def combine(self, operation: str, left: int, right: int) -> int:
        if operation in ("max", "min"):
            return max(left, right) if operation == "max" else min(left, right)
        return int(getattr(left, f"__{operation}__")(right))

    def fit(self) -> bool:
        """Whether the actual shapes are among those that the symbolic ones allow."""
        return all(
            self.size(left) == self.size(right) if equal else self.size(left) >= self.size(right)
            for left, equal, right in self.conditions
        )


class _Chosen(KnownSizes):
    """The dimensions if every variable has one value."""

    def __init__(self, shapes: Sequence[Shape], value: int) -> None:
        super().__init__(shapes, ())
        self._value = value

    def _factor(self, factor: str | tuple[str, Dim, Dim], within: Dim) -> int:
        return self._value if isinstance(factor, str) else super()._factor(factor, within)


def smallest_sizes(shapes: Sequence[Shape]) -> KnownSizes:
    """Small sizes that fit, for a format that wants a number for every dimension."""
    for value in (*range(1, 17), *(2**power for power in range(5, 13))):
        chosen = _Chosen(shapes, value)
        sizes = KnownSizes(shapes, [[chosen.size(dim) for dim in shape] for shape in shapes])
        if sizes.fit():
            return sizes
    return _Chosen(shapes, 1)
