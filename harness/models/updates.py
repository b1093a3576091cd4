"""Finds the variables that a call updates, which a model without state would lose."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax

from jaxcross.converters import jax_compat
from jaxcross.harness.errors import UnusableModelError
from jaxcross.harness.models.jaxprs.structure import CALLS, bodies, loop_operands
from jaxcross.reports.words import some

Variables: TypeAlias = Mapping[str, Any]
# Runs a model with these values for some of its variables. Returns its outputs, and the variables
# as the call leaves them.
Call: TypeAlias = Callable[[Variables], tuple[Any, Variables]]
# Which of a jaxpr's inputs a value is a copy of, and with its axes in which order.
_Origin: TypeAlias = tuple[int, tuple[int, ...]] | None

_COPIES = ("copy", "device_put", "name", "sharding_constraint", "stop_gradient")


class UpdateGuard:
    """Refuses a model whose outputs depend on what its earlier calls stored.

    Updates that no output reads, such as a metric's or a sown value, are dropped without harm.

    Args:
        remedy: The constructor to use instead.
    """

    def __init__(self, remedy: str) -> None:
        self._remedy, self._is_cleared = remedy, False

    def check(self, call: Call, before: Variables, after: Variables) -> None:
        """Takes a call that has just run, and the variables on either side of it."""
        if self._is_cleared or not (touched := _touched(before, after)):
            return
        traced = _traced(call, touched)
        if lost := sorted(_changed(traced, list(touched)) & _read(traced, list(touched))):
            raise UnusableModelError(self.message(some(lost, 3)))
        self._is_cleared = True

    def message(self, variables: str) -> str:
        """The refusal, for these variables."""
        return (
            f"Each call updates {variables}, so a file without state would be wrong from its "
            f"second call.\nUse {self._remedy}, which carries the updates from call to call."
        )


def updated(call: Call, before: Variables) -> set[str]:
    """The variables to which a call gives other values."""
    touched = _touched(before, call(before)[1])
    return _changed(_traced(call, touched), list(touched)) if touched else set()


def named_leaves(tree: Any) -> dict[str, Any]:
    """The leaves of a pytree by their paths, such as `cache/layer/index`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def with_leaves(tree: Any, values: Variables) -> Any:
    """The pytree, with other values for some of its `named_leaves`."""
    leaves = {**named_leaves(tree), **values}
    return jax.tree.unflatten(jax.tree.structure(tree), leaves.values())


def _touched(before: Variables, after: Variables) -> Variables:
    """The variables that a call assigned to. `nnx.scan` and its like also assign unchanged ones."""
    return {name: value for name, value in before.items() if after.get(name, value) is not value}


def _traced(call: Call, variables: Variables) -> Any:
    """The jaxpr from the variables to their new values, followed by the model's outputs."""

    def flat(*values: Any) -> tuple[list[Any], Any]:
        given = dict(zip(variables, values, strict=True))
        outputs, after = call(given)
        return [after.get(name, value) for name, value in given.items()], outputs

    return jax.make_jaxpr(flat)(*variables.values())


def _changed(traced: Any, names: Sequence[str]) -> set[str]:
    given = [(index, tuple(range(aval.ndim))) for index, aval in enumerate(traced.in_avals)]
    found = _origins(traced, given)
    return {name for name, old, new in zip(names, given, found, strict=False) if old != new}


def _read(traced: Any, names: Sequence[str]) -> set[str]:
    whole = jax_compat.as_function(traced)
    outputs = jax.make_jaxpr(lambda *values: whole(*values)[len(names) :])(*traced.in_avals)
    body = jax_compat.prepared(outputs)[0]
    used = {id(atom) for atom in (*body.outvars, *(x for eqn in body.eqns for x in eqn.invars))}
    return {name for name, var in zip(names, body.invars, strict=True) if id(var) in used}


def _origins(jaxpr: Any, inputs: Sequence[_Origin]) -> list[_Origin]:
    """Follows values that are only handed on, through calls, loops and branches."""
    body = jax_compat.opened(jaxpr)[0]
    known = {id(var): origin for var, origin in zip(body.invars, inputs, strict=True)}
    for equation in body.eqns:
        operands = [known.get(id(atom)) for atom in equation.invars]
        if any(operands):
            known.update(zip(map(id, equation.outvars), _through(equation, operands), strict=False))
    return [known.get(id(atom)) for atom in body.outvars]


def _through(equation: Any, operands: list[_Origin]) -> list[_Origin]:
    name = equation.primitive.name
    if name in _COPIES:
        return operands
    if name == "transpose" and operands[0]:
        index, axes = operands[0]
        return [(index, tuple(axes[axis] for axis in equation.params["permutation"]))]
    if name in CALLS:
        return _origins(bodies(equation)[0], operands)
    if name == "cond":
        by_output = zip(*(_origins(body, operands[1:]) for body in bodies(equation)), strict=True)
        return [each[0] if len(set(each)) == 1 else None for each in by_output]
    if name in ("scan", "while"):
        return _through_loop(equation, operands)
    return []


def _through_loop(equation: Any, operands: list[_Origin]) -> list[_Origin]:
    fixed, carry, rows = loop_operands(equation, operands)
    rows = rows if equation.primitive.name == "scan" else []
    slices = [row and (row[0], row[1][1:]) for row in rows]
    found = _origins(bodies(equation)[0], [*(None for _ in fixed), *carry, *slices])
    stacked = dict(zip(slices, rows, strict=True))
    kept = [old if old == new else None for old, new in zip(carry, found, strict=False)]
    return [*kept, *(stacked.get(row) for row in found[len(carry) :])]
