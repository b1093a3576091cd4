"""Choosing the sizes at which a symbolic row runs."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from jaxcross.converters.program import Program

Sizes: TypeAlias = dict[str, int]

MIN_SIZES = 3
_SYMBOL = re.compile(r"\b[A-Za-z_]\w*\b(?!\s*\()")
_FUNCTIONS = {"mod": operator.mod, "floordiv": operator.floordiv, "max": max, "min": min}
_SEARCH_STEPS = 200_000


def symbols_in(text: str) -> list[str]:
    """The symbols of shape specs or constraints, in order of first appearance."""
    return [name for name in dict.fromkeys(_SYMBOL.findall(text)) if name != "_"]


@dataclass(frozen=True)
class _Formula:
    """A dimension or a constraint that JAX has parsed, so its text is plain arithmetic."""

    symbols: frozenset[str]
    code: Any

    @classmethod
    def of(cls, text: str) -> _Formula:
        python = _SYMBOL.sub(lambda name: f"sizes[{name[0]!r}]", text.strip()).replace("^", "**")
        return cls(frozenset(symbols_in(text)), compile(python, "<dimension>", "eval"))

    def __call__(self, sizes: Mapping[str, int]) -> int:
        try:
            return int(eval(self.code, {"__builtins__": _FUNCTIONS, "sizes": sizes}))
        except ZeroDivisionError:
            return 0


def shapes_at(program: Program, sizes: Sizes) -> list[tuple[int, ...]]:
    """The shape of each input when the symbols have these values."""
    return [tuple(_Formula.of(str(dim))(sizes) for dim in s.shape) for s in program.input_specs]


def sizes_of(program: Program, shapes: Sequence[tuple[int, ...]]) -> Sizes | None:
    """The values of the symbols that give these input shapes, if the row allows any."""
    if [len(shape) for shape in shapes] != [len(spec.shape) for spec in program.input_specs]:
        return None
    equations = [
        f"{dim} == {size}"
        for spec, shape in zip(program.input_specs, shapes, strict=True)
        for dim, size in zip(spec.shape, shape, strict=True)
    ]
    values = range(1, 2 * max((size for shape in shapes for size in shape), default=0) + 64)
    return next(_solutions([*equations, *program.constraints], lambda _: values), None)


def trial_sizes(program: Program, example: Sizes, count: int) -> list[Sizes]:
    """The example's sizes, the smallest allowed, and larger odd ones, up to `count` in all."""
    dims = [dim for spec in program.input_specs for dim in spec.shape if not isinstance(dim, int)]
    rules = [*(f"{dim} >= 1" for dim in dims), *program.constraints]
    distinct = [f"{a} != {b}" for a in example for b in example if a < b]

    def rising(symbol: str) -> Sequence[int]:
        return range(1, 2 * example[symbol] + 64)

    def larger_odd_first(symbol: str) -> Sequence[int]:
        own = example[symbol]
        return sorted(rising(symbol), key=lambda n: (n <= own, n % 2 == 0, abs(n - own)))

    chosen = [example]
    smallest = next(_solutions(rules, rising), example)
    if smallest != example:
        chosen.append(smallest)
    for extra_rules in (distinct, []):
        for sizes in _solutions([*rules, *extra_rules], larger_odd_first):
            if len(chosen) >= count:
                return chosen
            if sizes not in chosen:
                chosen.append(sizes)
    return chosen


def _solutions(rules: Sequence[str], values: Callable[[str], Sequence[int]]) -> Iterator[Sizes]:
    """The assignments that keep every rule, in the order of each symbol's `values`."""
    formulas = [_Formula.of(rule) for rule in rules]
    if not all(formula({}) for formula in formulas if not formula.symbols):
        return
    # Symbols that a rule pins down alone come first, which keeps the search narrow.
    order = symbols_in(" , ".join(sorted(rules, key=lambda rule: len(symbols_in(rule)))))
    candidates = {symbol: values(symbol) for symbol in order}
    steps = iter(range(_SEARCH_STEPS + sum(map(len, candidates.values()))))

    def extend(sizes: Sizes) -> Iterator[Sizes]:
        if len(sizes) == len(order):
            yield sizes
            return
        symbol = order[len(sizes)]
        due = [f for f in formulas if symbol in f.symbols and f.symbols <= {*sizes, symbol}]
        for value, _ in zip(candidates[symbol], steps, strict=False):
            attempt = {**sizes, symbol: value}
            if all(formula(attempt) for formula in due):
                yield from extend(attempt)

    yield from extend({})
