"""Whisper tiny, by OpenAI. `encode` leaves its keys and values in the state, for `decode`."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from numpy.typing import NDArray

from jaxcross.harness.models import metrics
from jaxcross.harness.models.stateful.harness import EntryPoint, StatefulHarness
from jaxcross.harness.zoo.pretrained import hub
from jaxcross.harness.zoo.pretrained.attention import attend_to_cache

REPOSITORY = "openai/whisper-tiny"
BANDS, FRAMES, FEATURES, HEADS, LAYERS, LENGTH, VOCABULARY = 80, 3000, 384, 6, 4, 448, 51865
START = (50258, 50259, 50359, 50363)  # Transcribe English, with no timestamps.
STEPS = 64


def _norm(name: str) -> nn.LayerNorm:
    return nn.LayerNorm(1e-5, use_fast_variance=False, name=name)


class WhisperBlock(nn.Module):
    """A pre-norm block. One that `decodes` also attends to the audio."""

    decodes: bool

    def _heads(self, x: jax.Array, name: str) -> jax.Array:
        dense = nn.Dense(FEATURES, use_bias=not name.endswith("k"), name=f"{name}_proj")
        return dense(x).reshape(1, -1, HEADS, FEATURES // HEADS)

    @nn.compact
    def __call__(self, x: jax.Array, positions: jax.Array | None = None) -> jax.Array:
        if self.decodes:
            shape = (1, FRAMES // 2, HEADS, FEATURES // HEADS)
            audio = [self.variable("cache", f"audio_{name}", jnp.zeros, shape) for name in "kv"]
            if positions is None:
                for name, kept in zip("kv", audio, strict=True):
                    kept.value = self._heads(x, f"encoder_attn.{name}")
                return x
        y = _norm("self_attn_layer_norm")(x)
        q, k, v = (self._heads(y, f"self_attn.{name}") for name in "qkv")
        if positions is None:
            y = nn.dot_product_attention(q, k, v)
        else:
            y = attend_to_cache(self, q, k, v, positions, LENGTH)
        x += nn.Dense(FEATURES, name="self_attn.out_proj")(y.reshape(x.shape))
        if self.decodes:
            q = self._heads(_norm("encoder_attn_layer_norm")(x), "encoder_attn.q")
            y = nn.dot_product_attention(q, audio[0].value, audio[1].value)
            x += nn.Dense(FEATURES, name="encoder_attn.out_proj")(y.reshape(x.shape))
        y = nn.Dense(4 * FEATURES, name="fc1")(_norm("final_layer_norm")(x))
        return x + nn.Dense(FEATURES, name="fc2")(nn.gelu(y, approximate=False))


class Whisper(nn.Module):
    """`encode` takes thirty seconds of log-mel frames, and `decode` more tokens of their text."""

    @nn.compact
    def __call__(self, x: jax.Array, hears: bool) -> Any:
        seen = self.variable("cache", "seen", lambda: jnp.zeros((), jnp.int32))
        decoder = [
            WhisperBlock(True, name=f"model.decoder.layers.{index}") for index in range(LAYERS)
        ]
        if hears:
            for number in (1, 2):
                conv = nn.Conv(FEATURES, 3, number, 1, name=f"model.encoder.conv{number}")
                x = nn.gelu(conv(x), approximate=False)
            x += nn.Embed(FRAMES // 2, FEATURES, name="model.encoder.embed_positions").embedding
            for index in range(LAYERS):
                x = WhisperBlock(False, name=f"model.encoder.layers.{index}")(x)
            x, seen.value = _norm("model.encoder.layer_norm")(x), jnp.zeros((), jnp.int32)
            for layer in decoder:
                layer(x)
            return None
        positions = seen.value + jnp.arange(x.shape[0])
        seen.value += x.shape[0]
        words = nn.Embed(VOCABULARY, FEATURES, name="model.decoder.embed_tokens")
        x = words(x[None]) + nn.Embed(LENGTH, FEATURES, name="model.decoder.embed_positions")(
            positions
        )
        for layer in decoder:
            x = layer(x, positions)
        return {"logits": words.attend(_norm("model.decoder.layer_norm")(x))[0]}

    def encode(self, frames: jax.Array) -> None:
        """Starts a new text."""
        self(frames, hears=True)

    def decode(self, tokens: jax.Array) -> Any:
        """Gives the logits of the token after each."""
        return self(tokens, hears=False)


def voice(rng: np.random.Generator) -> NDArray[np.float32]:
    """Log-mel frames of something like a voice: syllables of three wandering formants."""
    times, bands = np.arange(FRAMES)[:, None] / 100, np.arange(BANDS)
    phases = rng.uniform(0, 6, (3, 1, 1))
    middles = np.array([10, 30, 50])[:, None, None] + 7 * np.sin(phases * (times + 1) * 2)
    loud = np.maximum(np.sin(rng.uniform(15, 25) * times), 0) * (times < rng.uniform(5, 25))
    frames = 1.6 * loud * np.exp(-np.square((bands - middles) / 5)).sum(0) - 0.6
    return np.asarray(frames + 0.05 * rng.normal(size=frames.shape), np.float32)[None]


def _transcribe(model: Any, rng: np.random.Generator) -> None:
    model.encode(voice(rng))
    for token in START:
        logits = model.decode(np.array([token]))["logits"]
    for _ in range(STEPS):  # Text tokens only, so that it does not end at once.
        text = logits[:, : START[0] - 1]
        logits = model.decode(np.argmax(text + rng.gumbel(size=text.shape), -1))["logits"]


def build() -> StatefulHarness:
    frames, token = voice(np.random.default_rng(0)), np.array(START[:1], np.int32)
    parts = [
        hub.load_variables(REPOSITORY, Whisper(), [x, hears])
        for x, hears in ((frames, True), (token, False))
    ]
    flat = {k: v for part in parts for k, v in flatten_dict(part).items()}
    entries = {"encode": EntryPoint("encode", [frames]), "decode": EntryPoint("decode", [token])}
    metric = metrics.kl_divergence(max_drop=0.05)
    return StatefulHarness.from_linen(
        Whisper(), unflatten_dict(flat), entries, scenario=_transcribe, metric=metric
    )
