"""An LSTM encoder, and a decoder that feeds on the tokens it draws."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxcross.harness.models.model import Dims, ModelHarness
from jaxcross.harness.zoo.linen.layers.recurrent import Lstm
from jaxcross.harness.zoo.tokens import PAD, padded_tokens
from jaxcross.harness.zoo.weights import with_sampled_inputs

ALPHABET = 12


class DecoderStep(nn.Module):
    """Reads the previous token and draws the next."""

    features: int

    @nn.compact
    def __call__(self, carry: Any, _: jax.Array) -> Any:
        state, previous, key = carry
        state, hidden = nn.OptimizedLSTMCell(self.features)(state, previous)
        logits = nn.Dense(ALPHABET)(hidden)
        key, draw = jax.random.split(key)
        token = jax.random.categorical(draw, logits)
        return (state, nn.one_hot(token, ALPHABET, dtype=logits.dtype), key), (logits, token)


class Seq2Seq(nn.Module):
    """Takes one-hot sequences. The target gives the first token, and how many to draw."""

    features: int = 16
    seed: int = 0

    @nn.compact
    def __call__(self, source: jax.Array, target: jax.Array) -> dict[str, jax.Array]:
        lengths = (source.argmax(axis=-1) != PAD).sum(axis=1)
        state, _ = Lstm(self.features)(source, lengths)
        decoder = nn.scan(
            DecoderStep,
            variable_broadcast="params",
            split_rngs={"params": False},
            in_axes=1,
            out_axes=1,
        )(self.features, name="decoder")
        _, (logits, tokens) = decoder((state, target[:, 0], jax.random.key(self.seed)), target)
        return {"logits": logits, "tokens": tokens}


def _sample(rng: np.random.Generator, dims: Dims) -> list[Any]:
    one_hot = np.eye(ALPHABET, dtype=np.float32)
    return [one_hot[padded_tokens(rng, shape[:2], ALPHABET)] for shape in dims.shapes]


def build() -> ModelHarness:
    # With smaller weights the logits are so flat that the noise alone picks the tokens.
    return with_sampled_inputs(Seq2Seq(), _sample, (2, 6, ALPHABET), (2, 4, ALPHABET), gain=3)
