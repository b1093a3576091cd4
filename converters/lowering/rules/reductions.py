"""Reductions, cumulative ops, argmax and argmin."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op, is_static
from jaxcross.converters.jax_compat import as_function
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.loops import prefixes
from jaxcross.converters.lowering.rules.registry import Takes, rule

COMBINERS: dict[str, Callable[[Array, Array], Array]] = {
    "sum": jnp.add,
    "prod": jnp.multiply,
    "max": lax.max,
    "min": lax.min,
    "and": jnp.bitwise_and,
    "or": jnp.bitwise_or,
    "xor": jnp.bitwise_xor,
    "logsumexp": jnp.logaddexp,
}


def identity(kind: str, dtype: Any) -> Any:
    """The value that changes nothing when it is combined with another."""
    if kind in ("max", "min"):
        if dtype.kind == "b":
            return np.asarray(kind == "min")
        integer = jnp.issubdtype(dtype, jnp.integer)
        ends = (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max) if integer else (-np.inf, np.inf)
        return np.asarray(ends[kind == "min"], dtype)
    return np.asarray({"prod": 1, "and": -1}.get(kind, 0)).astype(dtype)


def _rows(x: Array, axes: Sequence[int]) -> Array:
    """Arranges x as a matrix with the reduced axes as its first axis and the kept as its second."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = math.prod(x.shape[a] for a in axes), math.prod(x.shape[a] for a in kept)
    return k.reshape(k.transpose(x, [*sorted(axes), *kept]), shape)


def _fold(combine: Callable[..., Sequence[Array]], state: list[Array], rows: list[Array]) -> Any:
    """Reduces the rows of some matrices into `state`, pairwise and without reordering them."""
    if not is_static([rows[0].shape[0]]):
        return lax.scan(lambda state, row: (list(combine(*state, *row)), None), state, rows)[0]
    left_over = []
    while count := rows[0].shape[0]:
        if count % 2:
            left_over.append([k.reshape(k.cut(x, 0, count - 1, 1), x.shape[1:]) for x in rows])
        if count == 1:
            break
        halves = [k.cut(x, 0, start, count // 2, 2) for start in (0, 1) for x in rows]
        rows = list(combine(*halves))
    for row in reversed(left_over):
        state = list(combine(*state, *row))
    return state


def elementwise(jaxpr: Any, constants: Sequence[Any] = ()) -> Callable[..., Sequence[Array]]:
    """A jaxpr on scalars, as a function of arrays of one shape."""
    function = jax.vmap(as_function(jaxpr, constants))
    return lambda *xs: [y.reshape(xs[0].shape) for y in function(*(x.ravel() for x in xs))]


@rule("reduce_sum reduce_prod reduce_max reduce_min reduce_and reduce_or reduce_xor", Takes.COMPLEX)
def _reduce_monoid(op: Op, x: Array) -> Array:
    kind, axes = op.name.removeprefix("reduce_"), tuple(op["axes"])
    if 0 in x.shape:
        return jnp.asarray(identity(kind, x.dtype))
    if x.dtype == bool and kind == "xor":
        return (x.sum(axes, dtype=np.int32) & 1) != 0
    if x.dtype == bool and kind not in ("and", "or"):
        return x.all(axes) if kind in ("min", "prod") else x.any(axes)
    rows = _rows(x, axes)
    start = jnp.full(rows.shape[1:], identity(kind, x.dtype))
    return k.reshape(_fold(lambda a, b: [COMBINERS[kind](a, b)], [start], [rows])[0], op.shape)


@rule("reduce", Takes.ANY)
def _reduce(op: Op, *args: Array) -> list[Array]:
    rows = [_rows(x, op["dimensions"]) for x in args[: len(op.outs)]]
    state = [k.broadcast(x, rows[0].shape[1:]) for x in args[len(op.outs) :]]
    return [k.reshape(y, op.shape) for y in _fold(elementwise(op["jaxpr"]), state, rows)]


@rule("cumsum cumprod cummax cummin cumlogsumexp", Takes.COMPLEX)
def _cumulative(op: Op, x: Array) -> Array:
    flipped = (op["axis"],) if op["reverse"] else ()
    combine = COMBINERS[op.name.removeprefix("cum")]
    return lax.rev(prefixes(combine, lax.rev(x, flipped), op["axis"]), flipped)


@rule("argmax argmin")
def _arg_extreme(op: Op, x: Array) -> Array:
    """Finds the first extreme element, or the first NaN. Runtimes only agree on finite floats."""
    (axis,) = op["axes"]
    x = k.around(x.astype(np.int32) if x.dtype == bool else x, axis)
    if x.shape[2] == 1:
        x = k.reshape(x, x.shape[:2])
    extreme = (jnp.max if op.name == "argmax" else jnp.min)(x, 1, keepdims=True)
    score = (x == extreme).astype(np.float32)
    if x.dtype.kind == "f":
        score = k.choose(x == x, score, 2)
    first = k.call("first_largest", k.replaced(x.shape, 1), np.int32, score, axis=1)
    return k.reshape(first, op.shape).astype(op.dtype)
