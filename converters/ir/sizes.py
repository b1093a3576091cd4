"""Working out symbolic dimensions from the sizes of a graph's inputs."""

from __future__ import annotations

import abc
import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

import jax

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import Dim, Shape, is_static

T = TypeVar("T")
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    each.__name__: each for each in (operator.add, operator.mul, operator.floordiv, operator.mod)
} | {"max": max, "min": min}


class Sizes(abc.ABC, Generic[T]):
    """Evaluates symbolic dimensions, each once. Subclasses compute with ints, nodes or tensors."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._solution, places, _ = jax_compat.solve_dimensions(shapes)
        self._places = {name: (index, axis) for name, index, axis in places}
        self._symbolic = [dim for shape in shapes for dim in shape if not is_static([dim])]
        self._known: dict[Dim, T] = {}

    @abc.abstractmethod
    def number(self, value: int) -> T:
        """Represents a fixed size."""

    @abc.abstractmethod
    def measure(self, index: int, axis: int) -> T:
        """Reads the size of input number `index` along an axis."""

    @abc.abstractmethod
    def combine(self, operation: str, left: T, right: T) -> T:
        """Applies an operation to two sizes: add, mul, floordiv, mod, max or min."""

    def value(self, index: int) -> T:
        """Reads input number `index`, an int32 scalar. Only the sizes of a running model can."""
        raise NotImplementedError

    def size(self, dim: Dim) -> T:
        """Evaluates a dimension, fixed or symbolic."""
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
    """Evaluates dimensions to ints, given the actual shapes of the inputs."""

    def __init__(self, shapes: Sequence[Shape], actual: Sequence[Sequence[int]]) -> None:
        super().__init__(shapes)
        self._actual = actual

    def number(self, value: int) -> int:
        return value

    def measure(self, index: int, axis: int) -> int:
        return self._actual[index][axis]

    def combine(self, operation: str, left: int, right: int) -> int:
        return int(_OPERATIONS[operation](left, right))


class ChosenSizes(KnownSizes):
    """Evaluates dimensions to ints, given a value for each symbol."""

    def __init__(self, shapes: Sequence[Shape], values: Mapping[str, int]) -> None:
        super().__init__(shapes, ())
        self._values = values

    def at(self, values: Mapping[str, int]) -> ChosenSizes:
        """A copy with other values for the symbols, which saves solving the shapes again."""
        other = copy.copy(self)
        other._values, other._known = values, {}
        return other

    def _factor(self, factor: str | tuple[str, Dim, Dim]) -> int:
        is_chosen = isinstance(factor, str) and factor in self._values
        return self._values[str(factor)] if is_chosen else super()._factor(factor)
