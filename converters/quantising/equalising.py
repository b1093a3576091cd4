"""Cross-layer equalisation: evens out the ranges of the channels between convolutions.

A quantised activation has one range for all its channels. ReLUs, pools and sums carry a positive
factor through. So each channel of a whole residual stream can be divided by a factor in the weights
that make it, and multiplied by that factor in the weights that use it, at no cost when the file
runs.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Array, Block, Node, Value, operands
from jaxcross.converters.passes import tidying
from jaxcross.converters.passes.rewriting import Rewriter, rewrite_nodes
from jaxcross.converters.quantising.abilities import kind_of
from jaxcross.converters.quantising.layers import Layer, find_layers
from jaxcross.converters.quantising.prequantised import is_prequantised
from jaxcross.converters.quantising.statistics import Feed, run_feeds

_BATCHES = 8
# A channel that these few batches leave quiet may not be so on others.
_QUIETEST = 1 / 16
_CONVOLUTIONS = ("conv2d", "grouped_conv2d", "depthwise_conv2d", "conv3d")


@dataclass(eq=False)
class _Stream:
    """Values that must share their factors, with the convolutions that make and use them."""

    values: list[Value] = field(default_factory=list)
    makers: list[Node] = field(default_factory=list)
    users: list[Node] = field(default_factory=list)

    def absorb(self, other: _Stream) -> None:
        """Takes in another stream, as where a residual sum joins the two."""
        self.values += other.values
        self.makers += other.makers
        self.users += other.users


def _carries(node: Node) -> bool:
    """Whether scaling a channel of the op's operands scales that channel of its result alike."""
    kind = kind_of(node)
    if kind == "pad_edges":
        ends = node.op["widths"][1], node.op["widths"][-1]
        return node.args[1].scalar in (0, -np.inf) and (0, 0) in ends
    if kind == "add":
        return node.args[0].shape == node.args[1].shape
    return kind in ("relu", "max_pool", "avg_pool")


def _streams(block: Block, layers: dict[Node, Layer]) -> list[_Stream]:
    """Finds the streams that may be rescaled: those whose values nothing else reads."""
    of: dict[Value, _Stream] = {}
    escaping = list(block.results)
    for node in block.nodes:
        arrays = [x for each in Block(nodes=[node]).walk() for x in operands(each) if x.shape]
        if node in layers:
            of.get(node.args[0], _Stream()).users.append(node)
            if node.op.params.get("activation") in (None, "relu"):
                of[node.outs[0]] = _Stream([node.outs[0]], [node])
        elif _carries(node) and _keeps_channels(node, arrays, of):
            stream, other = of[arrays[0]], of[arrays[-1]]
            if other is not stream:
                stream.absorb(other)
            stream.values.append(node.outs[0])
            of |= dict.fromkeys(stream.values, stream)
        else:
            escaping += arrays
    closed = dict.fromkeys(of.values())
    for x in escaping:
        closed.pop(of.get(x, _Stream()), None)
    return [stream for stream in closed if stream.users]


def _axis(maker: Node) -> int:
    return 1 if maker.op.name == "channels_first" else -1


def _keeps_channels(node: Node, arrays: list[Value], of: dict[Value, _Stream]) -> bool:
    """Whether all the arrays that a node reads are in streams, and it adds no channels."""
    if not all(x in of for x in (node.args[0], *arrays)):
        return False
    axis = _axis(of[node.args[0]].makers[0])
    return bool(node.op.shape[axis] == node.args[0].shape[axis])


def _by_input(layer: Layer, channels: int) -> Array:
    """The channel that each element of `layer.matrix()` multiplies, in a shape that broadcasts."""
    per_group = layer.inputs_per_group
    (outputs, width), groups = layer.shape, channels // per_group
    firsts = np.arange(outputs if groups > 1 else 1) * groups // outputs * per_group
    return firsts[:, None] + np.arange(width) % per_group


def _factors(largest: Array) -> Array:
    """Each channel's divisor. It evens them only halfway, as the weights grow uneven in turn."""
    shares = np.maximum(largest / max(largest.max(), 1e-30), _QUIETEST)
    return np.asarray(np.sqrt(shares).astype(np.float16), FLOAT32)


def _rescaled(block: Block, layers: dict[Node, Layer], factors: dict[_Stream, Array]) -> Block:
    makers = {node: each for stream, each in factors.items() for node in stream.makers}
    users = {node: each for stream, each in factors.items() for node in stream.users}

    def step(g: Rewriter, node: Node) -> Value:
        made, used = makers.get(g.original), users.get(g.original)
        layer, bias = layers[g.original], list(node.args[2:])
        matrix: Array = np.ones(layer.shape, FLOAT32)
        if used is not None:
            matrix = matrix * used[_by_input(layer, len(used))]
        if made is not None:
            matrix = matrix / made[:, None]
            bias = [g.dense(b.const / made, FLOAT32) for b in bias]
        weights = g.rescaled(layer.weights, layer.unmatrixed(matrix))
        return g.add_node(node.op, [node.args[0], weights, *bias])[0]

    return tidying.PRUNE.run(rewrite_nodes(block, makers | users, step))


def equalise(block: Block, batches: Iterable[Feed]) -> Block:
    """Returns a graph for the same function with equalised weights, or else the same graph."""
    layers = {
        layer.nodes[0]: layer
        for layer in find_layers(block)
        if layer.kind in _CONVOLUTIONS and len(layer.nodes) == 1 and layer.shape[1] > 1
        if all(x.const is not None for x in layer.nodes[0].args[2:])
        if not (layer.own_int8 or is_prequantised(layer.weights))
    }
    streams = {x: stream for stream in _streams(block, layers) for x in stream.values}
    largest: dict[_Stream, Array] = {}

    def watch(value: Value, array: Array) -> None:
        if (stream := streams.get(value)) and array.size and not value.made_by("pad_edges"):
            others = tuple(np.delete(range(array.ndim), _axis(stream.makers[0])))
            sizes = np.maximum(array.max(others), -array.min(others))
            largest[stream] = np.maximum(largest.get(stream, 0), sizes)

    list(run_feeds(block, itertools.islice(batches, _BATCHES) if streams else (), watch))
    factors = {s: _factors(x) for s, x in largest.items() if np.isfinite(x).all()}
    return _rescaled(block, layers, factors) if factors else block
