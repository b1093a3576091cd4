"""A batch of graphs as one named tuple of arrays, and what graph nets do with it."""

from __future__ import annotations

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models.model import Dims

GRAPHS, NODES, EDGES = 3, 12, 20
FEATURES = 16


class Graphs(NamedTuple):
    """Several graphs laid end to end. `senders` and `receivers` index the rows of `nodes`."""

    nodes: Any
    edges: Any
    globals: Any
    senders: Any
    receivers: Any
    n_node: Any
    n_edge: Any


class Mlp(nn.Module):
    """Updates features from several sources."""

    @nn.compact
    def __call__(self, *sources: jax.Array) -> jax.Array:
        hidden = nn.relu(nn.Dense(FEATURES)(jnp.concatenate(sources, axis=-1)))
        return nn.Dense(FEATURES)(hidden)


def owners(counts: jax.Array, total: int) -> jax.Array:
    """The graph that each of `total` nodes or edges belongs to."""
    return jnp.repeat(jnp.arange(counts.shape[0]), counts, total_repeat_length=total)


def sample_graphs(rng: np.random.Generator, _: Dims) -> list[Graphs]:
    """Random graphs of differing sizes, whose edges stay inside their own graph."""
    even = np.full(GRAPHS, 1 / GRAPHS)
    n_node = 1 + rng.multinomial(NODES - GRAPHS, even)
    n_edge = rng.multinomial(EDGES, even)
    ends = np.cumsum(n_node)
    low, high = np.repeat(ends - n_node, n_edge), np.repeat(ends, n_edge)
    shapes = ((NODES, 9), (EDGES, 3), (GRAPHS, 2))
    features = [rng.standard_normal(shape, dtype=np.float32) for shape in shapes]
    structure = [rng.integers(low, high), rng.integers(low, high), n_node, n_edge]
    return [Graphs(*features, *(array.astype(np.int32) for array in structure))]
