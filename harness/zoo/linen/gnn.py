"""A graph network that passes messages among edges, nodes and whole graphs."""

import flax.linen as nn
import jax
from jax.ops import segment_sum

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.linen.layers.graphs import FEATURES, Graphs, Mlp, owners, sample_graphs
from jaxcross.harness.zoo.weights import with_sampled_inputs


class GraphNet(nn.Module):
    """Gives four logits for each graph."""

    steps: int = 2

    @nn.compact
    def __call__(self, graphs: Graphs) -> jax.Array:
        nodes = nn.Dense(FEATURES)(graphs.nodes)
        edges = nn.Dense(FEATURES)(graphs.edges)
        wholes = nn.Dense(FEATURES)(graphs.globals)
        node_owner = owners(graphs.n_node, len(nodes))
        edge_owner = owners(graphs.n_edge, len(edges))
        for _ in range(self.steps):
            ends = nodes[graphs.senders], nodes[graphs.receivers]
            edges = nn.LayerNorm()(edges + Mlp()(edges, *ends, wholes[edge_owner]))

            sent = segment_sum(edges, graphs.senders, len(nodes))
            received = segment_sum(edges, graphs.receivers, len(nodes))
            nodes = nn.LayerNorm()(nodes + Mlp()(nodes, sent, received, wholes[node_owner]))

            node_sums = segment_sum(nodes, node_owner, len(wholes))
            edge_sums = segment_sum(edges, edge_owner, len(wholes))
            wholes = nn.LayerNorm()(wholes + Mlp()(wholes, node_sums, edge_sums))
        return nn.Dense(4)(wholes)


def build() -> ModelHarness:
    return with_sampled_inputs(GraphNet(), sample_graphs)
