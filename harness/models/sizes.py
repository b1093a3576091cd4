"""Choosing the sizes at which a symbolic row runs."""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax

from jaxcross.converters.ir.conditions import window_conditions
from jaxcross.converters.ir.shape_specs import SYMBOL, symbols_in
from jaxcross.converters.jax_compat import opened
from jaxcross.converters.program import Program
from jaxcross.harness.models.jaxprs.structure import sites

Sizes: TypeAlias = dict[str, int]

MIN_SIZES = 3
# Kernels work in tiles of 8, 16 or 32 rows, and take another path for what is left over.
LARGE_SIZES = (33, 17, 9)
MAX_VALUE_BYTES, MAX_TOTAL_BYTES = 32 << 20, 512 << 20
_FUNCTIONS = {"mod": operator.mod, "floordiv": operator.floordiv, "max": max, "min": min}
_SEARCH_STEPS = 200_000


@dataclass(frozen=True)
class _Formula:
    """A dimension or a constraint that JAX has parsed, so its text is plain arithmetic."""

    symbols: frozenset[str]
    code: Any

    @classmethod
    def of(cls, text: str) -> _Formula:
        python = SYMBOL.sub(lambda name: f"sizes[{name[0]!r}]", text.strip()).replace("^", "**")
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


def trial_sizes(
    program: Program, example: Sizes, count: int, fits: Callable[[Sizes], bool]
) -> list[list[Sizes]]:
    """The sizes of `count` trials or more, if the constraints allow so many.

    The sizes are the example's, the smallest, large ones, and odd ones just above the example's.
    Each trial has a list, whose later sizes stand in for those at which the model does not run.
    """
    solver = _SizeSolver(program, example)
    chosen = [[example], *([] if solver.smallest == example else [[solver.smallest]])]

    def new(candidates: Iterable[Sizes]) -> Iterator[Sizes]:
        return (sizes for sizes in candidates if all(sizes != ladder[0] for ladder in chosen))

    together = next(new(solver.large(example)), None)
    grows_apart = len(example) > 1 and together and not fits(together)
    for symbols in ([symbol] for symbol in example) if grows_apart else [list(example)]:
        ladder = [
            *filter(fits, new(solver.large(symbols))),
            *itertools.islice(new(solver.odd()), 1),
        ]
        if ladder:
            chosen.append([s for index, s in enumerate(ladder) if s not in ladder[:index]])
    for sizes in itertools.islice(new(solver.odd()), max(count - len(chosen), 0)):
        chosen.append([sizes])
    return chosen


class _SizeSolver:
    """Finds sizes that a symbolic program allows, near some that are wanted."""

    def __init__(self, program: Program, example: Sizes) -> None:
        dims = [d for spec in program.input_specs for d in spec.shape if not isinstance(d, int)]
        windows = window_conditions(jax.make_jaxpr(program.fn)(*program.input_specs))
        self._rules = [*(f"{dim} >= 1" for dim in dims), *program.constraints]
        self._rules += [f"{each.left} >= {each.right}" for each in windows]
        self._example, self._above = example, {symbol: n + 1 for symbol, n in example.items()}
        self.smallest = next(_solutions(self._rules, self._rising), example)

    def odd(self) -> Iterator[Sizes]:
        """Yields odd sizes, from just above the example's."""
        return self._nearest(self._above, dict.fromkeys(self._example, 1))

    def large(self, symbols: Collection[str]) -> Iterator[Sizes]:
        """Yields sizes at which these symbols are large, the largest first."""
        rungs = [{s: max(LARGE_SIZES[0], 2 * self._example[s] + 1) for s in symbols}]
        rungs += [{s: max(size, self._above[s]) for s in symbols} for size in (*LARGE_SIZES[1:], 0)]
        other_parity = {symbol: size % 2 for symbol, size in self._above.items()}
        for rung in rungs:
            yield next(self._nearest(self._above | rung, other_parity), self._example)

    def _rising(self, symbol: str) -> Sequence[int]:
        return range(1, 2 * self._example[symbol] + 64)

    def _nearest(self, targets: Sizes, parity: Sizes) -> Iterator[Sizes]:
        def values(symbol: str) -> Sequence[int]:
            to, odd = targets[symbol], parity[symbol]
            return sorted(self._rising(symbol), key=lambda n: (n < to, n % 2 != odd, abs(n - to)))

        distinct = [f"{a} != {b}" for a in self._example for b in self._example if a < b]
        yield from _solutions([*self._rules, *distinct], values)
        yield from _solutions(self._rules, values)


def memory_bound(traced: Any) -> Callable[[Sizes, Sizes], bool]:
    """Returns a test of whether a trace's values stay small at other sizes than the example's."""
    variables = itertools.chain(
        opened(traced)[0].invars, *(equation.outvars for _, equation in sites(traced))
    )
    avals = Counter(
        (tuple(map(str, aval.shape)), aval.dtype.itemsize)
        for aval in (variable.aval for variable in variables)
        if not all(isinstance(dim, int) for dim in getattr(aval, "shape", ()))
    )
    formulas = {dim: _Formula.of(dim) for shape, _ in avals for dim in shape}

    def largest_and_total(sizes: Sizes) -> tuple[int, int]:
        values = {dim: formula(sizes) for dim, formula in formulas.items()}
        each = [math.prod(values[dim] for dim in shape) * itemsize for shape, itemsize in avals]
        return max(each, default=0), sum(map(operator.mul, each, avals.values()))

    def fits(example: Sizes, sizes: Sizes) -> bool:
        found, own = largest_and_total(sizes), largest_and_total(example)
        return found[0] <= max(MAX_VALUE_BYTES, 2 * own[0]) and found[1] <= max(
            MAX_TOTAL_BYTES, 3 * own[1]
        )

    return fits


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
