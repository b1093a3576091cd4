"""SmolLM2-135M-Instruct, by Hugging Face: a Llama with grouped queries, and a cache of keys."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models import metrics
from jaxcross.harness.models.stateful.harness import EntryPoint, StatefulHarness
from jaxcross.harness.zoo.pretrained import hub
from jaxcross.harness.zoo.pretrained.attention import attend_to_cache

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FEATURES, HIDDEN, HEADS, KEY_HEADS, DEPTH, LAYERS, VOCABULARY = 576, 1536, 9, 3, 64, 30, 49152
LENGTH = 256  # Of the cache.
PROMPT, STEPS = 128, 64


def _dense(features: int, name: str) -> nn.Dense:
    return nn.Dense(features, use_bias=False, name=name)


def _rotate(x: jax.Array, positions: jax.Array) -> jax.Array:
    angles = positions[:, None, None] * 1e5 ** (-jnp.arange(0, DEPTH, 2) / DEPTH)
    cos, sin, (a, b) = jnp.cos(angles), jnp.sin(angles), jnp.split(x, 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


class LlamaBlock(nn.Module):
    """A pre-norm block with a gated MLP."""

    @nn.compact
    def __call__(self, x: jax.Array, positions: jax.Array) -> jax.Array:
        y = nn.RMSNorm(1e-5, name="input_layernorm")(x)
        q, k, v = (
            _dense(heads * DEPTH, f"self_attn.{name}_proj")(y).reshape(1, -1, heads, DEPTH)
            for name, heads in (("q", HEADS), ("k", KEY_HEADS), ("v", KEY_HEADS))
        )
        y = attend_to_cache(
            self, _rotate(q, positions), _rotate(k, positions), v, positions, LENGTH
        )
        x += _dense(FEATURES, "self_attn.o_proj")(y.reshape(x.shape))
        y = nn.RMSNorm(1e-5, name="post_attention_layernorm")(x)
        y = nn.silu(_dense(HIDDEN, "mlp.gate_proj")(y)) * _dense(HIDDEN, "mlp.up_proj")(y)
        return x + _dense(FEATURES, "mlp.down_proj")(y)


class SmolLm2(nn.Module):
    """Takes more tokens of one text, and gives the logits of the token after each."""

    @nn.compact
    def __call__(self, tokens: jax.Array) -> dict[str, jax.Array]:
        seen = self.variable("cache", "seen", lambda: jnp.zeros((), jnp.int32))
        positions = seen.value + jnp.arange(tokens.shape[0])
        seen.value += tokens.shape[0]
        words = nn.Embed(VOCABULARY, FEATURES, name="model.embed_tokens")
        x = words(tokens[None])
        for index in range(LAYERS):
            x = LlamaBlock(name=f"model.layers.{index}")(x, positions)
        return {"logits": words.attend(nn.RMSNorm(1e-5, name="model.norm")(x))[0]}


def build() -> StatefulHarness:
    corpus = hub.load_tokenizer(REPOSITORY)(hub.corpus())

    def chat(model: Any, rng: np.random.Generator) -> None:
        logits = model.prefill(np.array(hub.stretch(rng, corpus, PROMPT)))["logits"]
        for _ in range(STEPS):
            logits = model.decode(np.argmax(logits[-1:] + rng.gumbel(size=VOCABULARY), -1))[
                "logits"
            ]

    prompt = np.array(corpus[:PROMPT], np.int32)
    entries = {
        "prefill": EntryPoint("__call__", [prompt], ["(t,)"], [f"t <= {LENGTH}"]),
        "decode": EntryPoint("__call__", [prompt[:1]]),
    }
    variables = hub.load_variables(REPOSITORY, SmolLm2(), [prompt])
    metric = metrics.top1_agreement(max_drop=0.22, samples=570)
    return StatefulHarness.from_linen(SmolLm2(), variables, entries, scenario=chat, metric=metric)
