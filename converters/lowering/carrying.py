"""Which dtypes carry which, and how a rule takes an array apart into its carriers."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import INT32, Op, Type, is_key
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.target import Target


def part_dtypes(dtype: Any) -> tuple[np.dtype[Any], ...]:
    """The dtypes of the arrays that can carry one of this dtype."""
    if is_key(dtype):
        return (np.dtype(np.uint32),) * math.prod(jax_compat.key_generator(dtype).key_shape)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return (np.dtype(jnp.finfo(dtype).dtype),) * 2
    if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
        return (np.dtype(np.float32),)
    if jnp.issubdtype(dtype, jnp.integer) and dtype not in (np.int32, np.int64):
        return (np.dtype(np.int64 if dtype.itemsize == 8 else np.int32),)
    return ()


def in_halves(target: Target, dtype: Any) -> bool:
    """Whether the target carries this dtype as two 16-bit halves: see `carriers/halves.py`."""
    return target.halves and dtype == np.dtype(np.uint32)


def part_types(target: Target, whole: Type) -> tuple[Type, ...]:
    """The types of an array's carriers. Empty if it needs none, or the target cannot carry it."""
    if target.computes_in(whole.dtype):
        return ()
    if in_halves(target, whole.dtype):
        return (Type(whole.shape, INT32),) * 2
    parts = tuple(Type(whole.shape, dtype) for dtype in part_dtypes(whole.dtype))
    held = all(target.computes_in(part.dtype) or part_types(target, part) for part in parts)
    return parts if held else ()


def leaf_types(target: Target, whole: Type) -> list[Type]:
    """The types that the target finally holds for an array, as carriers can have carriers."""
    parts = part_types(target, whole)
    return [leaf for part in parts for leaf in leaf_types(target, part)] if parts else [whole]


def lacking(dtype: Any) -> str:
    """The reason to refuse a dtype that a target can neither compute in nor carry."""
    remedy = ": the option float64=float32 computes in 32 bits" if dtype in ("d", "q", "D") else ""
    return f"there is no {dtype}{remedy}"


def split(x: jax.Array) -> list[jax.Array]:
    """Within a rule, the carriers of x. This adds no node to the graph."""
    return k.apply(Op("parts", tuple(Type(x.shape, dtype) for dtype in part_dtypes(x.dtype))), x)


def join(dtype: Any, *parts: jax.Array) -> jax.Array:
    """Within a rule, the array of this dtype that these parts carry. This adds no node."""
    return k.call("join", jnp.broadcast_shapes(*(part.shape for part in parts)), dtype, *parts)
