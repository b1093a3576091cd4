"""Attention as BERT and GPT-2 compute it."""

import flax.linen as nn
import jax


def attend(
    query: jax.Array, key: jax.Array, value: jax.Array, mask: jax.Array, heads: int
) -> jax.Array:
    """Splits `(batch, length, features)` into heads, attends, and joins them again."""
    batch, length, features = query.shape
    q, k, v = (x.reshape(batch, length, heads, features // heads) for x in (query, key, value))
    attended: jax.Array = nn.dot_product_attention(q, k, v, mask=mask)
    return attended.reshape(query.shape)
