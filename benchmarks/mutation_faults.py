"""The faults that `mutation` plants: each changes one operation of a traced program."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import primitives

from jaxcross.converters.jax_compat import is_literal
from jaxcross.harness.models.jaxprs.interpreter import Interpreter, bind
from jaxcross.harness.models.jaxprs.structure import Site, bodies, sites

Change = Callable[[Any, list[Any]], Sequence[Any]]

_PAIRS = """
    add:sub mul:div max:min lt:le gt:ge eq:ne and:or tanh:erf logistic:tanh sin:cos exp:exp2
    log:log1p sqrt:rsqrt floor:ceil abs:neg shift_left:shift_right_logical reduce_max:reduce_min
    reduce_and:reduce_or argmax:argmin cumsum:cummax reduce_window_max:reduce_window_min
"""
_SWAPS = {a: b for pair in _PAIRS.split() for a, b in itertools.permutations(pair.split(":"))}
_SWAPS |= {"reduce_sum": "reduce_max", "round": "floor", "erfc": "erf", "expm1": "exp"}
_ORDERED = ("sub", "div", "pow", "atan2", "rem", "lt", "gt", "le", "ge", "concatenate", "select_n")
# Where the shape stays, these change no value.
_COPIES = {"broadcast_in_dim", "convert_element_type", "copy", "copy_p", "reshape", "stop_gradient"}
_AXES = ("axes", "axis", "dimension", "dimensions", "permutation")
_MOST_STEPS = 10_000


@dataclass(frozen=True)
class Fault:
    """`change` takes an equation and its operands. With no site, input `baked` is the example's."""

    kind: str
    words: str
    site: Site = ()
    change: Change = bind
    baked: int | None = None


class Mutant(Interpreter):
    """A program with one fault, or with none. Its state counts steps, so that no loop hangs."""

    def __init__(self, fault: Fault | None) -> None:
        self._fault, self.state = fault, jnp.int32(0)

    def step(self, site: Site, equation: Any, operands: list[Any]) -> Sequence[Any]:
        if self._fault and site == self._fault.site:
            return _shaped(equation, self._fault.change(equation, operands))
        return super().step(site, equation, operands)

    def goes_on(self, wanted: jax.Array) -> jax.Array:
        return wanted & (self.state < _MOST_STEPS)

    def entered(self, site: Site) -> None:
        self.state += 1


def faults_of(traced: Any, inputs: int, rng: np.random.Generator) -> dict[str, list[Fault]]:
    """Every place for each kind of fault, shuffled. Some do not trace: see `traces`."""
    found = [Fault("Bake in an input", f"input {n}", baked=n) for n in range(inputs)]
    for site, equation in sites(traced):
        if bodies(equation) or equation.effects or len(equation.outvars) != 1:
            continue
        for kind, places in KINDS.items():
            for words, change in places(equation, rng):
                found.append(Fault(kind, f"{equation.primitive.name} {words}", site, change))
    shuffled = [found[index] for index in rng.permutation(len(found))]
    return {kind: [f for f in shuffled if f.kind == kind] for kind in [*KINDS, "Bake in an input"]}


def traces(fault: Fault, traced: Any) -> bool:
    """Whether the changed operation is a valid one, with a result of the same size."""
    if not fault.site:
        return True
    equation = dict(sites(traced))[fault.site]
    specs = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in equation.invars]
    try:
        jax.jit(lambda *x: _shaped(equation, fault.change(equation, list(x)))).lower(*specs)
    except Exception:
        return False
    return True


def _shaped(equation: Any, results: Sequence[Any]) -> list[Any]:
    (result,), aval = results, equation.outvars[0].aval
    if result.dtype != aval.dtype:
        raise TypeError("The dtype has changed.")
    return [jnp.reshape(result, aval.shape)]


def _drops(equation: Any, rng: np.random.Generator) -> Iterator[tuple[str, Change]]:
    result = equation.outvars[0].aval
    for index, atom in enumerate(equation.invars if equation.primitive.name not in _COPIES else ()):
        if (atom.aval.shape, atom.aval.dtype) == (result.shape, result.dtype):
            yield f"gives operand {index}", lambda _, x, index=index: [jnp.asarray(x[index])]


