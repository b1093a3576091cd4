"""Constant folding: computes ops on constants at export, unless that would enlarge the file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxcross.converters.ir.graph import BOOL, SMALL, Op, Value, is_key, is_static
from jaxcross.converters.ir.interpreter import compute
from jaxcross.converters.ir.ops import OPS

# A result may outgrow its operands up to this many bytes: index tables and small masks.
_FREE_BYTES = 16384

# From this many elements, narrow integers are stored as they are, and widened by the runtime.
_FEWEST_LEVELS = 1024

# The primitives that NumPy computes as JAX does. JAX compiles each op before it runs it, which
# takes a hundred times longer.
_IN_NUMPY = {
    *("add", "and", "concatenate", "eq", "ge", "gt", "le", "lt", "max", "min", "mul", "ne", "neg"),
    *("not", "or", "reshape", "rev", "rsqrt", "slice", "sqrt", "sub", "transpose", "xor"),
}

# These are not folded: their rules lead to the ops above, or avoid materialising a broadcast.
_LEFT_TO_RULES = {
    *("broadcast_in_dim", "clamp", "dim_as_value", "empty", "gather", "iota", "platform_index"),
    *("rng_uniform", "scan", "select_n", "split", "squeeze", "stack", "unstack"),
}


def fold(op: Op, args: Sequence[Value]) -> list[NDArray[Any]] | None:
    """The op's results, if they are known now and worth storing."""
    constants = []
    for arg in args:
        if (const := arg.unbroadcast.const) is None:
            return None
        constants.append(const)
    if not _is_worth_folding(op, args, sum(array.nbytes for array in constants)):
        return None
    arrays = [np.broadcast_to(a, arg.shape) for a, arg in zip(constants, args, strict=True)]
    if _numpy_agrees(op, arrays):
        return compute(op, arrays)
    if op.name == "convert_element_type" and np.can_cast(arrays[0].dtype, op.dtype, "same_kind"):
        return [arrays[0].astype(op.dtype)]
    if op.primitive is None:
        return None
    with jax.ensure_compile_time_eval(), jax.debug_nans(False):
        try:
            results = op.primitive.bind(*map(jax.numpy.asarray, arrays), **op.params)
        except NotImplementedError:  # It is for an accelerator. The search for a rule refuses it.
            return None
    return [np.asarray(x) for x in (results if op.primitive.multiple_results else [results])]


def are_levels(x: Value) -> bool:
    """Whether a value is a large constant of integers of 8 bits or fewer, as quantised weights."""
    is_narrow = jax.numpy.issubdtype(x.dtype, np.integer) and x.dtype.itemsize == 1
    return x.const is not None and is_narrow and x.size >= _FEWEST_LEVELS


def _is_worth_folding(op: Op, args: Sequence[Value], stored_bytes: int) -> bool:
    """Whether the op has plain results of fixed size, and not much larger than its operands."""
    types = [*op.outs, *(arg.type for arg in args)]
    if op.name in _LEFT_TO_RULES or any(is_key(t.dtype) or not is_static(t.shape) for t in types):
        return False
    if not is_static(jax.tree.leaves(dict(op.params))):
        return False
    if op.name == "broadcast" and math.prod(op.shape) > SMALL:
        return False
    if op.name in ("cast", "convert_element_type") and are_levels(args[0]):
        return op.dtype in (args[0].dtype, BOOL)
    result_bytes = sum(math.prod(out.shape) * out.dtype.itemsize for out in op.outs)
    return bool(result_bytes <= max(_FREE_BYTES, stored_bytes))


def _numpy_agrees(op: Op, arrays: Sequence[NDArray[Any]]) -> bool:
    if op.primitive is None:
        # `complex` is for targets that can return a complex array but cannot store one.
        return op.name in OPS and op.name != "complex"
    if op.name in ("reduce_and", "div"):
        return bool(op.dtype == (bool if op.name == "reduce_and" else np.float32))
    dtypes = {x.dtype for x in arrays}
    # ml_dtypes' four-bit integers have few ufuncs.
    plain = len(dtypes) == 1 and all(dtype.kind in "biufc" for dtype in dtypes)
    plain &= op.name != "mul" or dtypes == {op.dtype}
    plain &= op.name != "reshape" or op["dimensions"] is None
    return op.name in _IN_NUMPY and plain
