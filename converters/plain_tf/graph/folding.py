"""Computes ops on constants now, unless that would make the file larger."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxcross.converters.plain_tf.graph.ir import SMALL, Op, Value, is_key, is_static

# A result may outgrow its operands up to this many bytes: index tables and small masks.
_FREE_BYTES = 16384


def _slice(op: Op, x: NDArray[Any]) -> NDArray[Any]:
    strides = op["strides"] or (1,) * x.ndim
    return x[tuple(map(slice, op["start_indices"], op["limit_indices"], strides))]


def _reshape(op: Op, x: NDArray[Any]) -> NDArray[Any]:
    order = op.params.get("dimensions")
    return (x if order is None else x.transpose(order)).reshape(op.shape)


def _sum_rows(op: Op, rows: NDArray[Any], indices: NDArray[Any]) -> NDArray[Any]:
    sums = np.zeros(op.shape, op.dtype)
    np.add.at(sums, indices[:, 0], rows)
    return sums


def _ufunc(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, *arrays: function(*arrays)


# JAX compiles each op before it runs it, which takes a hundred times longer than these.
_NUMPY: dict[str, Callable[..., Any]] = {
    "add": _ufunc(np.add),
    "and": _ufunc(np.bitwise_and),
    "broadcast": lambda op, x: np.broadcast_to(x, op.shape),
    "cast": lambda op, x: x.astype(op.dtype),
    "choose": lambda op, yes, no, condition: np.where(condition, yes, no),
    "concatenate": lambda op, *xs: np.concatenate(xs, op["dimension"]),
    "eq": _ufunc(np.equal),
    "floor_div": _ufunc(np.floor_divide),
    "ge": _ufunc(np.greater_equal),
    "gt": _ufunc(np.greater),
    "le": _ufunc(np.less_equal),
    "lt": _ufunc(np.less),
    "max": _ufunc(np.maximum),
    "min": _ufunc(np.minimum),
    "mul": lambda op, x, y: x.astype(op.dtype) * y.astype(op.dtype),
    "ne": _ufunc(np.not_equal),
    "neg": _ufunc(np.negative),
    "not": _ufunc(np.invert),
    "or": _ufunc(np.bitwise_or),
    "range": lambda op: np.arange(op.shape[0]),
    "reduce_and": lambda op, x: x.all(tuple(op["axes"])),
    "reshape": _reshape,
    "rev": lambda op, x: np.flip(x, tuple(op["dimensions"])),
    "rsqrt": lambda op, x: 1 / np.sqrt(x.astype(np.promote_types(x.dtype, np.float64))),
    "slice": _slice,
    "small_mul": _ufunc(np.multiply),
    "sub": _ufunc(np.subtract),
    "sum_rows": _sum_rows,
    "take": lambda op, x, indices: np.take(x, indices, op["axis"]),
    "transpose": lambda op, x: x.transpose(op["permutation"]),
    "xor": _ufunc(np.bitwise_xor),
}

# Their rules lead to the kernels above, or keep a broadcast from being written out.
_LEFT_TO_RULES = frozenset(
    {"broadcast_in_dim", "clamp", "empty", "iota", "select_n", "split", "squeeze", "stack"}
    | {"dim_as_value", "platform_index", "rng_uniform", "scan", "unstack"}
)


def fold(op: Op, args: Sequence[Value]) -> list[NDArray[Any]] | None:
    """The op's results, if they are known now and worth storing."""
    stored = [arg.unbroadcast.const for arg in args]
    types = [*op.outs, *(arg.type for arg in args)]
    if op.name in _LEFT_TO_RULES or any(array is None for array in stored):
        return None
    if any(is_key(t.dtype) or not is_static(t.shape) for t in types) or _has_symbol(op.params):
        return None
    constants = [array for array in stored if array is not None]
    budget = max(_FREE_BYTES, sum(array.nbytes for array in constants))
    if sum(math.prod(out.shape) * out.dtype.itemsize for out in op.outs) > budget:
        return None
    if op.name == "broadcast" and math.prod(op.shape) > SMALL:
        return None
    arrays = [np.broadcast_to(a, arg.shape) for a, arg in zip(constants, args, strict=True)]
    if _numpy_agrees(op, arrays):
        with np.errstate(all="ignore"):
            return [
                np.broadcast_to(_NUMPY[op.name](op, *arrays), op.shape).astype(op.dtype, copy=False)
            ]
    if op.name == "convert_element_type" and np.can_cast(arrays[0].dtype, op.dtype, "same_kind"):
        return [arrays[0].astype(op.dtype)]
    if op.primitive is None:
        return None
    with jax.ensure_compile_time_eval(), jax.debug_nans(False):
        results = op.primitive.bind(*map(jax.numpy.asarray, arrays), **op.params)
    return [np.asarray(x) for x in (results if op.primitive.multiple_results else [results])]


def _numpy_agrees(op: Op, arrays: Sequence[NDArray[Any]]) -> bool:
    if op.name == "reduce_and":
        return bool(op.dtype == bool)
    # ml_dtypes' four-bit integers have few ufuncs.
    plain = all(x.dtype.kind in "biufc" for x in arrays) or op.primitive is None
    return op.name in _NUMPY and plain


def _has_symbol(params: Any) -> bool:
    return not is_static(jax.tree.leaves(dict(params)))
