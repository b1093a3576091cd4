"""Evening out the channels between convolutions, which have one range for all. It costs nothing.

ReLUs, pools and sums carry a positive factor through. So the channels of a whole residual stream
can be divided by factors where they are made, and multiplied by them where they are used.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Array, Block, Node, Op, Value, operands
from jaxcross.converters.passes import tidying
from jaxcross.converters.passes.rewriting import Rewriter
from jaxcross.converters.quantising.abilities import kind_of
from jaxcross.converters.quantising.layers import Layer, find_layers
from jaxcross.converters.quantising.rounding import own_grid
from jaxcross.converters.quantising.statistics import Feed, run_feeds

_BATCHES = 8
# A channel that these few batches leave quiet may not be so on others.
_QUIETEST = 1 / 16
_CONVOLUTIONS = ("conv2d", "grouped_conv2d", "depthwise_conv2d", "conv3d")


@dataclass(eq=False)
class _Stream:
    """Values that must share their factors. `makers` and `users` are convolutions."""

    values: list[Value] = field(default_factory=list)
    makers: list[Node] = field(default_factory=list)
    users: list[Node] = field(default_factory=list)
    is_closed: bool = True


def _carries(node: Node) -> bool:
    kind = kind_of(node)
    if kind == "pad_edges":
        ends = node.op["widths"][1], node.op["widths"][-1]
        return node.args[1].scalar in (0, -np.inf) and (0, 0) in ends
    if kind == "add":
        return node.args[0].shape == node.args[1].shape
    return kind in ("relu", "max_pool", "avg_pool")


def _streams(block: Block, layers: dict[Node, Layer]) -> list[_Stream]:
    of: dict[Value, _Stream] = {}
    for node in block.nodes:
        read = operands(node) + [x for b in node.blocks for n in b.walk() for x in operands(n)]
        arrays = [x for x in read if x.shape]
        if node in layers:
            of.get(node.args[0], _Stream()).users.append(node)
            if node.op.params.get("activation") in (None, "relu"):
                of[node.outs[0]] = _Stream([node.outs[0]], [node])
        elif (
            _carries(node)
            and all(x in of for x in (node.args[0], *arrays))
            and _keeps_channels(node, of)
        ):
            stream, other = of[arrays[0]], of[arrays[-1]]
            if other is not stream:
                stream.values, stream.makers = (
                    stream.values + other.values,
                    stream.makers + other.makers,
                )
                stream.users += other.users
                stream.is_closed &= other.is_closed
            stream.values.append(node.outs[0])
            of |= dict.fromkeys(stream.values, stream)
        else:
            for x in arrays:
                of.get(x, _Stream()).is_closed = False
    for y in block.results:
        of.get(y, _Stream()).is_closed = False
    return [stream for stream in dict.fromkeys(of.values()) if stream.is_closed and stream.users]


def _axis(maker: Node) -> int:
    return 1 if maker.op.name == "channels_first" else -1


def _keeps_channels(node: Node, of: dict[Value, _Stream]) -> bool:
    axis = _axis(of[node.args[0]].makers[0])
    return bool(node.op.shape[axis] == node.args[0].shape[axis])


def _by_input(layer: Layer, channels: int) -> Array:
    """The channel that each element of `layer.matrix()` multiplies, in a shape that broadcasts."""
    per_group = 1 if layer.kind == "depthwise_conv2d" else layer.weights.shape[layer.order[-1]]
    (outputs, width), groups = layer.shape, channels // per_group
    firsts = np.arange(outputs if groups > 1 else 1) * groups // outputs * per_group
    return firsts[:, None] + np.arange(width) % per_group


def _factors(largest: Array) -> Array:
    """Only halfway, since the weights that the channels meet grow uneven in turn."""
    shares = np.maximum(largest / max(largest.max(), 1e-30), _QUIETEST)
    return np.asarray(np.sqrt(shares).astype(np.float16), FLOAT32)


class _Scaler(Rewriter):
    def __init__(self, layers: dict[Node, Layer], factors: dict[_Stream, Array]) -> None:
        super().__init__()
        self._layers = layers
        self._made = {node: each for stream, each in factors.items() for node in stream.makers}
        self._used = {node: each for stream, each in factors.items() for node in stream.users}

    def step(self, node: Node) -> list[Value] | None:
        made, used = self._made.get(self.original), self._used.get(self.original)
        if made is None and used is None:
            return None
        layer, bias = self._layers[self.original], list(node.args[2:])
        matrix = layer.matrix()
        if used is not None:
            matrix = matrix * used[_by_input(layer, len(used))]
        if made is not None:
            matrix, bias = (
                matrix / made[:, None],
                [self.dense(b.const / made, FLOAT32) for b in bias],
            )
        weights = self.dense(layer.unmatrixed(matrix), FLOAT32)
        if weights.serial > layer.weights.serial:  # A layer is named by where its weights began.
            weights.origins.append((Op("mul", (weights.type,)), (layer.weights,)))
        return self.add_node(node.op, [node.args[0], weights, *bias])


def equalise(block: Block, batches: Iterable[Feed]) -> Block:
    """The same function, with other weights."""
    layers = {
        layer.nodes[0]: layer
        for layer in find_layers(block)
        if layer.kind in _CONVOLUTIONS and len(layer.nodes) == 1 and layer.shape[1] > 1
        if all(x.const is not None for x in layer.nodes[0].args[2:])
        if own_grid(layer.matrix(), 127) is None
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
    return tidying.PRUNE.run(_Scaler(layers, factors).rewritten(block)) if factors else block
