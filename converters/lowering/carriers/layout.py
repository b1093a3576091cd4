"""Which dtypes carry which, and how a rule gets at the carriers."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import Op, Type, is_key
from jaxcross.converters.lowering.rules import kernel_calls as k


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


def split(x: jax.Array) -> list[jax.Array]:
    """The arrays that carry x. It costs nothing."""
    return k.apply(Op("parts", tuple(Type(x.shape, dtype) for dtype in part_dtypes(x.dtype))), x)


def join(dtype: Any, *parts: jax.Array) -> jax.Array:
    """The array that these carry. It costs nothing."""
    return k.call("join", jnp.broadcast_shapes(*(part.shape for part in parts)), dtype, *parts)
