"""A graph convolution network, with self-loops and symmetric normalisation."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ops import segment_sum

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.linen.layers.graphs import FEATURES, Graphs, Mlp, owners, sample_graphs
from jaxcross.harness.zoo.weights import with_sampled_inputs


class GraphConvNet(nn.Module):
    """Gives four logits for each graph. Of the edges it uses only what they join."""

    steps: int = 2

    @nn.compact
    def __call__(self, graphs: Graphs) -> jax.Array:
        nodes = nn.Dense(FEATURES)(graphs.nodes)
        count = len(nodes)
        senders = jnp.concatenate([graphs.senders, jnp.arange(count)])
        receivers = jnp.concatenate([graphs.receivers, jnp.arange(count)])
        ones = jnp.ones((len(senders), 1), nodes.dtype)
        out_scale = jax.lax.rsqrt(segment_sum(ones, senders, count))
        in_scale = jax.lax.rsqrt(segment_sum(ones, receivers, count))
        for _ in range(self.steps):
            messages = (Mlp()(nodes) * out_scale)[senders]
            nodes = nn.LayerNorm()(nodes + segment_sum(messages, receivers, count) * in_scale)

        sums = segment_sum(nodes, owners(graphs.n_node, count), len(graphs.n_node))
        return nn.Dense(4)(sums / graphs.n_node[:, None])


def build() -> ModelHarness:
    return with_sampled_inputs(GraphConvNet(), sample_graphs)
