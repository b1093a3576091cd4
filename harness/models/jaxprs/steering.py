"""Which branches and loops the inputs steer. The others run alike on every input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jaxcross.converters.jax_compat import is_literal, opened
from jaxcross.harness.models.jaxprs import structure
from jaxcross.harness.models.jaxprs.structure import Site


def steered(jaxpr: Any, given: Sequence[bool]) -> set[Site]:
    """The branches and while loops that the outputs need, and that the `given` arguments steer."""
    found: set[Site] = set()

    def follow(jaxpr: Any, flags: Sequence[bool], within: Site) -> list[bool]:
        body = opened(jaxpr)[0]
        tainted = {var for var, flag in zip(body.invars, flags, strict=True) if flag}

        def read(atoms: Sequence[Any]) -> list[bool]:
            return [not is_literal(atom) and atom in tainted for atom in atoms]

        for index, equation in structure.leading_to(body, (), body.outvars).items():
            results = through(equation, read(equation.invars), (*within, index))
            tainted.update(v for v, flag in zip(equation.outvars, results, strict=True) if flag)
        return read(body.outvars)

    def through(equation: Any, flags: list[bool], site: Site) -> list[bool]:
        name, bodies = equation.primitive.name, structure.bodies(equation)
        if name in structure.CALLS:
            return follow(bodies[0], flags, (*site, 0))
        if name == "cond":
            found.update([site] if flags[0] else [])
            for number, branch in enumerate(bodies):
                follow(branch, flags[1:], (*site, number))
        elif bodies:
            fixed, carry, others = structure.loop_operands(equation, flags)
            rows, before = others if name == "scan" else [], None
            while carry != before:
                after = follow(bodies[0], [*fixed, *carry, *rows], (*site, 0))
                before, carry = carry, [a or b for a, b in zip(carry, after, strict=False)]
            if name == "while" and follow(bodies[1], [*others, *carry], (*site, 1))[0]:
                found.add(site)
        return [any(flags)] * len(equation.outvars)

    follow(jaxpr, given, ())
    return found
