"""A language model in Linen, with the `cache` collection of Flax's own attention."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models.stateful.harness import EntryPoint, StatefulHarness
from jaxcross.harness.zoo.weights import random_weights

FEATURES, LAYERS, LENGTH, VOCABULARY = 64, 2, 24, 96


class Decoder(nn.Module):
    """Takes one token for each row, and gives the logits of the next."""

    @nn.compact
    def __call__(self, tokens: jax.Array) -> dict[str, jax.Array]:
        position = self.variable("cache", "position", lambda: jnp.zeros((), jnp.int32))
        words = nn.Embed(VOCABULARY, FEATURES)
        x = words(tokens) + nn.Embed(LENGTH, FEATURES)(position.value)
        position.value += 1
        for _ in range(LAYERS):
            x += nn.MultiHeadDotProductAttention(4, decode=True)(nn.LayerNorm()(x))
            x += nn.Dense(FEATURES)(nn.gelu(nn.Dense(4 * FEATURES)(nn.LayerNorm()(x))))
        return {"logits": words.attend(nn.LayerNorm()(x))[:, -1] / 8}


def _generate(model: Any, rng: np.random.Generator) -> None:
    for token in rng.integers(VOCABULARY, size=(4, 2, 1)):
        logits = model.step(token)["logits"]
    for _ in range(LENGTH - 4):
        logits = model.step((logits + rng.gumbel(size=logits.shape)).argmax(-1)[:, None])["logits"]


def build() -> StatefulHarness:
    tokens = np.ones((2, LENGTH), np.int32)
    shapes = jax.eval_shape(lambda: Decoder().init(jax.random.key(0), tokens))
    cache = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes["cache"])
    variables = {"params": random_weights(shapes["params"]), "cache": cache}
    entries = {"step": EntryPoint("__call__", [tokens[:, :1]])}
    return StatefulHarness.from_linen(Decoder(), variables, entries, scenario=_generate)
