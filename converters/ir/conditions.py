"""Conditions on the sizes of a model's inputs, which files and packages check at each call."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import Dim, Shape, is_static
from jaxcross.converters.ir.sizes import ChosenSizes, KnownSizes, Sizes

T = TypeVar("T")

_MOST_TRIED = 20_000  # Combinations of sizes, in the search for small ones that fit.
_USUAL_SIZES = (*range(1, 17), *(2**power for power in range(5, 13)))


@dataclass(frozen=True)
class InputAxis:
    """The size that an input has along an axis when the model is called."""

    index: int
    axis: int


@dataclass(frozen=True)
class Condition:
    """`left == right` if `is_equality`, else `left >= right`. `text` words that for a user.

    Attributes:
        counter: The index of an int32 scalar among the inputs, whose value is added to `right`.
    """

    left: Dim | InputAxis
    right: Dim
    is_equality: bool
    text: str
    counter: int | None = None

    @property
    def message(self) -> str:
        """The error for inputs that break the condition."""
        if self.counter is not None:
            return self.text
        return f"The input shapes do not fit the polymorphic shapes: expected {self.text}"

    def sides(self, sizes: Sizes[T]) -> tuple[T, T]:
        """Evaluates the two sizes that the condition compares."""
        if isinstance(self.left, InputAxis):
            return sizes.measure(self.left.index, self.left.axis), sizes.size(self.right)
        left, right = sizes.size(self.left), sizes.size(self.right)
        if self.counter is None:
            return left, right
        return left, sizes.combine("add", sizes.value(self.counter), right)

    def holds(self, sizes: KnownSizes) -> bool:
        """Whether these sizes meet the condition."""
        left, right = self.sides(sizes)
        return left == right if self.is_equality else left >= right


def shape_conditions(shapes: Sequence[Shape], names: Sequence[str] = ()) -> list[Condition]:
    """The conditions that symbolic input shapes and their constraints set on symbolic axes."""
    names = names or [f"input {index}" for index in range(len(shapes))]
    solution, _, constraints = jax_compat.solve_dimensions(shapes)
    # In the shapes' own scope, JAX would take each constraint as true and simplify it away.
    scope = jax.export.SymbolicScope()

    def parsed(text: str) -> Dim:
        return jax.export.symbolic_shape(text, scope=scope)[0]

    found = [Condition(parsed(symbol), 1, False, f"{symbol} >= 1") for symbol in solution]
    sizes = _SymbolAxes(shapes)
    for index, shape in enumerate(shapes):
        for axis, dim in enumerate(shape):
            if not is_static([dim]) and sizes.size(dim) != InputAxis(index, axis):
                text = f"axis {axis} of {names[index]} == {dim}"
                found.append(Condition(InputAxis(index, axis), dim, True, text))
    for text in constraints:
        left, relation, right = re.split("([<>=]=)", text, maxsplit=1)
        sides = (right, left) if relation == "<=" else (left, right)
        found.append(Condition(parsed(sides[0]), parsed(sides[1]), relation == "==", text.strip()))
    return found


class _SymbolAxes(Sizes[InputAxis | None]):
    """Evaluates a bare symbol to the input axis that gives its value, and all else to None."""

    def number(self, value: int) -> None:
        return None

    def measure(self, index: int, axis: int) -> InputAxis:
        return InputAxis(index, axis)

    def combine(self, operation: str, left: InputAxis | None, right: InputAxis | None) -> None:
        return None


def window_conditions(jaxpr: Any) -> list[Condition]:
    """The conditions under which every convolution and pool has room for its window.

    On a smaller image JAX gives an empty array, where runtimes raise, crash or give one row.
    """
    if all(is_static(getattr(aval, "shape", ())) for aval in jaxpr.in_avals):
        return []
    shapes = [aval.shape for aval in jaxpr.in_avals]
    least: dict[Dim, int] = {}
    for dim in dict.fromkeys(_window_counts(jaxpr)):
        if not jax_compat.surely(lambda dim=dim: dim >= 1):  # type: ignore[misc]
            left, right = _simplified(dim, shapes)
            least[left] = max(right, least.get(left, 1))
    reason = "so that the windows of the model's convolutions and pools fit"
    return [
        Condition(left, right, False, f"{left} >= {right}, {reason}")
        for left, right in least.items()
        if right > 1 or not str(left).isidentifier()
    ]


def _window_counts(jaxpr: Any) -> Iterator[Dim]:
    """Yields the number of windows along each axis of each live convolution and pool."""
    body = jax_compat.opened(jaxpr)[0]
    needed = set(map(id, body.outvars))
    for equation in reversed(body.eqns):
        if needed.isdisjoint(map(id, equation.outvars)):
            continue
        needed.update(map(id, equation.invars))
        name, params = equation.primitive.name, equation.params
        if name == "conv_general_dilated":
            shape = equation.outvars[0].aval.shape
            yield from (shape[axis] for axis in params["dimension_numbers"].out_spec[2:])
        elif name.startswith("reduce_window"):
            pairs = zip(equation.outvars[0].aval.shape, params["window_dimensions"], strict=True)
            yield from (count for count, window in pairs if window != 1)
        for inner in (*params.values(), *params.get("branches", ())):
            if hasattr(inner, "eqns"):
                yield from _window_counts(inner)


def _simplified(count: Dim, shapes: Sequence[Shape]) -> tuple[Dim, int]:
    """Rewrites `count >= 1` as `symbol >= n`, if `count` has one symbol and grows with it."""
    text = str(count)
    symbols = set(re.findall(r"\b[A-Za-z_]\w*\b(?!\()", text))
    if len(symbols) > 1 or re.search(r"mod\(|(?<!\w)-\s*(\d+\*)?[A-Za-z_]", text):
        return count, 1
    (symbol,) = symbols
    low, high, sizes = 1, 2**31, ChosenSizes(shapes, {})
    while low < high:
        middle = (low + high) // 2
        fits = sizes.at({symbol: middle}).size(count) >= 1
        low, high = (low, middle) if fits else (middle + 1, high)
    return jax_compat.dimension_named(symbol, count), low


def smallest_sizes(shapes: Sequence[Shape], windows: Sequence[Condition] = ()) -> KnownSizes:
    """Finds small sizes that meet the conditions, for formats that need concrete dimensions."""
    symbols = list(jax_compat.solve_dimensions(shapes)[0])
    rules = [c for c in (*shape_conditions(shapes), *windows) if not isinstance(c.left, InputAxis)]
    named = {int(number) for c in rules for number in re.findall(r"\b\d+", c.text)}
    values = sorted({*_USUAL_SIZES, *named, *(number + 1 for number in named)} - {0})
    alike = ((value,) * len(symbols) for value in values)
    # The few numbers that the conditions name come first, since any of them may be needed.
    unlike = itertools.product(
        dict.fromkeys([1, *sorted(named - {0}), *values]), repeat=len(symbols)
    )
    tried = itertools.islice(itertools.chain(alike, unlike), _MOST_TRIED)
    sizes = ChosenSizes(shapes, dict.fromkeys(symbols, 1))
    candidates = (sizes.at(dict(zip(symbols, each, strict=True))) for each in tried)
    return next((each for each in candidates if all(c.holds(each) for c in rules)), sizes)
