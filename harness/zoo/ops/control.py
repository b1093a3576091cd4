"""Loops, branches and function transformations."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.ops.cases import case, floats, ints


def _recurrence(xs: jax.Array, reverse: bool) -> Any:
    def step(state: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.tanh(0.7 * state + x), state * x

    return lax.scan(step, xs[0], xs, reverse=reverse)


def _count_doublings(x: jax.Array) -> Any:
    return lax.while_loop(lambda s: s[0].sum() < 100, lambda s: (2 * s[0], s[1] + 1), (x, 0))


def scan() -> ModelHarness:
    return case(lambda xs: _recurrence(xs, reverse=False), floats(6, 2, 3))


def scan_reverse() -> ModelHarness:
    return case(lambda xs: _recurrence(xs, reverse=True), floats(6, 2, 3))


def while_loop() -> ModelHarness:
    """The number of rounds depends on the input."""
    return case(lambda x: _count_doublings(jnp.exp(x)), floats(3, low=-9, high=4))


def cond() -> ModelHarness:
    """Both branches are taken on every trial."""

    def fn(x: jax.Array) -> Any:
        return [lax.cond(sign * x.sum() > 0, jnp.sin, lambda v: v * v, x) for sign in (1, -1)]

    return case(fn, floats(2, 3))


def switch() -> ModelHarness:
    """An index out of range takes the nearest branch."""

    def fn(indices: jax.Array, x: jax.Array) -> Any:
        return [lax.switch(index, (jnp.sin, jnp.exp, jnp.negative), x) for index in indices]

    return case(fn, ints(1, -4, 9), floats(5))


def vmap_while() -> ModelHarness:
    """Each row leaves the loop in its own round."""
    return case(jax.vmap(lambda x: _count_doublings(jnp.exp(x))), floats(4, 3, low=-9, high=4))


def custom_derivatives() -> ModelHarness:
    """Both rules differ from the true derivative, so ignoring them would show."""

    @jax.custom_jvp
    def straight_through(x: jax.Array) -> jax.Array:
        return jnp.sign(x)

    @jax.custom_vjp
    def clip_gradient(x: jax.Array) -> jax.Array:
        return x

    straight_through.defjvps(lambda tangent, _, x: tangent)
    clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1.5, 1.5),))

    def loss(x: jax.Array) -> jax.Array:
        y = clip_gradient(x)
        return jnp.sum(straight_through(y) * y)

    return case(jax.value_and_grad(loss), floats(12))


def remat_grad() -> ModelHarness:
    layer = jax.checkpoint(jax.jit(lambda w, x: jnp.tanh(x @ w)))
    return case(jax.grad(lambda w, x: layer(w, layer(w, x)).sum()), floats(4, 4), floats(2, 4))
