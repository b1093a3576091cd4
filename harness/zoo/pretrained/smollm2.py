"""SmolLM2-135M-Instruct, by Hugging Face: a Llama with grouped queries."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxcross.harness.models.language_model import LanguageModel
from jaxcross.harness.zoo.pretrained import hub

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FEATURES, HIDDEN, HEADS, KEY_HEADS, DEPTH, LAYERS, VOCABULARY = 576, 1536, 9, 3, 64, 30, 49152


def _dense(features: int, name: str) -> nn.Dense:
    return nn.Dense(features, use_bias=False, name=name)


def _rotate(x: jax.Array) -> jax.Array:
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e5 ** (-jnp.arange(0, DEPTH, 2) / DEPTH)
    cos, sin, (a, b) = jnp.cos(angles), jnp.sin(angles), jnp.split(x, 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


class LlamaBlock(nn.Module):
    """A pre-norm block with a gated MLP."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = nn.RMSNorm(1e-5, name="input_layernorm")(x)
        q, k, v = (
            _dense(heads * DEPTH, f"self_attn.{name}_proj")(y).reshape(*x.shape[:2], heads, DEPTH)
            for name, heads in (("q", HEADS), ("k", KEY_HEADS), ("v", KEY_HEADS))
        )
        y = jax.nn.dot_product_attention(_rotate(q), _rotate(k), v, is_causal=True)
        x += _dense(FEATURES, "self_attn.o_proj")(y.reshape(x.shape))
        y = nn.RMSNorm(1e-5, name="post_attention_layernorm")(x)
        y = nn.silu(_dense(HIDDEN, "mlp.gate_proj")(y)) * _dense(HIDDEN, "mlp.up_proj")(y)
        return x + _dense(FEATURES, "mlp.down_proj")(y)


class SmolLm2(nn.Module):
    """Gives the logits of the token after each token."""

    layers: int = LAYERS

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        words = nn.Embed(VOCABULARY, FEATURES, name="model.embed_tokens")
        x = words(tokens)
        for index in range(self.layers):
            x = LlamaBlock(name=f"model.layers.{index}")(x)
        logits: jax.Array = words.attend(nn.RMSNorm(1e-5, name="model.norm")(x))
        return logits


def build(max_length: int = 256, layers: int = LAYERS) -> LanguageModel:
    module = SmolLm2(layers)
    variables = hub.load_variables(REPOSITORY, module, [jnp.zeros((1, 1), jnp.int32)])
    return LanguageModel(module.apply, variables, REPOSITORY, max_length)
