"""Defers a loop's writes to a carried array that it never reads, as in `out.at[i].set(row)`.

Runtimes copy the array for each write. So the scan stacks its indices and rows instead, and one
scatter after it writes them all. Of two writes to one place, that scatter keeps the later.
A `while` loop does the same for each block of its steps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from jaxcross.converters.ir.graph import Dim, Op, Value, is_static, values_read
from jaxcross.converters.jax_compat import surely
from jaxcross.converters.lowering.builder import Builder
from jaxcross.converters.lowering.rules.scatter import overwrites

_WRITES = ("dynamic_update_slice", "scatter", "scatter-add")
_FEWEST_STEPS = 16
# The stacked rows may be this many times as large as the array, which a ring buffer exceeds.
_MOST_OVERWRITTEN = 4
# A `while` loop fills its array in this many blocks. The last block may idle to its end.
_BLOCKS = 8
_CHEAP_TO_COPY = 2**14  # Copying this many elements costs no more than a step in a block does.


@dataclass(frozen=True)
class DeferredWrite:
    """One step's write to the carry at `index`, with the op's operands after the array."""

    index: int
    op: Op
    operands: Sequence[Value]

    @property
    def rows(self) -> Value:
        """What is written."""
        return self.operands[self.op.name != "dynamic_update_slice"]

    def applied(self, builder: Builder, x: Value, stacks: Sequence[Value]) -> Value:
        """Makes the writes of all steps to x, from the stack of each operand."""
        return builder.expand(_write_all, self.op, [x, *stacks])[0]


def find_writes(
    builder: Builder, carry: Sequence[Value], results: Sequence[Value]
) -> list[DeferredWrite]:
    """The writes that can be deferred, in a body with this carry and these results."""
    found = []
    for index, (old, new) in enumerate(zip(carry, results, strict=False)):
        origin = next(filter(None, map(new.origin, _WRITES)), None)
        if origin is None or origin[1][0] is not old:
            continue
        op, (_, *operands) = origin
        others = builder.flatten([*results[:index], *results[index + 1 :], *operands])
        if values_read(others).isdisjoint(builder.flatten([old])):
            found.append(DeferredWrite(index, op, operands))
    return found


def pays(write: DeferredWrite, length: Dim) -> bool:
    """Whether a write is worth deferring in a scan of this many steps."""
    rows, size = write.rows, math.prod(write.op.shape)
    is_short = surely(lambda: length < _FEWEST_STEPS)
    fits = surely(lambda: length * rows.size <= _MOST_OVERWRITTEN * size)
    # A scatter of a symbolic number of rows fails if that number is 0.
    is_never_empty = surely(lambda: all(dim >= 1 for dim in (length, *rows.shape)))
    return fits and not is_short and is_never_empty


def block_length(write: DeferredWrite) -> int:
    """The steps for which a `while` loop defers a write, or 0 if it should make it at once.

    An idle step repeats the last write, so that must be one which overwrites.
    """
    rows, size = write.rows, math.prod(write.op.shape)
    if not is_static([size, rows.size]) or size <= _CHEAP_TO_COPY or not rows.size:
        return 0
    length = -(-size // (rows.size * _BLOCKS))
    return length if overwrites(write.op) and length >= _FEWEST_STEPS else 0


def _write_all(op: Op, x: Array, *stacks: Array) -> Array:
    if op.name == "dynamic_update_slice":
        axes = tuple(range(x.ndim))
        numbers = lax.ScatterDimensionNumbers(tuple(axis + 1 for axis in axes), (), axes)
        return lax.scatter(x, jnp.stack(stacks[1:], 1), stacks[0], numbers, mode="clip")
    old = op["dimension_numbers"]
    numbers = old._replace(
        update_window_dims=tuple(axis + 1 for axis in old.update_window_dims),
        scatter_indices_batching_dims=tuple(a + 1 for a in old.scatter_indices_batching_dims),
    )
    unordered = {"unique_indices": False, "indices_are_sorted": False}
    y: Array = op.primitive.bind(
        x, *stacks, **{**op.params, **unordered, "dimension_numbers": numbers}
    )
    return y