def _swaps(equation: Any, rng: np.random.Generator) -> Iterator[tuple[str, Change]]:
    name = equation.primitive.name
    if other := _SWAPS.get(name):

        def swapped(equation: Any, operands: list[Any]) -> list[Any]:
            if equation.params.keys() - {"accuracy", "out_dtype", "rounding_method"}:
                return [getattr(primitives, f"{other}_p").bind(*operands, **equation.params)]
            return [getattr(lax, other if hasattr(lax, other) else f"bitwise_{other}")(*operands)]

        yield f"becomes {other}", swapped
    if name in _ORDERED and len(equation.invars) > 1:
        yield "with its last operands swapped", lambda e, x: bind(e, [*x[:-2], x[-1], x[-2]])


def _constants(equation: Any, rng: np.random.Generator) -> Iterator[tuple[str, Change]]:
    for index, atom in enumerate(equation.invars):
        if not is_literal(atom) or atom.aval.shape or not np.isfinite(old := atom.val):
            continue
        if jnp.issubdtype(atom.aval.dtype, jnp.inexact):
            new = old * rng.choice([1.02, 0.9, 2, 10]) if old else rng.choice([0.01, -0.1, 1])
        else:
            new = not old if atom.aval.dtype == bool else int(old) + int(rng.choice([-1, 1]))
        moved = np.asarray(new).astype(atom.aval.dtype)

        def change(equation: Any, x: list[Any], index: int = index, moved: Any = moved) -> Any:
            return bind(equation, [*x[:index], moved, *x[index + 1 :]])

        yield f"with {moved} for {np.asarray(old)}", change


def _paddings(equation: Any, rng: np.random.Generator) -> Iterator[tuple[str, Change]]:
    params, by = equation.params, int(rng.choice([-1, 1]))
    for name in {"padding", "padding_config"} & params.keys():
        for axis, (low, high, *rest) in enumerate(params[name]):
            if low or high or equation.primitive.name == "conv_general_dilated":
                new = (
                    *params[name][:axis],
                    (low + by, high - by, *rest),
                    *params[name][axis + 1 :],
                )
                yield _with(**{name: new})
    if equation.primitive.name == "slice":
        shape, ends = equation.invars[0].aval.shape, ("start_indices", "limit_indices")
        for shift in (*np.eye(len(shape), dtype=int), *-np.eye(len(shape), dtype=int)):
            starts, limits = (params[end] + shift for end in ends)
            if starts.min() >= 0 and (limits <= shape).all():
                yield _with(**{end: tuple((params[end] + shift).tolist()) for end in ends})


def _axes(equation: Any, rng: np.random.Generator) -> Iterator[tuple[str, Change]]:
    params, name = equation.params, equation.primitive.name
    rank = max(atom.aval.ndim for atom in (*equation.invars, *equation.outvars))
    for key in _AXES if rank > 1 and name != "squeeze" else ():
        for by in (1, -1) if params.get(key) is not None else ():
            new = ((np.asarray(params[key], int) + by) % rank).tolist()
            if key == "permutation" or set(np.ravel(new)) != set(np.ravel(params[key])):
                yield _with(**{key: new if isinstance(new, int) else tuple(new)})
    is_product = name in ("dot_general", "conv_general_dilated")
    shape = equation.invars[1].aval.shape if is_product else ()
    for axis in range(len(shape) - 1):
        if 1 < shape[axis] == shape[axis + 1]:
            yield (
                f"with axes {axis} and {axis + 1} of its second operand swapped",
                lambda e, x, axis=axis: bind(e, [x[0], jnp.swapaxes(x[1], axis, axis + 1)]),
            )


def _with(**changes: Any) -> tuple[str, Change]:
    words = ", ".join(f"{name}={value}" for name, value in changes.items())
    return f"with {words}", lambda equation, operands: bind(equation, operands, **changes)


KINDS = {
    "Drop an op": _drops,
    "Swap an op": _swaps,
    "Move a constant": _constants,
    "Shift a padding": _paddings,
    "Shift an axis": _axes,
}
