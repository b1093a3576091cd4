"""`dot_general` as one matrix product, with a transpose only where a flag cannot stand for it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Dim, Op, Type
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule

# What each algorithm rounds its operands and its result to. On the CPU, all sum in full precision.
_ROUNDINGS: dict[str, tuple[Any, Any]] = {
    "DEFAULT": (None, None),
    "BF16_BF16_BF16": (jnp.bfloat16, jnp.bfloat16),
    "BF16_BF16_F32": (jnp.bfloat16, None),
    "BF16_BF16_F32_X3": (np.float32, None),
    "BF16_BF16_F32_X6": (np.float32, None),
    "F16_F16_F16": (np.float16, np.float16),
    "F16_F16_F32": (np.float16, None),
    "F32_F32_F32": (np.float32, None),
    "F64_F64_F64": (np.float64, None),
}


def accumulator(x: Array, y: Array, result: np.dtype) -> np.dtype:
    """The dtype in which products are summed: nothing is rounded before the end."""
    dtypes = x.dtype, y.dtype, result
    if all(jnp.issubdtype(dtype, jnp.integer) or dtype.kind == "b" for dtype in dtypes):
        return np.dtype(np.int64 if result.itemsize == 8 else np.int32)
    inexact = [dtype for dtype in dtypes if dtype.kind in "fc"]
    return np.result_type(np.float32, *inexact)


def _matrices(
    x: Array,
    batch: Sequence[int],
    rows: Sequence[int],
    columns: Sequence[int],
    stack: Sequence[Dim],
) -> tuple[Array, bool]:
    """Arranges x as a stack of matrices. Also returns whether they were left transposed."""

    def in_order(axes: Sequence[int]) -> bool:
        long = [axis for axis in axes if x.shape[axis] != 1]
        return long == sorted(long)

    flipped = not in_order([*batch, *rows, *columns]) and in_order([*batch, *columns, *rows])
    groups = (columns, rows) if flipped else (rows, columns)
    shape = [*stack, *(math.prod(x.shape[axis] for axis in group) for group in groups)]
    return k.reshape(k.transpose(x, [*batch, *groups[0], *groups[1]]), shape), flipped


def _roundings(precision: Any) -> tuple[Any, Any]:
    """The dtypes to which a dot algorithm rounds its operands and its result, or None for each."""
    if not isinstance(precision, lax.DotAlgorithm | lax.DotAlgorithmPreset):
        return None, None
    name = getattr(precision, "name", "of one's own")
    if name not in _ROUNDINGS:
        raise Refused(f"not with the algorithm {name}")
    return _ROUNDINGS[name]


def _matrix_product(a: Array, b: Array, flip_a: bool, flip_b: bool) -> Array:
    if a.shape[-2 if flip_a else -1] == 1:
        return a * b
    shape = (*a.shape[:-2], a.shape[-1 if flip_a else -2], b.shape[-2 if flip_b else -1])
    return k.call("matmul", shape, a.dtype, a, b, transpose_a=flip_a, transpose_b=flip_b)


@rule("dot_general", Takes.ANY)
def _dot_general(op: Op, x: Array, y: Array) -> Array:
    operands, rounded = _roundings(op["precision"])
    if operands:
        x, y = x.astype(operands), y.astype(operands)
    if 0 in x.shape:
        return k.zeros(op.shape, op.dtype)
    summed, (x_batch, y_batch) = op["dimension_numbers"]
    pairs = sorted(zip(*summed, strict=True))
    x_summed, y_summed = [a for a, _ in pairs], [b for _, b in pairs]
    x_free = [axis for axis in range(x.ndim) if axis not in (*x_batch, *x_summed)]
    y_free = [axis for axis in range(y.ndim) if axis not in (*y_batch, *y_summed)]
    stack = [x.shape[axis] for axis in x_batch]
    stack = stack if len(stack) <= 2 else [math.prod(stack)]

    dtype = accumulator(x, y, op.dtype)
    a, flip_a = _matrices(x.astype(dtype), x_batch, x_free, x_summed, stack)
    b, flip_b = _matrices(y.astype(dtype), y_batch, y_summed, y_free, stack)
    product = _matrix_product(a, b, flip_a, flip_b)
    return k.reshape(product, op.shape).astype(rounded or dtype).astype(op.dtype)


def is_of_bytes(op: Op, operands: Sequence[Type]) -> bool:
    """Whether the op is a product or convolution of 8-bit integers that sums in 32 bits."""
    is_product = op.name in ("dot_general", "conv_general_dilated") and op.dtype == np.int32
    return is_product and all(x.dtype in (np.int8, np.uint8) for x in operands)


def in_floats(op: Op, x: Array, y: Array) -> Array:
    """Computes a product of 8-bit integers in float32."""
    params = {**op.params, "preferred_element_type": np.dtype(np.float32)}
    sums = op.primitive.bind(x.astype(np.float32), y.astype(np.float32), **params)
    return k.call("cast", op.shape, op.dtype, sums, exact=True)


@rule("matmul")
def _matmul(op: Op, a: Array, b: Array) -> Array:
    """Multiplies integer matrices element-wise and sums, where the target has only float matmul."""
    a, b = a.mT if op["transpose_a"] else a, b if op["transpose_b"] else b.mT
    return (a[..., :, None, :] * b[..., None, :, :]).sum(-1, dtype=op.dtype)
