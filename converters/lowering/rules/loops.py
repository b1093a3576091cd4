"""Rules for the bodies of loops and branches, and the prefix scan that other rules use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op, is_static
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule


@rule("set_row", Takes.COMPLEX)
def _set_row(op: Op, x: Array, row: Array, index: Array) -> Array:
    return k.choose(k.positions(x.shape[0], 0, x.ndim) == index, k.reshape(row, (1, *row.shape)), x)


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
