"""Running a program only to see what happens in it: which branches it takes, and what goes wrong.

Drawn inputs are tried here first. Loops are cut short, so no input can hang it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcross.converters.jax_compat import is_literal, opened, spec
from jaxcross.harness.models.jaxprs import structure
from jaxcross.harness.models.jaxprs.interpreter import Interpreter
from jaxcross.harness.models.jaxprs.sources import source_line
from jaxcross.harness.models.jaxprs.steering import steered
from jaxcross.harness.models.jaxprs.structure import Site
from jaxcross.harness.verdicts.tolerance import is_float

_SHIFTS = ("shift_left", "shift_right_logical", "shift_right_arithmetic")


@dataclass(frozen=True)
class Location:
    """An operation or a body, by where it was written. Unlike a site, that holds at every size.

    Attributes:
        words: Such as `the true branch of the cond`.
        ordinal: Tells apart the locations on one source line.
    """

    primitive: str
    words: str
    source: str
    ordinal: int


@dataclass(frozen=True)
class Sighting:
    """What happened in one run.

    Attributes:
        hazards: The operations that met an index out of range, a division of integers by zero, or
            anything else for which runtimes may honestly differ.
        taken: The bodies that ran, of branches and while loops.
        steps: The steps of all while loops together.
    """

    hazards: frozenset[Location] = frozenset()
    taken: frozenset[Location] = frozenset()
    steps: int = 0


class Watcher:
    """Watches a program that was traced at concrete shapes.

    Args:
        fixed: How many of its first arguments are weights.

    Attributes:
        branches: The bodies that run or not, as the inputs decide.
    """

    def __init__(self, traced: Any, fixed: int) -> None:
        self._traced = traced
        equations = dict(structure.sites(traced))
        varying = steered(traced, [n >= fixed for n in range(len(traced.in_avals))])
        self._places: dict[Site, Location] = {}
        self.branches: list[Location] = []
        seen = Counter[tuple[str, str]]()
        for site, equation in equations.items():
            name = equation.primitive.name
            if name not in ("cond", "while") and _check_of(equation) is None:
                continue
            chain = tuple(equations[site[:end]] for end in range(1, len(site) + 1, 2))
            source = source_line(chain)
            for number, words in (_parts(equation) or {None: name}).items():
                seen[words, source] += 1
                place = Location(name, words, source, seen[words, source])
                self._places[site if number is None else (*site, number)] = place
                if number is not None and site in varying and not _reports(equation, number):
                    self.branches.append(place)
        self._compiled = self._compile() if self._places else None

    def __call__(self, arguments: Sequence[Any], most_steps: int) -> Sighting:
        """Runs the program as far as its flags need, and its loops for at most this many steps."""
        if self._compiled is None:
            return Sighting()
        flags, steps = self._compiled(list(arguments), np.int32(most_steps))
        raised = [
            item for item, flag in zip(self._places.items(), np.asarray(flags), strict=True) if flag
        ]
        return Sighting(
            frozenset(place for site, place in raised if len(site) % 2),
            frozenset(place for site, place in raised if not len(site) % 2),
            int(steps),
        )

    def _compile(self) -> Callable[..., Any]:
        def run(arguments: list[Any], most_steps: jax.Array) -> Any:
            # Most often few of the outermost equations lead to a flag.
            flagged = {site[0] for site in self._places}
            needed = structure.leading_to(opened(self._traced)[0], flagged, ())
            flagger = _Flagger(list(self._places), most_steps, set(needed))
            flagger.run(self._traced, arguments)
            return flagger.state

        specs = [spec(aval.shape, aval.dtype) for aval in self._traced.in_avals]
        return jax.jit(run).lower(specs, np.int32(0)).compile()


class _Flagger(Interpreter):
    """Runs a jaxpr with a flag for each watched site, and the count of steps, as its `state`."""

    def __init__(self, sites: Sequence[Site], most_steps: jax.Array, needed: set[int]) -> None:
        self._numbers = {site: number for number, site in enumerate(sites)}
        self._most_steps, self._needed, self._loops = most_steps, needed, set[Site]()
        self.state = jnp.zeros(len(sites), bool), jnp.int32(0)

    def step(self, site: Site, equation: Any, operands: list[Any]) -> Sequence[Any]:
        name = equation.primitive.name
        if site[0] not in self._needed or (name.startswith("debug_") and not equation.outvars):
            return [None] * len(equation.outvars)
        if name == "while":
            self._loops.add((*site, 0))
        if check := _check_of(equation):
            self._raise(site, jnp.any(check(equation, *map(_array, operands))))
        return super().step(site, equation, operands)

    def goes_on(self, wanted: jax.Array) -> jax.Array:
        return jnp.logical_and(wanted, self.state[1] < self._most_steps)

    def entered(self, site: Site) -> None:
        self._raise(site, True)
        self.state = self.state[0], self.state[1] + (site in self._loops)

    def _raise(self, site: Site, condition: Any) -> None:
        flags, steps = self.state
        self.state = flags | (condition & (np.arange(len(flags)) == self._numbers[site])), steps


def _array(value: Any) -> Any:
    return value if isinstance(value, jax.Array) else jnp.asarray(value)


def _check_of(equation: Any) -> Callable[..., Any] | None:
    """A function of the equation and its operands, which is true where they are a hazard."""
    name = equation.primitive.name
    if any(structure.index_limits(equation).values()):
        return _bad_index
    if name not in ("div", "rem", "convert_element_type", *_SHIFTS):
        return None
    source, result = equation.invars[-1], equation.outvars[0].aval.dtype
    if is_literal(source) or not jnp.issubdtype(result, jnp.integer):
        return None
    if name == "convert_element_type":
        return _bad_cast if is_float(source.aval.dtype) else None
    if name in _SHIFTS:
        return lambda _, x, by: (by < 0) | (by >= 8 * x.dtype.itemsize)
    return lambda _, x, divisor: divisor == 0


def _bad_cast(equation: Any, x: jax.Array) -> jax.Array:
    info = jnp.iinfo(equation.params["new_dtype"])
    return ~((x.real > info.min - 1.0) & (x.real < info.max + 1.0))


def _bad_index(equation: Any, *operands: jax.Array) -> jax.Array:
    bad = jnp.asarray(False)
    for position, highest in structure.index_limits(equation).items():
        index = operands[position].astype(jnp.int32)
        bad |= jnp.any((index < 0) | (index > np.array(highest, np.int32)))
    if structure.needs_sorted_indices(equation) and operands[1].shape[-1] == 1:
        batch = structure.index_batch_axes(equation)
        rows = jnp.moveaxis(operands[1], batch, tuple(range(len(batch))))
        rows = lax.collapse(rows, len(batch))
        bad |= jnp.any(rows[..., 1:] < rows[..., :-1])
    if structure.needs_unique_indices(equation):
        target, indices, updates = operands
        zeros, ones = jnp.zeros(target.shape, jnp.int32), jnp.ones(updates.shape, jnp.int32)
        numbers = equation.params["dimension_numbers"]
        bad |= jnp.any(lax.scatter_add(zeros, indices, ones, numbers, mode="drop") > 1)
    return bad


def _parts(equation: Any) -> dict[int | None, str]:
    """The bodies of an equation that may not run, in words."""
    if equation.primitive.name == "while":
        return {0: "the body of the loop"}
    match len(equation.params.get("branches", ())):
        case 2:
            return {0: "the false branch of the cond", 1: "the true branch of the cond"}
        case branches:
            return {number: f"branch {number} of the switch" for number in range(branches)}


def _reports(equation: Any, number: int) -> bool:
    """Whether a body calls Python, as that of a guard does to raise its error."""
    inside = structure.sites(structure.bodies(equation)[number])
    return equation.primitive.name == "cond" and any(
        "callback" in each.primitive.name or each.primitive.name == "debug_print"
        for _, each in inside
    )
