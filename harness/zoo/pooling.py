"""Flax's pooling functions, with the types that Flax 0.12 does not give them."""

from collections.abc import Callable

import flax.linen as nn
import jax

avg_pool: Callable[..., jax.Array] = nn.avg_pool
max_pool: Callable[..., jax.Array] = nn.max_pool
