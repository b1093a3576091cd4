"""Finding in a trace how far a position may go before a write leaves its cache.

JAX moves such a write back inside, or drops it, and says nothing. An index is followed while it
is a position plus sizes and constants. One that the model wraps or clips sets no limit.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters.ir.graph import Dim, is_static
from jaxcross.converters.ir.sizes import KnownSizes
from jaxcross.converters.jax_compat.plain_values import low_level, without_references
from jaxcross.converters.program import Program
from jaxcross.harness.models.jaxprs import structure
from jaxcross.harness.models.jaxprs.interpreter import Interpreter
from jaxcross.harness.verdicts.tolerance import Array

LARGEST = -1  # In place of an element's number: whichever element is the largest.
_MOVES = ("broadcast_in_dim", "reshape", "squeeze", "expand_dims", "convert_element_type", "copy")


@dataclass(frozen=True)
class CacheLimit:
    """The highest position from which a call still writes inside a cache.

    Attributes:
        argument: Which of the entry point's own inputs, followed by the state, is the position.
        element: The position's place in that array, or `LARGEST`.
        length: The cache's size along the axis that the position counts.
    """

    argument: int
    element: int
    highest: Dim
    length: int

    def holds(self, program: Program, arguments: Sequence[Array]) -> bool:
        """Whether a call of the entry point on these inputs and this state stays inside."""
        sizes = KnownSizes([x.shape for x in program.input_specs], [x.shape for x in arguments])
        array = arguments[self.argument]
        position = array.max() if self.element == LARGEST else array.flat[self.element]
        return bool(position <= sizes.size(self.highest))


@dataclass(frozen=True)
class _Index:
    """An array of integers: a position, if there is an `argument`, plus offsets.

    Attributes:
        first: The offset of the first element. No element's is above `last`.
    """

    first: Dim = 0
    last: Dim = 0
    argument: int | None = None
    element: int = 0

    @property
    def is_constant(self) -> bool:
        return self.argument is None and self.first == self.last


class _IsNegative:
    """The result of `index < 0`, with which JAX counts an index from the end."""


# A list has a value for each column of a scatter's indices. None is a value that is not followed.
_Value: TypeAlias = "_Index | _IsNegative | list[_Value] | None"


def cache_limits(program: Program, leaves: int) -> list[CacheLimit]:
    """The limits of an entry point whose last `leaves` inputs are the state."""
    if not leaves:
        return []
    specs, own = program.input_specs, len(program.input_specs) - leaves
    traced = without_references(low_level(jax.make_jaxpr(program.apply)(program.weights, *specs)))
    positions = [_position(argument, x, argument >= own) for argument, x in enumerate(specs)]
    finder = _LimitFinder()
    results = finder.run(traced, [*[None] * len(program.weights), *positions])
    # Any integer may be compared with a range. Only one that counts marks the place of a write.
    counters = {
        argument
        for argument, new in enumerate(results[-leaves:], own)
        if isinstance(new, _Index) and new.argument == argument and new.last != 0
    }
    found = [*finder.limits, *(x for x in finder.masked if x.argument in counters)]
    lengths = {size for x in specs[own:] for size in x.shape}
    return [limit for limit in dict.fromkeys(found) if limit.length in lengths]


def _position(argument: int, spec: Any, is_state: bool) -> _Value:
    """Takes any integers of the state as positions, and of the caller's only a single one."""
    if not jnp.issubdtype(spec.dtype, jnp.integer):
        return None
    if spec.size == 1:
        return _Index(argument=argument)
    return _Index(argument=argument, element=LARGEST) if is_state and spec.size else None


