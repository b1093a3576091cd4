"""all-MiniLM-L6-v2, by Sentence Transformers: a BERT encoder that embeds sentences."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models import metrics
from jaxcross.harness.models.model import Dims, ModelHarness
from jaxcross.harness.zoo.pretrained import hub
from jaxcross.harness.zoo.pretrained.attention import attend

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
FEATURES, HEADS, LAYERS, POSITIONS, VOCABULARY = 384, 12, 6, 512, 30522
CLS, SEP = 101, 102


def _norm(name: str) -> Callable[[jax.Array], jax.Array]:
    return nn.LayerNorm(1e-12, use_fast_variance=False, name=f"{name}.LayerNorm")


class BertBlock(nn.Module):
    """A post-norm transformer block."""

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        q, k, v = (
            nn.Dense(FEATURES, name=f"attention.self.{n}")(x) for n in ("query", "key", "value")
        )
        attended = nn.Dense(FEATURES, name="attention.output.dense")(attend(q, k, v, mask, HEADS))
        x = _norm("attention.output")(x + attended)
        hidden = nn.gelu(nn.Dense(4 * FEATURES, name="intermediate.dense")(x), approximate=False)
        return _norm("output")(x + nn.Dense(FEATURES, name="output.dense")(hidden))


class MiniLm(nn.Module):
    """Maps token ids, and a mask that is 0 on padding, to one unit vector for each row."""

    @nn.compact
    def __call__(self, ids: jax.Array, mask: jax.Array) -> jax.Array:
        def embed(name: str, size: int, indices: jax.Array) -> jax.Array:
            return nn.Embed(size, FEATURES, name=f"embeddings.{name}_embeddings")(indices)

        x = embed("word", VOCABULARY, ids) + embed("token_type", 2, jnp.zeros(1, jnp.int32))
        x = _norm("embeddings")(x + embed("position", POSITIONS, jnp.arange(ids.shape[1])))
        is_real = mask != 0
        for index in range(LAYERS):
            x = BertBlock(name=f"encoder.layer.{index}")(x, is_real[:, None, None, :])
        # The original takes the mean. Once normalised, the sum is the same.
        pooled = jnp.where(is_real[..., None], x, 0).sum(axis=1)
        length: jax.Array = jnp.linalg.norm(pooled, axis=-1, keepdims=True)
        return pooled / length


def as_inputs(sentences: Sequence[Sequence[int]], length: int) -> list[Any]:
    """The ids and the mask for rows of tokens, framed, and padded or cut to one length."""
    ids = np.zeros((len(sentences), length), np.int32)
    for row, tokens in zip(ids, sentences, strict=True):
        framed = [CLS, *tokens, SEP][:length]
        row[: len(framed)] = framed
    return [ids, (ids != 0).astype(np.int32)]


def build() -> ModelHarness:
    prose, corpus = map(hub.load_tokenizer(REPOSITORY), (hub.PROSE, hub.corpus()))

    def sample(rng: np.random.Generator, dims: Dims) -> list[Any]:
        batch, length = dims.shapes[0]
        counts = rng.integers(length // 3, length, batch)
        return as_inputs([hub.stretch(rng, corpus, count) for count in counts], length)

    inputs = as_inputs([prose[:14], prose[20:27]], 16)
    return ModelHarness(
        MiniLm().apply,
        hub.load_variables(REPOSITORY, MiniLm(), inputs),
        inputs,
        polymorphic_constraints=[f"t <= {POSITIONS}"],
        sample=sample,
        metric=metrics.cosine(max_drop=0.005),
    )
