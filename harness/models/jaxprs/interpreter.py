"""Tracing a jaxpr again, one operation at a time, inside its calls, loops and branches too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcross.converters.jax_compat import is_literal, opened
from jaxcross.harness.models.jaxprs.structure import CALLS, Site, bodies, loop_operands


class Interpreter:
    """Computes what the jaxpr does. A subclass changes an operation, or takes note of it.

    Attributes:
        state: Any pytree of arrays that a subclass keeps. It is carried through loops and branches.
    """

    state: Any = ()

    def run(self, jaxpr: Any, operands: Sequence[Any], within: Site = ()) -> list[Any]:
        """The jaxpr's results."""
        body, constants = opened(jaxpr)
        given = *map(self.constant, constants), *operands
        values = dict(zip((*body.constvars, *body.invars), given, strict=True))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [self.constant(x.val) if is_literal(x) else values[x] for x in atoms]

        for index, equation in enumerate(body.eqns):
            results = self.step((*within, index), equation, read(equation.invars))
            values.update(zip(equation.outvars, results, strict=True))
        return read(body.outvars)

    def constant(self, value: Any) -> Any:
        """What stands for one of the jaxpr's constants or literals."""
        return value

    def step(self, site: Site, equation: Any, operands: list[Any]) -> Sequence[Any]:
        """Computes an equation's results."""
        name = equation.primitive.name
        if name in CALLS:
            return self.run(bodies(equation)[0], operands, (*site, 0))
        if name == "scan":
            return self._scan(site, equation, operands)
        if name == "while":
            return self._while(site, equation, operands)
        if name == "cond":
            return self._cond(site, equation, operands)
        return bind(equation, operands)

    def goes_on(self, wanted: jax.Array) -> jax.Array:
        """Whether a while loop takes another step, when its own test says `wanted`."""
        return wanted

    def entered(self, site: Site) -> None:
        """Hears that the body of a while loop or a branch starts."""

    def _scan(self, site: Site, equation: Any, operands: list[Any]) -> list[Any]:
        fixed, carry, rows = loop_operands(equation, operands)
        params = equation.params

        def body(carried: Any, row: Any) -> Any:
            self.state, values = carried
            results = self.run(params["jaxpr"], [*fixed, *values, *row], (*site, 0))
            return (self.state, results[: len(carry)]), results[len(carry) :]

        (self.state, last), stacked = lax.scan(
            body, (self.state, carry), rows, params["length"], params["reverse"]
        )
        return [*last, *stacked]

    def _while(self, site: Site, equation: Any, operands: list[Any]) -> list[Any]:
        fixed, carry, tested = loop_operands(equation, operands)
        step, test = bodies(equation)

        def with_test(values: list[Any]) -> Any:
            (wanted,) = self.run(test, [*tested, *values], (*site, 1))
            return self.state, values, wanted

        def more(carried: Any) -> jax.Array:
            self.state, _, wanted = carried
            return self.goes_on(jnp.any(wanted))

        def body(carried: Any) -> Any:
            self.state, old, wanted = carried
            self.entered((*site, 0))
            new = self.run(step, [*fixed, *old], (*site, 0))
            if jnp.ndim(wanted):  # Under `vmap`, the rows that have finished keep their values.
                axes = tuple(range(wanted.ndim))
                new = [
                    lax.select(lax.broadcast_in_dim(wanted, a.shape, axes), a, b)
                    for a, b in zip(new, old, strict=True)
                ]
            return with_test(new)

        self.state, last, _ = lax.while_loop(more, body, with_test(carry))
        return list(last)

    def _cond(self, site: Site, equation: Any, operands: list[Any]) -> list[Any]:
        index, *arguments = operands
        branches = bodies(equation)

        def branch(number: int) -> Any:
            def run(state: Any) -> Any:
                self.state = state
                self.entered((*site, number))
                results = self.run(branches[number], arguments, (*site, number))
                return self.state, results

            return run

        if platforms := equation.params.get("branches_platforms"):  # The others may not compile.
            ours = next(n for n, names in enumerate(platforms) if names is None or "cpu" in names)
            return self.run(branches[ours], arguments, (*site, ours))
        self.state, results = lax.switch(index, list(map(branch, range(len(branches)))), self.state)
        return list(results)


def bind(equation: Any, operands: Sequence[Any], **changes: Any) -> list[Any]:
    """An equation's primitive on these operands, with any of its parameters changed."""
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params | changes))
    return list(results) if primitive.multiple_results else [results]
