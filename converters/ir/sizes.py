"""Working out symbolic dimensions from the sizes of a graph's inputs."""

from __future__ import annotations

import abc
import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import jax

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import Dim, Shape, is_static

T = TypeVar("T")


class Sizes(abc.ABC, Generic[T]):
    """Evaluates dimensions, each once, in whatever a subclass computes with."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._solution, places, _ = jax_compat.solve_dimensions(shapes)
        self._places = {name: (index, axis) for name, index, axis in places}
        self._symbolic = [dim for shape in shapes for dim in shape if not is_static([dim])]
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
                values = [self._factor(factor) for factor in factors]
                values += [self.number(int(coefficient))] if coefficient != 1 or not values else []
                terms.append(functools.reduce(functools.partial(self.combine, "mul"), values))
            self._known[dim] = functools.reduce(functools.partial(self.combine, "add"), terms)
        return self._known[dim]

    def _factor(self, factor: str | tuple[str, Dim, Dim]) -> T:
        if not isinstance(factor, str):
            return self.combine(factor[0], self.size(factor[1]), self.size(factor[2]))
        if factor in self._places:
            return self.measure(*self._places[factor])
        if factor in self._solution:
            return self.size(self._solution[factor])
        rewritten = jax_compat.dimension_named(factor, self._symbolic[0])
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


class ChosenSizes(KnownSizes):
    """The dimensions as numbers, for these values of the symbols."""

    def __init__(self, shapes: Sequence[Shape], values: Mapping[str, int]) -> None:
        super().__init__(shapes, ())
        self._values = values

    def at(self, values: Mapping[str, int]) -> ChosenSizes:
        """The same dimensions for other values, without solving the shapes again."""
        other = copy.copy(self)
        other._values, other._known = values, {}
        return other

    def _factor(self, factor: str | tuple[str, Dim, Dim]) -> int:
        is_chosen = isinstance(factor, str) and factor in self._values
        return self._values[str(factor)] if is_chosen else super()._factor(factor)
