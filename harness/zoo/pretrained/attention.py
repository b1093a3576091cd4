"""Attention as the published models compute it."""

import flax.linen as nn
import jax
import jax.numpy as jnp


def attend(
    query: jax.Array, key: jax.Array, value: jax.Array, mask: jax.Array, heads: int
) -> jax.Array:
    """Splits `(batch, length, features)` into heads, attends, and joins them again."""
    batch, length, features = query.shape
    q, k, v = (x.reshape(batch, length, heads, features // heads) for x in (query, key, value))
    attended: jax.Array = nn.dot_product_attention(q, k, v, mask=mask)
    return attended.reshape(query.shape)


def attend_to_cache(
    module: nn.Module, q: jax.Array, k: jax.Array, v: jax.Array, positions: jax.Array, length: int
) -> jax.Array:
    """Adds `(1, tokens, heads, depth)` keys and values to a module's cache, and attends to that."""
    kept = []
    for name, new in (("keys", k), ("values", v)):
        cache = module.variable("cache", name, jnp.zeros, (1, length, *new.shape[2:]))
        cache.value = jax.lax.dynamic_update_slice_in_dim(cache.value, new, positions[0], axis=1)
        kept.append(cache.value)
    mask = jnp.arange(length) <= positions[:, None]
    return jax.nn.dot_product_attention(q, kept[0], kept[1], mask=mask)
