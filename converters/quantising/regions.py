"""Finds the ops around static layers that also compute in integers, and each value's grid."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Block, Node, Value, readers
from jaxcross.converters.ir.ops.quantised import Grid
from jaxcross.converters.quantising.abilities import Abilities, kind_of
from jaxcross.converters.quantising.exactness import needing_floats
from jaxcross.converters.quantising.statistics import Statistics

# The result of these ops is on the grid of their first operand.
KEEP_GRID = frozenset({"reshape", "transpose", "pad_edges", "slice", "max_pool", "avg_pool"})
# These join two static layers. The others run on levels only in a file that is all integers.
_BETWEEN_LAYERS = KEEP_GRID | {"add", "relu", "relu6"}
_RECTIFIERS = ("relu", "relu6")
# The output grids that LiteRT's kernels require: the scale, and the zero point above the lowest.
_FIXED = {"logistic": (1 / 256, 0), "softmax": (1 / 256, 0), "tanh": (1 / 128, 128)}
# Results that are all small are lost on those grids. Below 21 dB, the op stays in floats.
_MOST_NOISE = 0.008
# Integer kernels rescale their result by less than 256, and LiteRT fails to load a file that asks
# for more. A result that calibration shows as all zeros, or nearly, would.
_MOST_GAIN = 128
MOST_BIAS_LEVEL = 2**28  # This leaves room for the sums in 32 bits.


@dataclass
class Regions:
    """The integer part of a graph.

    Attributes:
        nodes: The nodes that compute on levels, including the static layers.
        grids: The grid of each of their operands and results. A dense layer's may stay a float.
        is_calibrated: Whether any grid comes from the calibration, and not from the model.
    """

    nodes: set[Node] = field(default_factory=set)
    grids: dict[Value, Grid] = field(default_factory=dict)
    is_calibrated: bool = False


def float_operands(node: Node) -> list[Value]:
    """The arrays that an op would read as levels."""
    args = node.args[:1] if kind_of(node) in KEEP_GRID else node.args
    return [x for x in args if x.dtype == FLOAT32]


def ranged_values(block: Block, everything: bool) -> Iterator[Value]:
    """The values whose range may be needed, beyond those of layers."""
    for node in block.walk():
        if everything or kind_of(node) in _BETWEEN_LAYERS - KEEP_GRID:
            values = (*node.args, *node.outs) if everything else node.outs
            yield from (x for x in values if x.dtype == FLOAT32 and x.const is None)


def snap_grid(node: Node, abilities: Abilities) -> Grid:
    """The grid of a model's own fake quantisation, in the runtime's dtype."""
    low, high = node.op["ends"]
    zero = 128 if low < 0 and low >= -128 and high <= 127 else -low
    return Grid(node.op["scale"], abilities.lowest + zero, np.dtype(abilities.levels))


def find_regions(
    block: Block,
    layers: Collection[Node],
    abilities: Abilities,
    statistics: Statistics,
    clips: bool,
    everything: bool,
) -> Regions:
    """Grows the integer part of a graph from its static `layers`.

    Args:
        clips: Whether a grid may leave out rare extreme values.
        everything: Whether every op that has an integer kernel joins, as for integer I/O.
    """
    finder = _RegionFinder(block, layers, abilities, statistics, clips, everything)
    nodes, joined = list(block.walk()), finder.regions.nodes
    exact = needing_floats(nodes, abilities, statistics) if everything else set()
    for node in nodes:
        if finder.is_seed(node) or (node not in exact and finder.can_join(node)):
            joined.add(node)
    if not everything:
        finder.drop_dead_ends(nodes)
    for node in filter(joined.__contains__, nodes):
        finder.assign_grids(node)
    return finder.regions


@dataclass
class _RegionFinder:
    """Fills `regions`. The fields are the arguments of `find_regions`."""

    block: Block
    layers: Collection[Node]
    abilities: Abilities
    statistics: Statistics
    clips: bool
    everything: bool

    def __post_init__(self) -> None:
        self.regions, reads = Regions(), readers(self.block)
        self._only_reader = {x: n for n in self.block.walk() for x in n.args if reads[x] == 1}

    def is_seed(self, node: Node) -> bool:
        """Whether a node computes on levels whatever its neighbours do."""
        return node in self.layers or node.op.name == "snap"

    def can_join(self, node: Node) -> bool:
        """Whether an op has an integer kernel that suits it, and operands that are levels."""
        kind, operands = kind_of(node), float_operands(node)
        if kind not in self.abilities.on_levels or not (self.everything or kind in _BETWEEN_LAYERS):
            return False
        return bool(operands) and self._suits(node) and all(map(self._has_levels, operands))

    def _suits(self, node: Node) -> bool:
        kind, y = kind_of(node), node.outs[0]
        if kind in KEEP_GRID:
            return kind != "pad_edges" or bool(node.args[-1].scalar == 0)
        if not self.statistics.has_range(y):
            return False
        if kind in _FIXED:
            return self.statistics.histograms[y].noise_share(_FIXED[kind][0]) < _MOST_NOISE
        return kind != "matmul" or (len(node.args) == 2 and len(y.shape) > 2)

    def _has_levels(self, x: Value) -> bool:
        if x.node in self.regions.nodes:
            return self.everything or not (self.abilities.float_dense and x.made_by("matmul"))
        if x.const is not None:
            return self.everything and bool(x.size) and float(abs(x.const).max()) < 1e3
        return self.everything and self.statistics.has_range(x)

    def drop_dead_ends(self, nodes: Sequence[Node]) -> None:
        """Returns to floats the arithmetic that leads to no static layer, and gains nothing."""
        joined, wanted = self.regions.nodes, set[Value]()
        for node in reversed(nodes):
            if node in joined and (self.is_seed(node) or node.outs[0] in wanted):
                wanted.update(node.args)
        for node in nodes:
            if node in joined and not self.is_seed(node):
                pays = node.outs[0] in wanted or kind_of(node) in KEEP_GRID - {"avg_pool"}
                if not (pays and all(x.node in joined for x in float_operands(node))):
                    joined.remove(node)

    def assign_grids(self, node: Node) -> None:
        """Gives a grid to each of a node's operands that has none yet, and to its result."""
        grids = self.regions.grids
        if node.op.name == "snap":
            grids[node.outs[0]] = snap_grid(node, self.abilities)
            return
        for x in node.args[:1] if node in self.layers else float_operands(node):
            if x not in grids:
                grids[x] = self._measured_grid(x)
        if grid := self._result_grid(node):
            grids[node.outs[0]] = grid

    def _result_grid(self, node: Node) -> Grid | None:
        """The grid of a node's result, or None for a dense layer that gives floats."""
        kind, grids, abilities = kind_of(node), self.regions.grids, self.abilities
        if kind in KEEP_GRID or kind == "relu6":  # Micro's RELU6 cannot rescale.
            return grids[node.args[0]]
        if kind == "relu" and (grids[node.args[0]].starts_at_zero or not abilities.saturates):
            return grids[node.args[0]]
        if kind in _FIXED:
            scale, zero = _FIXED[kind]
            return Grid(scale, abilities.lowest + zero, np.dtype(abilities.levels))
        if grid := self._trained_grid(node.outs[0]):
            return grid
        if kind == "matmul" and abilities.float_dense and not self.everything:
            return None
        grid = self._measured_grid(node.outs[0])
        finest = float(np.float32(_step_of(node, node in self.layers, grids) / _MOST_GAIN))
        return replace(grid, scale=max(grid.scale, finest))

    def _trained_grid(self, y: Value) -> Grid | None:
        """The grid of the `snap` that alone reads y, perhaps after ops that keep a grid."""
        after = self._only_reader.get(y)
        if after is None or after not in self.regions.nodes:
            return None
        if after.op.name == "snap":
            return snap_grid(after, self.abilities)
        keeps = kind_of(after) in {*KEEP_GRID, *_RECTIFIERS} - {"avg_pool"}
        return self._trained_grid(after.outs[0]) if keeps else None

    def _measured_grid(self, y: Value) -> Grid:
        """A grid for the range of a constant, or for the range that calibration saw."""
        levels, joined = self.abilities.levels, self.regions.nodes
        if y.const is not None:
            return Grid.spanning(y.const.min(), y.const.max(), levels)
        after = self._only_reader.get(y) if self.abilities.saturates else None
        if after and after in joined and after.op.name in _RECTIFIERS and y.node in joined:
            y = after.outs[0]
        self.regions.is_calibrated = True
        clips = self.clips and y not in self.block.results
        return self.statistics.histograms[y].grid(levels, clips)


def _step_of(node: Node, is_layer: bool, grids: Mapping[Value, Grid]) -> float:
    """The most that one unit of an op's integer result stands for, before that is rescaled."""
    if is_layer:
        weights, *bias = (float(abs(np.asarray(x.const)).max()) for x in node.args[1:])
        return max(grids[node.args[0]].scale * weights, sum(bias) / MOST_BIAS_LEVEL)
    scales = [grids[x].scale for x in float_operands(node)]
    return math.prod(scales) if kind_of(node) in ("mul", "matmul") else max(scales)
