"""Lowers `scan` to a while loop. Also holds the parallel prefix scan that other rules use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import Op, Type, is_static
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule


@rule("scan", Takes.ANY)
def _scan(op: Op, *args: Array) -> list[Array]:
    fixed, carried = jax_compat.scan_counts(op.params, len(args))
    constants, initial, xs = args[:fixed], args[fixed : fixed + carried], args[fixed + carried :]
    stacks = [k.zeros(out.shape, out.dtype) for out in op.outs[carried:]]
    if op["length"] == 0:
        return [*initial, *stacks]
    body = Op("users_code", tuple(map(Type.of, op["jaxpr"].out_avals)), {"jaxpr": op["jaxpr"]})
    filling = "backwards" if op["reverse"] else "forwards"

    def step(state: Any) -> Any:
        count, carry, stacks = state
        index = k.size(op["length"] - 1) - count if op["reverse"] else count
        results = k.apply(body, *constants, *carry, *(k.take(x, index) for x in xs))
        rows = zip(stacks, results[carried:], strict=True)
        stacks = [k.like("set_row", stack, y, index, filling=filling) for stack, y in rows]
        return count + 1, results[:carried], stacks

    state = jnp.zeros((), np.int32), list(initial), stacks
    if op["length"] == 1:
        _, carry, stacks = step(state)
    else:
        _, carry, stacks = lax.while_loop(lambda s: s[0] < k.size(op["length"]), step, state)
    return [*carry, *stacks]


@rule("set_row", Takes.COMPLEX)
def _set_row(op: Op, x: Array, row: Array, index: Array) -> Array:
    """Sets one row. A loop that fills all rows in order shifts each in, which is a plain copy."""
    count, row = x.shape[0], k.reshape(row, (1, *row.shape))
    if op["filling"] == "forwards":
        return k.cut(k.concatenate([x, row], 0), 0, 1, count)
    if op["filling"] == "backwards":
        return k.cut(k.concatenate([row, x], 0), 0, 0, count)
    return k.choose(k.positions(count, 0, x.ndim) == index, row, x)


@rule("platform_index")
def _platform_index(op: Op) -> Any:
    """Takes the branch that JAX takes on the CPU."""
    platforms = list(op["platforms"])
    for_cpu = [index for index, names in enumerate(platforms) if names and "cpu" in names]
    return np.int32(for_cpu[0] if for_cpu else platforms.index(None))


def prefixes(
    combine: Callable[[Array, Array], Array], x: Array, axis: int, segments: Array | None = None
) -> Array:
    """Combines each element with all before it along an axis, in logarithmically many steps.

    Args:
        combine: An associative function.
        x: The elements.
        axis: The axis.
        segments: Sorted labels along the axis. Only elements with one label are combined.
    """
    length = x.shape[axis]

    def step(distance: Any, x: Array) -> Array:
        source = k.positions(length) - distance
        reaches, source = source >= 0, jnp.maximum(source, 0)
        if segments is not None:
            reaches &= k.take(segments, source) == segments
        return k.choose(k.along(reaches, axis, x.ndim), combine(k.take(x, source, axis), x), x)

    if is_static([length]):
        for power in range((length - 1).bit_length()):
            x = step(2**power, x)
        return x
    return lax.while_loop(
        lambda state: state[0] < k.size(length),
        lambda state: (state[0] * 2, step(*state)),
        (jnp.ones((), np.int32), x),
    )[1]