@dataclass
class _LimitFinder(Interpreter):
    """Gathers the `limits` of indexed writes, and those of writes through a one-hot mask."""

    limits: list[CacheLimit] = field(default_factory=list)
    masked: list[CacheLimit] = field(default_factory=list)

    def constant(self, value: Any) -> _Value:
        """Follows an integer, or a range of them."""
        if not jnp.issubdtype(jnp.result_type(value), jnp.integer) or not np.size(value):
            return None
        flat = np.ravel(value)
        return _Index(int(flat[0]), int(flat[-1])) if (np.diff(flat) == 1).all() else None

    def step(self, site: structure.Site, equation: Any, operands: list[_Value]) -> Sequence[_Value]:
        name = equation.primitive.name
        if name in structure.CALLS:
            return super().step(site, equation, operands)
        if name == "scan":
            self._follow_last_step(equation, operands)
        elif name == "dynamic_update_slice" or name.startswith("scatter"):
            self.limits += _limits_of_write(equation, operands)
        elif name == "eq":
            self.masked += [*_limits_of_mask(*operands), *_limits_of_mask(*reversed(operands))]
        elif len(equation.outvars) == 1:
            return [_result(equation, operands)]
        return [None] * len(equation.outvars)

    def _follow_last_step(self, equation: Any, operands: list[_Value]) -> None:
        """Runs a scan's last step. A carried position has risen by as much in each before it."""
        fixed, carry, rows = structure.loop_operands(equation, operands)
        (body,), steps = structure.bodies(equation), equation.params["length"] - 1
        after = _LimitFinder().run(body, [*fixed, *carry, *rows])
        last: list[_Value] = [
            replace(old, last=old.last + steps * (new.last - old.last))
            if isinstance(old, _Index) and isinstance(new, _Index) and old.argument == new.argument
            else None
            for old, new in zip(carry, after, strict=False)
        ]
        self.run(body, [*fixed, *last, *rows])


def _limits_of_write(equation: Any, operands: list[_Value]) -> Iterator[CacheLimit]:
    shape, numbers = equation.invars[0].aval.shape, equation.params.get("dimension_numbers")
    for place, highest in structure.index_limits(equation).items():
        axes = numbers.scatter_dims_to_operand_dims if numbers else [place - 2]
        given = operands[place]
        columns = given if isinstance(given, list) else [given]
        for index, most, axis in zip(columns, highest, axes, strict=False):
            if isinstance(index, _Index) and index.argument is not None:
                yield CacheLimit(index.argument, index.element, most - index.last, shape[axis])


def _limits_of_mask(index: _Value, places: _Value) -> Iterator[CacheLimit]:
    match index, places:
        case _Index(_, last, int(argument), element), _Index(0, int(end), None) if end > 0:
            yield CacheLimit(argument, element, end - last, end + 1)


def _result(equation: Any, operands: list[_Value]) -> _Value:
    """The value that an operation gives, if it keeps a position plus offsets."""
    name, params, result = equation.primitive.name, equation.params, equation.outvars[0].aval
    match name, operands:
        case "lt", [_Index(), _Index(0, 0, None)]:
            return _IsNegative()
        case _ if not jnp.issubdtype(getattr(result, "dtype", bool), jnp.integer):
            return None
        case "iota", _:
            return _Index(0, result.shape[params["dimension"]] - 1)
        case "dim_as_value", _:
            return _Index(params["dim"], params["dim"])
        case ("select_n", [_IsNegative(), value, _]) | ("mul", [_Index(1, 1, None), value]):
            return value
        case "add" | "sub", [_Index() as left, _Index() as right]:
            return _sum(left, right) if name == "add" else _difference(left, right)
        case "slice" | "dynamic_slice", [_Index() as index, *starts] if result.size == 1:
            constants = [x.first if isinstance(x, _Index) and x.is_constant else -1 for x in starts]
            return _element(index, params.get("start_indices", constants))
        case "concatenate" | "stack", _ if result.shape[-1] == len(operands):
            return operands if params.get("dimension", params.get("axis")) else None
    return operands[0] if name in _MOVES else None


def _sum(left: _Index, right: _Index) -> _Index | None:
    if left.argument is not None and right.argument is not None:
        return None
    position = left if right.argument is None else right
    return replace(position, first=left.first + right.first, last=left.last + right.last)


def _difference(left: _Index, right: _Index) -> _Index | None:
    return _sum(left, _Index(-right.first, -right.first)) if right.is_constant else None


def _element(index: _Index, starts: Sequence[Dim]) -> _Index | None:
    """One element of an index: its first, or any of a vector of positions."""
    if not is_static(starts):
        return None
    if not any(starts):
        return replace(index, last=index.first, element=max(index.element, 0))
    is_vector = len(starts) == 1 and index.element == LARGEST and index.first == index.last
    return replace(index, element=int(starts[0])) if is_vector and starts[0] > 0 else None
