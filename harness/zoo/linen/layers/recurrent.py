"""An LSTM over padded sequences."""

from __future__ import annotations

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp


class Lstm(nn.Module):
    """Returns the state after each row's last real step, and the output of every step."""

    features: int
    reverse: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, lengths: jax.Array) -> Any:
        zeros = jnp.zeros((x.shape[0], self.features), x.dtype)
        rnn = nn.RNN(nn.OptimizedLSTMCell(self.features), reverse=self.reverse, keep_order=True)
        return rnn(x, initial_carry=(zeros, zeros), seq_lengths=lengths, return_carry=True)
