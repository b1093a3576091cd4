"""Recurrent layers over [time, batch, features], with their weights and gates in ONNX's order.

The operands are the inputs, their weights [gates * units, features], the state's weights
[gates * units, units], both biases in one vector, and then the first state, [batch, units].
The first result is the hidden state after each step.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import Op, Type
from jaxcross.converters.ir.ops.declaring import declare, one_dtype, require


def _sigmoid(xp: Any, x: Any) -> Any:
    return 1 / (1 + xp.exp(-x))


def step(xp: Any, op: Op, projected: Any, weights: Any, bias: Any, *state: Any) -> list[Any]:
    """Computes the next state of an `lstm` or a `gru`.

    Args:
        xp: NumPy or `jax.numpy`.
        op: The layer. A `gru` with `resets_after` applies its reset gate after the product.
        projected: One step's inputs times their weights, plus their bias.
        weights: The state's weights.
        bias: The bias of the state's product.
        state: The hidden state and, for an `lstm`, the cell.
    """
    h, own = state[0], state[0] @ weights.T + bias
    if op.name == "lstm":
        entry, output, forget, new = xp.split(projected + own, 4, -1)
        cell = _sigmoid(xp, forget) * state[1] + _sigmoid(xp, entry) * xp.tanh(new)
        return [_sigmoid(xp, output) * xp.tanh(cell), cell]
    keep, reset, _ = xp.split(_sigmoid(xp, projected + own), 3, -1)
    last = np.s_[..., 2 * h.shape[-1] :]
    seen = reset * own[last] if op["resets_after"] else ((reset * h) @ weights.T + bias)[last]
    return [(1 - keep) * xp.tanh(projected[last] + seen) + keep * h]


def _compute(op: Op, x: Any, input_weights: Any, weights: Any, biases: Any, *first: Any) -> Any:
    (input_bias, bias), state, hidden = np.split(biases, 2), list(first), []
    for projected in x @ input_weights.T + input_bias:
        state = step(np, op, projected, weights, bias, *state)
        hidden.append(state[0])
    return (hidden, state[1]) if op.name == "lstm" else hidden


def _type(op: Op, x: Type, input_weights: Type, weights: Type, biases: Type, *first: Type) -> Type:
    rows, units = weights.shape
    require(rows == units * (4 if op.name == "lstm" else 3), "the gates do not fit")
    fits = input_weights.shape == (rows, x.shape[2]) and biases.shape == (2 * rows,)
    require(fits, "the weights do not fit")
    require(all(each.shape == (x.shape[1], units) for each in first), "the state does not fit")
    return Type((*x.shape[:2], units), one_dtype(x, input_weights, weights, biases, *first))


declare("lstm", "f", _type, _compute)  # The second result is the last cell.
declare("gru", "f", _type, _compute)
