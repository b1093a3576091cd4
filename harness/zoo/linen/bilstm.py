"""A text classifier: a bidirectional LSTM, pooled by attention."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models.model import Dims, ModelHarness
from jaxcross.harness.zoo.linen.layers.recurrent import Lstm
from jaxcross.harness.zoo.tokens import PAD, VOCABULARY, padded_tokens
from jaxcross.harness.zoo.weights import with_sampled_inputs


class BiLstm(nn.Module):
    """Maps token ids and the length of each row to the logits of three classes."""

    features: int = 16

    @nn.compact
    def __call__(self, tokens: jax.Array, lengths: jax.Array) -> jax.Array:
        embedded = nn.Embed(VOCABULARY, self.features)(tokens)
        _, forward = Lstm(self.features)(embedded, lengths)
        _, backward = Lstm(self.features, reverse=True)(embedded, lengths)
        states = jnp.concatenate([forward, backward], axis=-1)

        scores = nn.Dense(1, use_bias=False)(nn.tanh(nn.Dense(self.features)(states)))[..., 0]
        is_real = jnp.arange(tokens.shape[1]) < lengths[:, None]
        attention = nn.softmax(jnp.where(is_real, scores, -jnp.inf))
        summary = jnp.einsum("bt,btf->bf", attention, states)
        return nn.Dense(3)(nn.tanh(nn.Dense(self.features)(summary)))


def _sample(rng: np.random.Generator, dims: Dims) -> list[Any]:
    tokens = padded_tokens(rng, dims.shapes[0])
    return [tokens, (tokens != PAD).sum(axis=1, dtype=np.int32)]


def build() -> ModelHarness:
    return with_sampled_inputs(BiLstm(), _sample, (2, 6), (2,))
