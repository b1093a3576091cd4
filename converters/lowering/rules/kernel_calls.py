"""The functions with which a rule emits IR ops. They take every dtype, random keys included."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import Dim, Op, Type, is_key, is_static

APPLY = jax_compat.new_primitive("jaxcross_kernel", lambda op: op.outs)


def apply(op: Op, *args: Any) -> list[Array]:
    """Applies any op."""
    return list(APPLY.bind(*args, op=op))


def call(name: str, shape: Sequence[Dim], dtype: Any, /, *args: Any, **params: Any) -> Array:
    """Applies a kernel whose one result has this shape and dtype."""
    out = Type(tuple(shape), dtype if is_key(dtype) else np.dtype(dtype))
    return apply(Op(name, (out,), params), *args)[0]


def like(name: str, x: Array, /, *rest: Any, **params: Any) -> Array:
    """Applies a kernel whose result has the type of its first operand."""
    return call(name, x.shape, x.dtype, x, *rest, **params)


def _aligned(arrays: Sequence[Any]) -> tuple[tuple[Dim, ...], list[Any]]:
    shape = jnp.broadcast_shapes(*(x.shape for x in arrays))
    return shape, [
        reshape(x, (1,) * (len(shape) - x.ndim) + x.shape) if x.ndim else x for x in arrays
    ]


def _typed(x: Any, dtype: Any) -> Any:
    return x if isinstance(x, Array) else np.asarray(x, dtype)


def elementwise(name: str, x: Any, y: Any) -> Array:
    """Applies a kernel of two operands, which it broadcasts. One may be a Python number."""
    dtype = x.dtype if isinstance(x, Array) else y.dtype
    shape, args = _aligned([_typed(x, dtype), _typed(y, dtype)])
    return call(name, shape, dtype, *args)


def choose(condition: Any, yes: Any, no: Any) -> Array:
    """Selects like `jnp.where`, but a Python number takes the other operand's dtype."""
    dtype = yes.dtype if hasattr(yes, "dtype") else no.dtype
    shape, args = _aligned([_typed(yes, dtype), _typed(no, dtype), _typed(condition, bool)])
    return call("choose", shape, dtype, *args)


def size(dim: Dim) -> Any:
    """A dimension as an int32 scalar."""
    return np.int32(dim) if is_static([dim]) else call("dim_as_value", (), np.int32, dim=dim)


def zeros(shape: Sequence[Dim], dtype: Any) -> Array:
    """An array of zeros."""
    return call("zeros", shape, dtype)


def positions(length: Dim, axis: int = 0, rank: int = 1) -> Array:
    """0, 1, 2, ... along one axis of an int32 array whose other axes have size 1."""
    return along(call("range", (length,), np.int32), axis, rank)


def along(vector: Array, axis: int, rank: int) -> Array:
    """Reshapes a vector to `rank` axes, with its elements along `axis`."""
    return reshape(vector, replaced((1,) * rank, axis, vector.shape[0]))


def replaced(shape: Sequence[Dim], axis: int, *dims: Dim) -> tuple[Dim, ...]:
    """A shape with other dimensions in the place of one."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def reshape(x: Array, shape: Sequence[Dim]) -> Array:
    """The same elements in another shape."""
    return x if x.shape == tuple(shape) else call("reshape", shape, x.dtype, x)


def around(x: Array, axis: int) -> Array:
    """Reshapes x to three axes: all before `axis`, `axis` itself, and all after it."""
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    return reshape(x, (before, x.shape[axis], after))


def broadcast(x: Array, shape: Sequence[Dim]) -> Array:
    """Broadcasts a scalar, or an array of the same rank."""
    return x if x.shape == tuple(shape) else call("broadcast", shape, x.dtype, x)


def transpose(x: Array, permutation: Sequence[int]) -> Array:
    """Permutes the axes."""
    shape = [x.shape[axis] for axis in permutation]
    return call("transpose", shape, x.dtype, x, permutation=tuple(permutation))


def inverse(permutation: Sequence[int]) -> list[int]:
    """The permutation that undoes this one."""
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    """Joins arrays along an axis."""
    shape = replaced(arrays[0].shape, axis, sum(x.shape[axis] for x in arrays))
    return call("concatenate", shape, arrays[0].dtype, *arrays, dimension=axis)


def strided(x: Array, starts: Sequence[Dim], shape: Sequence[Dim], steps: Sequence[Dim]) -> Array:
    """Takes a strided slice of this shape, which must lie within x."""
    limits = tuple(
        dim if (start, step, count) == (0, 1, dim) else start + (count - 1) * step + 1
        for start, count, step, dim in zip(starts, shape, steps, x.shape, strict=True)
    )
    bounds = {"start_indices": tuple(starts), "limit_indices": limits, "strides": tuple(steps)}
    return call("slice", shape, x.dtype, x, **bounds)


def cut(x: Array, axis: int, start: Dim, count: Dim, step: Dim = 1) -> Array:
    """Takes `count` elements along one axis, which must lie within x."""
    starts, steps = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, step)
    return strided(x, starts, replaced(x.shape, axis, count), steps)


def slice_at(x: Array, starts: Sequence[Any], shape: Sequence[Dim]) -> Array:
    """Takes a slice of this shape from computed int32 starts. The slice must lie within x."""
    vector = concatenate([reshape(jnp.asarray(start, np.int32), (1,)) for start in starts], 0)
    return call("slice_at", shape, x.dtype, x, vector)


def take(x: Array, indices: Array, axis: int = 0) -> Array:
    """Gathers along an axis, as `np.take` does. The indices are int32, and in bounds."""
    return call("take", replaced(x.shape, axis, *indices.shape), x.dtype, x, indices, axis=axis)


def lookup(table: Any, indices: Array) -> Array:
    """Entries of a NumPy vector. The indices are in bounds."""
    return take(jnp.asarray(table), indices.astype(np.int32))


def sum_rows(rows: Array, indices: Array, count: Dim) -> Array:
    """A segment sum: adds each row to row `indices[i]` of `count` zero rows. Indices are valid."""
    shape = (count, *rows.shape[1:])
    return call("sum_rows", shape, rows.dtype, rows, reshape(indices, (rows.shape[0], 1)))
