"""Symbolic dimensions as tensors."""

from __future__ import annotations

import functools
import operator
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import tensorflow as tf

from jaxcross.converters import jax_compat
from jaxcross.converters.plain_tf.graph.ir import Dim, Shape, is_static

_OPERATIONS = {
    "floordiv": tf.math.floordiv,
    # Not FloorMod, which some runtimes compute in floats.
    "mod": lambda x, y: x - tf.math.floordiv(x, y) * y,
    "max": tf.maximum,
    "min": tf.minimum,
}


@dataclass(frozen=True)
class Sizes:
    """Evaluates dimensions, each once, from the shapes of the inputs.

    Attributes:
        solution: The dimension variables, in terms of the inputs' sizes.
        conditions: What the inputs' sizes must meet: (left, equal rather than at least, right).
        known: The tensors made so far, by name or expression.
    """

    solution: dict[str, Dim]
    conditions: list[tuple[Dim, bool, Dim]]
    known: ChainMap[Any, Any]

    @staticmethod
    def of_inputs(shapes: Sequence[Shape], tensors: Sequence[Any]) -> Sizes:
        """Solves for the dimension variables."""
        if all(map(is_static, shapes)):
            return Sizes({}, [], ChainMap())
        solution, sizes, conditions = jax_compat.solve_dimensions(shapes)
        known = {name: tf.shape(tensors[index])[axis] for name, index, axis in sizes}
        # That a size is at least 1 is not worth an op in every model with a free batch.
        conditions = [c for c in conditions if c[1] or c[2] != 1 or str(c[0]) not in known]
        return Sizes(solution, conditions, ChainMap(known))

    @staticmethod
    def is_known(dim: Dim) -> bool:
        """Whether the dimension is a number."""
        return not jax.export.is_symbolic_dim(dim)

    def nested(self) -> Sizes:
        """For a loop or branch, whose tensors must not be used outside it."""
        return Sizes(self.solution, self.conditions, self.known.new_child())

    def size(self, dim: Dim) -> Any:
        """An int, or an int32 scalar tensor."""
        if self.is_known(dim):
            return int(dim)
        if dim not in self.known:
            terms = []
            for coefficient, factors in jax_compat.dimension_terms(dim):
                values = [self._factor(factor, dim) for factor in factors]
                values += [int(coefficient)] if coefficient != 1 or not values else []
                terms.append(functools.reduce(operator.mul, values))
            self.known[dim] = functools.reduce(operator.add, terms)
        return self.known[dim]

    def vector(self, dims: Sequence[Dim]) -> Any:
        """An int32 vector."""
        sizes = [self.size(dim) for dim in dims]
        return tf.constant(sizes, tf.int32) if is_static(dims) else tf.stack(sizes)

    def assertions(self) -> list[Any]:
        """Ops that fail if the inputs' sizes do not fit the symbolic shapes."""
        return [
            tf.debugging.Assert(
                (tf.equal if equal else tf.greater_equal)(self.size(left), self.size(right)),
                [
                    "The input shapes do not fit the polymorphic shapes: expected "
                    f"{left} {'==' if equal else '>='} {right}"
                ],
            )
            for left, equal, right in self.conditions
        ]

    def _factor(self, factor: str | tuple[str, Dim, Dim], within: Dim) -> Any:
        if not isinstance(factor, str):
            return _OPERATIONS[factor[0]](self.size(factor[1]), self.size(factor[2]))
        if factor in self.known:
            return self.known[factor]
        if factor in self.solution:
            return self.size(self.solution[factor])
        rewritten = jax_compat.dimension_named(factor, within)
        if str(rewritten) == factor:
            raise ValueError(f"The dimension '{factor}' is not in the shape of any input.")
        return self.size(rewritten)
