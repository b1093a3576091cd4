"""A decoder-only language model that reads one token at a time, through a key-value cache."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.linen.layers.transformer import Transformer
from jaxcross.harness.zoo.tokens import VOCABULARY, sample_tokens
from jaxcross.harness.zoo.weights import with_sampled_inputs


class NextWords(nn.Module):
    """Gives the logits of the token after each token."""

    decode: bool = False

    @nn.compact
    def __call__(self, tokens: jax.Array, start: jax.Array | int = 0) -> jax.Array:
        mask = None if self.decode else nn.make_causal_mask(tokens)
        return nn.Dense(VOCABULARY)(Transformer(self.decode)(tokens, mask, start=start))


def decode_with_cache(variables: Any, tokens: jax.Array) -> jax.Array:
    """Computes what `NextWords` does, a position at a time, as a server would."""
    model = NextWords(decode=True)

    def step(cache: Any, item: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
        position, token = item
        logits, cache = model.apply(variables | cache, token[:, None], position, mutable="cache")
        return cache, logits[:, 0]

    # Flax sizes the cache from a first call at full length. Only its shapes are needed.
    shapes = jax.eval_shape(lambda: model.apply(variables, tokens, mutable="cache")[1])
    empty = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    _, logits = jax.lax.scan(step, empty, (jnp.arange(tokens.shape[1]), tokens.T))
    return logits.swapaxes(0, 1)


def build() -> ModelHarness:
    model = with_sampled_inputs(NextWords(), sample_tokens, (2, 6))
    return dataclasses.replace(model, apply=decode_with_cache)
