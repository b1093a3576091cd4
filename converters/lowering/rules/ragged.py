"""Ragged products, in which each run of rows has a matrix of its own."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import FLOAT32, Op
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule


def _by_group(x: Array, axis: int, sizes: Array) -> Array:
    """A copy of a matrix for each group, with zeros outside that group's run along the axis."""
    ends, place = jnp.cumsum(sizes)[:, None, None], k.positions(x.shape[axis], axis + 1, 3)
    return k.choose((place < ends) & (place >= ends - sizes[:, None, None]), x, 0)


@rule("ragged_dot_general", Takes.ANY)
def _ragged_dot(op: Op, x: Array, y: Array, group_sizes: Array) -> Array:
    """Lowers the forms that `lax.ragged_dot` and its gradients make."""
    numbers = op["ragged_dot_dimension_numbers"]
    ((x_summed, y_summed), batch) = numbers.dot_dimension_numbers
    (ragged,), groups = numbers.lhs_ragged_dimensions, list(numbers.rhs_group_dimensions)
    if any(batch) or x.ndim != 2 or group_sizes.ndim != 1 or len(x_summed) != 1:
        raise Refused("only for a matrix on the left, without batch dimensions")
    sizes, summed = group_sizes.astype(np.int32), ([x_summed[0] + 1], list(y_summed))
    if ragged not in x_summed:
        summed = [0, *summed[0]], [*groups, *y_summed]
    is_usual = (ragged, y.ndim, summed) == (0, 3, ([0, 2], [0, 1])) and 0 not in y.shape
    if is_usual and x.dtype == y.dtype == op.dtype == FLOAT32:
        return k.call("grouped_matmul", op.shape, op.dtype, x, y, sizes)
    masked = _by_group(x, ragged, sizes)
    return lax.dot_general(masked, y, (summed, ((), ())), preferred_element_type=op.dtype)


@rule("grouped_matmul")
def _grouped_matmul(op: Op, x: Array, weights: Array, sizes: Array) -> Array:
    """Multiplies every row by every matrix, as JAX does on the CPU, unless it has a `capacity`."""
    if "capacity" in op.params:
        return _in_rounds(op, x, weights, sizes)
    return lax.dot_general(_by_group(x, 0, sizes), weights, (([0, 2], [0, 1]), ((), ())))


def _in_rounds(op: Op, x: Array, weights: Array, sizes: Array) -> Array:
    """Gives each matrix the next `capacity` rows of its run, until the longest run is done."""
    capacity, rows, groups = op["capacity"], x.shape[0], weights.shape[0]
    ends, row = jnp.cumsum(sizes), k.positions(rows)
    starts = ends - sizes
    group = (row[:, None] >= ends[:-1]).sum(1, dtype=np.int32)
    # Each row's place in its run. A row past the last run gets none, and stays zero.
    rank = k.choose(row < ends[-1], jnp.minimum(row - k.take(starts, group), rows), -1)
    offered, last = starts[:, None] + k.positions(capacity), rank.max()

    def one_round(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        done, y = carry
        products = k.take(x, jnp.clip(offered + done, 0, rows - 1)) @ weights
        slot = jnp.clip(rank - done, 0, capacity - 1)
        own = k.take(products.reshape(groups * capacity, -1), group * capacity + slot)
        return done + capacity, k.choose((slot == rank - done)[:, None], own, y)

    start = jnp.int32(0), k.zeros(op.shape, op.dtype)
    return lax.while_loop(lambda carry: carry[0] <= last, one_round, start)[1]
