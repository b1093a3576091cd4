"""A recurrent layer by its kernel, with a scan for the inputs on which that kernel is inexact."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxcross.converters.ir.graph import Op
from jaxcross.converters.ir.ops.recurrent import step
from jaxcross.converters.lowering.rules import kernel_calls as k

# ONNX Runtime's gates are right to about 1e-7, however small they are. That error shows in a
# hidden state of a shorter length than this, and where a gate multiplies a larger state than that.
_SHORTEST_STATE, _LARGEST_STATE = 2**-8, 2**7
# It also shows in each unit that a closed gate makes tiny. A sum that cancels makes one tiny too,
# but in a smaller share of the units than this.
_TINY, _TINY_BY_CHANCE = 1e-5, 5e-4
_LARGEST_INPUT = 1e15


def checked_layer(op: Op, x: Array, *rest: Array) -> list[Array]:
    """Applies the kernel `lstm` or `gru`, and then a scan unless its result is known to be right.

    The kernel turns NaN into a number, so the check also fails for inputs that are not finite.
    """
    input_weights, weights, biases, *first = rest
    fast = k.apply(op, x, *rest)
    is_right = jnp.sum(x * x) < _LARGEST_INPUT**2
    for state in first:
        is_right &= jnp.all(abs(state) < _LARGEST_STATE)
    squares = fast[0] * fast[0]
    is_right &= jnp.all(jnp.sum(squares, -1) > _SHORTEST_STATE**2)
    is_right &= jnp.mean((squares < _TINY**2).astype(x.dtype)) < _TINY_BY_CHANCE

    def scanned() -> list[Array]:
        input_bias, bias = jnp.split(biases, 2)

        def advance(state: list[Array], projected: Array) -> tuple[list[Array], Array]:
            state = step(jnp, op, projected, weights, bias, *state)
            return state, state[0]

        last, hidden = lax.scan(advance, first, x @ input_weights.T + input_bias)
        return [hidden, *last[1:]]

    results: list[Array] = lax.cond(is_right, lambda: fast, scanned)
    return results
