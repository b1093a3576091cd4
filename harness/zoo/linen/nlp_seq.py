"""A part-of-speech tagger: a transformer encoder with one prediction for each token."""

import flax.linen as nn
import jax

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.linen.layers.transformer import Transformer, padding_mask
from jaxcross.harness.zoo.tokens import sample_tokens
from jaxcross.harness.zoo.weights import with_sampled_inputs


class Tagger(nn.Module):
    """Maps token ids to the logits of their tags."""

    tags: int = 17

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        return nn.Dense(self.tags)(Transformer()(tokens, padding_mask(tokens)))


def build() -> ModelHarness:
    return with_sampled_inputs(Tagger(), sample_tokens, (2, 8))
