"""Cheaper ways to an op's result, which depend on the target or on how an operand was made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from jax import Array

from jaxcross.converters.ir.graph import FLOAT32, INT32, Op, Type, Value, is_static
from jaxcross.converters.ir.ops.arrays import slice_bounds
from jaxcross.converters.jax_compat import as_function
from jaxcross.converters.lowering import idioms
from jaxcross.converters.lowering.builder import Builder
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules import solving, sorting

_MANTISSA_BITS = 23
_BITS_OF_ONE = int(np.float32(1).view(INT32))
_MANY_FLOATS = 256
_SHORT_END = 4  # A top-k is used for no more than a quarter of the elements.


def shortcut(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value] | None:
    """The op's results, if there is a cheaper way to them than the op's kernel or rule."""
    find = _SHORTCUTS.get(op.name)
    value = find(builder, op, *args) if find else None
    return [value] if value else None


def _from_mantissa(builder: Builder, op: Op, bits: Value) -> Value | None:
    """Computes the float in [1, 2) that has a given mantissa, as `jax.random.uniform` needs."""
    union = bits.origin("or")
    if union is None or op.dtype != FLOAT32 or bits.type != Type(op.shape, INT32):
        return None
    for mantissa, exponent in (union[1], union[1][::-1]):
        shift = mantissa.origin("shift_right_logical")
        amount = shift[1][1].scalar if shift else None
        if exponent.scalar == _BITS_OF_ONE and amount is not None and amount >= 32 - _MANTISSA_BITS:
            whole = builder.each("cast", mantissa, dtype=FLOAT32)
            fraction = builder.each("mul", whole, 2.0**-_MANTISSA_BITS)
            return builder.broadcast(builder.each("add", fraction, 1), op.shape)
    return None


def _end_of_sort(builder: Builder, op: Op, x: Value) -> Value | None:
    """Sorts only the few first or last elements that a slice takes, which is a top-k."""
    reversal = x.origin("rev")
    flipped, ordered = (reversal[0]["dimensions"], reversal[1][0]) if reversal else ((), x)
    origin = ordered.origin("sort")
    if origin is None or "end" in origin[0].params or origin[0]["num_keys"] != 1:
        return None
    (sort, operands), (starts, limits, _) = origin, map(list, slice_bounds(op))
    axis = sort["dimension"]
    length = x.shape[axis]
    if not is_static([length, starts[axis], limits[axis]]) or operands[0].dtype.kind == "c":
        return None
    is_head = limits[axis] <= length - starts[axis]
    # A power of two, so that many slices of one sort share few sorts.
    count = 1 << (min(limits[axis], length - starts[axis]) - 1).bit_length()
    if count * _SHORT_END > length:
        return None
    outs = tuple(Type(k.replaced(out.shape, axis, count), out.dtype) for out in sort.outs)
    end = "last" if is_head == (axis in flipped) else "first"
    partial = replace(sort, outs=outs, params={**sort.params, "end": end}, primitive=None)
    y = builder.apply(partial, operands)[builder.apply(sort, operands).index(ordered)]
    y = builder.call("rev", y.type, y, dimensions=flipped) if flipped else y
    if not is_head:
        starts[axis], limits[axis] = (at[axis] - (length - count) for at in (starts, limits))
    return builder.apply(op.changed(start_indices=tuple(starts), limit_indices=tuple(limits)), [y])[
        0
    ]


def _ranked_as_floats(builder: Builder, op: Op, x: Value) -> Value | None:
    """Ranks many floats directly, in a target that has no cheap way to their bits."""
    is_few = is_static(x.shape) and x.size < _MANY_FLOATS
    if is_few or x.dtype != FLOAT32 or not builder.target.has("largest_indices", FLOAT32):
        return None
    return builder.expand(sorting.by_floats, op, [x])[0]


def _solved_by_inverse(builder: Builder, op: Op, *args: Value) -> Value | None:
    """Tries an inverse first, in a solve that is given a matrix and nothing but its LU factors."""
    lengths = op["const_lengths"]
    first = lengths.matvec + lengths.vecmat
    a, factors = args[0], args[first : first + lengths.solve]
    if lengths.matvec != 1 or len(op.outs) != 1 or len(args) != sum(lengths) + 1 or not factors:
        return None
    origin = factors[0].origin("lu")
    if origin is None or origin[1] != (a,) or not solving.is_worth_inverting(a):
        return None
    results = builder.apply(*origin)
    traced = op["jaxprs"].solve.out_avals[0].dtype  # The op's own may be a narrowed float64.
    if traced != FLOAT32 or not all(x in results for x in factors):
        return None
    # Under another key, so that the factors are computed anew in the branch that needs them.
    lu = origin[0].changed(in_branch=True)
    solve = op.changed(lu=lu, factors=tuple(map(results.index, factors)))
    return builder.expand(_solve, solve, [a, args[-1]])[0]


def _solve(op: Op, a: Array, b: Array) -> Array:
    times, solve = as_function(op["jaxprs"].matvec), as_function(op["jaxprs"].solve)

    def eliminate() -> Array:
        factors = k.apply(op["lu"], a)
        return solve(*(factors[index] for index in op["factors"]), b)[0]

    inverse = k.like("approximate_inverse", a)
    return solving.checked_solution(lambda m, x: times(m, x)[0], a, inverse, b, eliminate)


_SHORTCUTS: dict[str, Callable[..., Value | None]] = {
    **dict.fromkeys(("add", "add_any", "or"), idioms.interleaving),
    **dict.fromkeys(("integer_pow", "mul", "pow", "square"), idioms.squared_magnitude),
    "bitcast": _from_mantissa,
    "custom_linear_solve": _solved_by_inverse,
    "first_indices": _ranked_as_floats,
    "slice": _end_of_sort,
}
