"""DistilGPT2, by Hugging Face: a six-layer GPT-2."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models import metrics
from jaxcross.harness.models.model import Dims, ModelHarness
from jaxcross.harness.zoo.pretrained import hub
from jaxcross.harness.zoo.pretrained.attention import attend

REPOSITORY = "distilbert/distilgpt2"
FEATURES, HEADS, LAYERS, POSITIONS, VOCABULARY = 768, 12, 6, 1024, 50257


def _norm(name: str) -> nn.LayerNorm:
    return nn.LayerNorm(1e-5, use_fast_variance=False, name=name)


class Gpt2Block(nn.Module):
    """A pre-norm transformer block."""

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        q, k, v = jnp.split(nn.Dense(3 * FEATURES, name="attn.c_attn")(_norm("ln_1")(x)), 3, -1)
        x += nn.Dense(FEATURES, name="attn.c_proj")(attend(q, k, v, mask, HEADS))
        hidden = nn.gelu(nn.Dense(4 * FEATURES, name="mlp.c_fc")(_norm("ln_2")(x)))
        return x + nn.Dense(FEATURES, name="mlp.c_proj")(hidden)


class Gpt2(nn.Module):
    """Gives the logits of the token after each token."""

    @nn.compact
    def __call__(self, ids: jax.Array) -> jax.Array:
        words = nn.Embed(VOCABULARY, FEATURES, name="transformer.wte")
        places = nn.Embed(POSITIONS, FEATURES, name="transformer.wpe")
        x = words(ids) + places(jnp.arange(ids.shape[1]))
        mask = nn.make_causal_mask(ids, dtype=bool)
        for index in range(LAYERS):
            x = Gpt2Block(name=f"transformer.h.{index}")(x, mask)
        logits: jax.Array = words.attend(_norm("transformer.ln_f")(x))
        return logits


def build() -> ModelHarness:
    prose, corpus = map(hub.load_tokenizer(REPOSITORY), (hub.PROSE, hub.corpus()))

    def sample(rng: np.random.Generator, dims: Dims) -> list[Any]:
        batch, length = dims.shapes[0]
        return [np.array([hub.stretch(rng, corpus, length) for _ in range(batch)], np.int32)]

    inputs = [np.array(prose[:16], np.int32).reshape(2, 8)]
    return ModelHarness(
        Gpt2().apply,
        hub.load_variables(REPOSITORY, Gpt2(), inputs, transpose=False),
        inputs,
        polymorphic_constraints=[f"t <= {POSITIONS}"],
        sample=sample,
        metric=metrics.perplexity(max_drop=0.05, samples=500),
    )
