"""A translation model: a transformer encoder and decoder."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.linen.layers.transformer import Transformer, padding_mask
from jaxcross.harness.zoo.tokens import VOCABULARY, sample_tokens
from jaxcross.harness.zoo.weights import with_sampled_inputs


class Translator(nn.Module):
    """Gives the logits of each target token, from the source and the target tokens before it."""

    @nn.compact
    def __call__(self, source: jax.Array, target: jax.Array) -> jax.Array:
        source_mask = padding_mask(source)
        memory = Transformer(name="encoder")(source, source_mask)
        shifted = jnp.pad(target, ((0, 0), (1, 0)))[:, :-1]
        mask = nn.combine_masks(padding_mask(target), nn.make_causal_mask(target))
        decoded = Transformer(name="decoder")(shifted, mask, memory, source_mask)
        return nn.Dense(VOCABULARY)(decoded)


def build() -> ModelHarness:
    return with_sampled_inputs(Translator(), sample_tokens, (2, 6), (2, 6))
