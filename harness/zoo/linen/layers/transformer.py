"""The parts of a pre-norm transformer."""

from __future__ import annotations

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.zoo.tokens import PAD, VOCABULARY

FEATURES = 32
HEADS = 2
LAYERS = 2


def padding_mask(tokens: jax.Array) -> jax.Array:
    """Lets every query attend to the real tokens only."""
    return (tokens != PAD)[:, None, None, :]


class AttentionBlock(nn.Module):
    """Self-attention, attention to an encoder's output if there is one, and an MLP."""

    decode: bool = False

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        mask: jax.Array | None,
        memory: jax.Array | None,
        memory_mask: jax.Array | None,
    ) -> jax.Array:
        attention = nn.MultiHeadDotProductAttention
        x += attention(HEADS, decode=self.decode)(nn.LayerNorm()(x), mask=mask)
        if memory is not None:
            x += attention(HEADS)(nn.LayerNorm()(x), memory, mask=memory_mask)
        hidden = nn.gelu(nn.Dense(2 * FEATURES)(nn.LayerNorm()(x)))
        return x + nn.Dense(FEATURES)(hidden)


class Transformer(nn.Module):
    """Embeds tokens and their positions, and runs them through the blocks.

    Attributes:
        decode: Whether it takes one token at a time and keeps the rest in a key-value cache.
    """

    decode: bool = False

    @nn.compact
    def __call__(
        self,
        tokens: jax.Array,
        mask: jax.Array | None = None,
        memory: jax.Array | None = None,
        memory_mask: jax.Array | None = None,
        start: jax.Array | int = 0,
    ) -> jax.Array:
        x = nn.Embed(VOCABULARY, FEATURES)(tokens)
        positions = (start + jnp.arange(tokens.shape[1])).astype(x.dtype)
        angles = positions[:, None] * np.geomspace(1, 1e-4, FEATURES // 2, dtype=np.float32)
        x += jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)
        for _ in range(LAYERS):
            x = AttentionBlock(self.decode)(x, mask, memory, memory_mask)
        normalised: jax.Array = nn.LayerNorm()(x)
        return normalised
