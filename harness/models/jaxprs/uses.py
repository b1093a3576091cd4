"""What a program does with each input, from which its valid values follow.

Each input is followed as long as a value is still `scale * input + offset`. The result is a good
guess and no proof: `watched` checks what is drawn from it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxcross.harness.models.jaxprs import structure
from jaxcross.harness.models.jaxprs.interpreter import Interpreter
from jaxcross.harness.verdicts.tolerance import Array, is_float

Span: TypeAlias = tuple[float, float]

# Primitives whose results are values of their first operand.
_MOVES = set(
    """
    broadcast_in_dim reshape squeeze expand_dims transpose rev slice dynamic_slice gather split
    unstack tile copy copy_p stop_gradient name sort reduce_max reduce_min abs floor round
    sharding_constraint reshard device_put pvary
    """.split()  # noqa: SIM905
)
# Primitives whose results are values of any operand.
_JOINS = {"concatenate", "stack", "pad", "max", "min", "clamp", "select_n", "dynamic_update_slice"}
_ORDERS = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}  # Mirrored.
_SEEDED = {"random_wrap", "random_seed", "random_fold_in", "threefry2x32", "rng_bit_generator"}
_OPAQUE = ("pallas_call", "ragged_dot", "ffi_call", "pure_callback", "io_callback")
_BYTE_SCALES = (255, 256, 127.5, 128)
_MAX_LINKS = 16
_MAX_CONSTANT = 1 << 16


@dataclass
class Use:
    """What is done with one input.

    Attributes:
        limits: The values that keep every index in range.
        reach: The values that the input is compared with, such as the positions along an axis.
        marks: The single values that the input is compared with, or clipped at.
        seeds: Whether random numbers are made from it.
        unique: Whether its values may not repeat.
        ordered: Whether its values must rise.
        opaque: Whether code that cannot be read gets it.
    """

    limits: Span | None = None
    reach: Span | None = None
    marks: set[float] = field(default_factory=set)
    seeds: bool = False
    unique: bool = False
    ordered: bool = False
    opaque: bool = False


@dataclass(frozen=True)
class _Link:
    """A value is `scale * input + offset`, in one column of its last axis if that is given."""

    input: int
    scale: float = 1
    offset: Span = (0, 0)
    column: int | None = None

    def inputs_for(self, low: float, high: float) -> Span:
        """The inputs that keep the value from `low` to `high`, whatever the offset."""
        ends = (low - self.offset[0]) / self.scale, (high - self.offset[1]) / self.scale
        return ends if self.scale > 0 else (ends[1], ends[0])


@dataclass(frozen=True)
class _Value:
    """A value in the program. `span` is its range on the example, if that is known."""

    span: Span | None = None
    links: tuple[_Link, ...] = ()

    @property
    def constant(self) -> float | None:
        return (
            self.span[0] if self.span and self.span[0] == self.span[1] and not self.links else None
        )


def uses_of(traced: Any, inputs: Sequence[Array]) -> list[Use]:
    """The use of each of the last arguments of a program that was traced at concrete shapes.

    Args:
        inputs: Show the range of each. Their shapes do not matter.
    """
    reader = _UseFinder([Use() for _ in inputs])
    weights = [_Value()] * (len(traced.in_avals) - len(inputs))
    reader.run(traced, [*weights, *(_Value(_span(x), (_Link(n),)) for n, x in enumerate(inputs))])
    return reader.uses


@dataclass
class _UseFinder(Interpreter):
    """Runs a jaxpr on `_Value`s, and records in `uses` what it does with each input."""

    uses: list[Use]

    def constant(self, value: Any) -> _Value:
        return _Value(_span(value))

    def step(self, site: structure.Site, equation: Any, operands: list[_Value]) -> list[_Value]:
        if structure.bodies(equation):
            return self._bodies(equation, operands)
        self._take_note(equation, operands)
        return [self._result(equation, operands)] * len(equation.outvars)

    def _bodies(self, equation: Any, operands: list[_Value]) -> list[_Value]:
        name, bodies = equation.primitive.name, structure.bodies(equation)
        if name == "cond":
            self._limit(operands[0].links, 0, len(bodies) - 1)
            results = [self.run(branch, operands[1:]) for branch in bodies]
            return [_joined(each) for each in zip(*results, strict=True)]
        if name in structure.CALLS:
            for link in (
                operands[0].links if "searchsorted" in equation.params.get("name", "") else ()
            ):
                self.uses[link.input].ordered = True
            return self.run(bodies[0], operands)
        fixed, carry, others = structure.loop_operands(equation, operands)
        if name == "while":
            self.run(bodies[1], [*others, *carry])
            self.run(bodies[0], [*fixed, *carry])
        else:  # A number that a scan carries from a constant most likely counts its steps.
            steps = max(equation.params["length"] - 1, 0)
            avals = [atom.aval for atom in structure.loop_operands(equation, equation.invars)[1]]
            counted = [
                _Value((x.constant, x.constant + steps))
                if x.constant is not None and not aval.shape and not is_float(aval.dtype)
                else _Value(None, x.links)
                for x, aval in zip(carry, avals, strict=True)
            ]
            self.run(bodies[0], [*fixed, *counted, *others])
        return [_Value()] * len(equation.outvars)

    def _result(self, equation: Any, operands: list[_Value]) -> _Value:
        name, params = equation.primitive.name, equation.params
        if name == "iota":
            return _Value((0, params["shape"][params["dimension"]] - 1))
        if name == "convert_element_type":
            return _Value() if params["new_dtype"] == np.bool_ else operands[0]
        if name in _MOVES:
            return operands[0]
        if name in ("neg", "add", "sub", "mul", "div"):
            return _arithmetic(name, operands)
        if name == "select_n":
            return _joined(operands[1:], wraps=True)
        if name == "concatenate" and params["dimension"] == equation.outvars[0].aval.ndim - 1:
            operands = _in_columns(equation, operands)
        return _joined(operands[: 2 if "update" in name else None]) if name in _JOINS else _Value()

    def _take_note(self, equation: Any, operands: list[_Value]) -> None:
        if not any(x.links for x in operands):
            return
        limits = structure.index_limits(equation)
        for position, tops in limits.items():
            for link in operands[position].links if tops else ():
                in_column = link.column is not None and link.column < len(tops)
                self._limit([link], 0, tops[link.column or 0] if in_column else min(tops))
                use = self.uses[link.input]
                use.unique |= structure.needs_unique_indices(equation)
                use.ordered |= structure.needs_sorted_indices(equation)
        for position, x in enumerate(operands):
            other = operands[1 - position] if len(operands) == 2 else _Value()
            for link in x.links if position not in limits else ():
                _note_operand(self.uses[link.input], link, equation, position, other)

    def _limit(self, links: Iterable[_Link], low: float, high: float) -> None:
        for link in links:
            use, (first, last) = self.uses[link.input], link.inputs_for(low, high)
            old = use.limits or (first, last)
            use.limits = max(old[0], first), min(old[1], last)


def _arithmetic(name: str, operands: list[_Value]) -> _Value:
    if name == "neg":
        return _scaled(operands[0], -1)
    left, right = operands
    if name in ("add", "sub"):
        return _added(left, _scaled(right, -1 if name == "sub" else 1))
    if right.constant:
        return _scaled(left, right.constant if name == "mul" else 1 / right.constant)
    return _scaled(right, left.constant) if name == "mul" and left.constant else _Value()


def _note_operand(use: Use, link: _Link, equation: Any, position: int, other: _Value) -> None:
    """Notes what an equation does with an input that it does not index with."""
    name = equation.primitive.name
    if name in _ORDERS or name in ("max", "min"):
        _compared(use, link, _ORDERS.get(name, name) if position else name, other)
    elif name == "convert_element_type" and equation.params["new_dtype"] == np.bool_:
        _compared(use, link, "ne", _Value((0, 0)))
    elif name == "rem" and other.constant and not position:
        _widen(use, link.inputs_for(0, 2 * abs(other.constant)))
    elif name in ("mul", "div") and _scales_a_byte(name, other.constant):
        _widen(use, (0, 255))
    use.seeds |= name in _SEEDED
    use.opaque |= name.startswith(_OPAQUE)


def _in_columns(equation: Any, operands: list[_Value]) -> list[_Value]:
    """The indices of several axes reach a gather as the columns of one array."""
    if any(atom.aval.shape[-1] != 1 for atom in equation.invars):
        return operands
    return [
        replace(x, links=tuple(replace(link, column=column) for link in x.links))
        for column, x in enumerate(operands)
    ]


def _compared(use: Use, link: _Link, order: str, other: _Value) -> None:
    """Takes note of `value <order> other`."""
    if other.links or not other.span or not all(map(math.isfinite, other.span)):
        return
    low, high = other.span
    if low == high:
        use.marks.update(link.inputs_for(low, low))
    else:  # `position < length` is first true at 1, and last changes one past the axis.
        step = 1 if order in ("gt", "le") else 0
        _widen(use, link.inputs_for(low + step, high + step))


def _widen(use: Use, span: Span) -> None:
    ends = (*span, *(use.reach or ()))
    use.reach = min(ends), max(ends)


def _scales_a_byte(name: str, factor: float | None) -> bool:
    divisor = 1 / factor if factor and name == "mul" else factor
    return bool(divisor) and any(math.isclose(divisor or 0, n, rel_tol=1e-3) for n in _BYTE_SCALES)


def _scaled(x: _Value, factor: float) -> _Value:
    def times(span: Span) -> Span:
        return min(span[0] * factor, span[1] * factor), max(span[0] * factor, span[1] * factor)

    links = (
        replace(link, scale=link.scale * factor, offset=times(link.offset)) for link in x.links
    )
    return _Value(x.span and times(x.span), tuple(k for k in links if 0 < abs(k.scale) < math.inf))


def _added(a: _Value, b: _Value) -> _Value:
    def plus(one: Span, other: Span) -> Span:
        return one[0] + other[0], one[1] + other[1]

    links = [
        replace(link, offset=plus(link.offset, other.span))
        for x, other in ((a, b), (b, a))
        for link in x.links
        if other.span
    ]
    return _Value(a.span and b.span and plus(a.span, b.span), tuple(links[:_MAX_LINKS]))


def _joined(values: Sequence[_Value], wraps: bool = False) -> _Value:
    """Any of the values. `where(i < 0, i + n, i)` is how JAX indexes, and stands for `i`."""
    inputs = {frozenset(link.input for link in x.links) for x in values}
    if wraps and len(inputs) == 1 and values[0].links:
        return values[0]
    ends = [end for x in values for end in x.span or ()]
    span = (min(ends), max(ends)) if len(ends) == 2 * len(values) else None
    return _Value(span, tuple(dict.fromkeys(link for x in values for link in x.links))[:_MAX_LINKS])


def _span(value: Any) -> Span | None:
    """The range of a constant, unless it is large or holds no real numbers."""
    dtype = getattr(value, "dtype", None) or np.dtype(type(value))
    if not isinstance(dtype, np.dtype) or dtype.kind in "cO" or not hasattr(value, "real"):
        return None
    if dtype == jax.dtypes.float0:  # The gradient of an integer.
        return None
    if not 0 < np.size(value) <= _MAX_CONSTANT:
        return None
    array = np.asarray(value).astype(np.float64)
    return float(array.min()), float(array.max())
