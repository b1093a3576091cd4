"""The smallest loop, branch or call around a function, for faults that show only inside one.

A reproducer holds the source of the wrappers that it needs, so they go without annotations.
"""

# mypy: disable-error-code="no-untyped-def"

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def in_scan(body):
    _, stacked = lax.scan(lambda *_: (None, body()), None, length=1)
    return [y.reshape(y.shape[1:]) for y in stacked]


def in_while(body):
    zeros = [jnp.zeros(y.shape, y.dtype) for y in jax.eval_shape(body)]
    return lax.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, body()), (0, zeros))[1]


def in_cond(body):
    zeros = [jnp.zeros(y.shape, y.dtype) for y in jax.eval_shape(body)]
    return lax.cond(jnp.asarray(True), body, lambda: zeros)


def in_checkpoint(body):
    return jax.checkpoint(body)()


def in_jit(body):
    return jax.jit(body)()


def wrapper(primitive: str) -> Callable[..., Any]:
    """The wrapper that stands for a primitive."""
    loops = {"scan": in_scan, "while": in_while, "cond": in_cond}
    return loops.get(primitive, in_checkpoint if primitive in ("remat2", "checkpoint") else in_jit)
