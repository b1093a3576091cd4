"""The ops around static layers that compute on levels too, and the grid of each value there."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Block, Node, Value, readers
from jaxcross.converters.ir.ops.quantised import Grid
from jaxcross.converters.quantising.abilities import Abilities, kind_of
from jaxcross.converters.quantising.exactness import needing_floats
from jaxcross.converters.quantising.statistics import Statistics

# Their result is on the grid of their first operand.
KEEP_GRID = frozenset({"reshape", "transpose", "pad_edges", "slice", "max_pool", "avg_pool"})
# These join two static layers. The others run on levels only in a file that is all integers.
_BETWEEN_LAYERS = KEEP_GRID | {"add", "relu", "relu6"}
_RECTIFIERS = ("relu", "relu6")
# The grids on which LiteRT's kernels insist, as a scale and the zero's distance from the first.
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
        nodes: Those that compute on levels, the static layers among them.
        grids: Of what they give, and of the floats that they read. A dense layer may have none.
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
    """The model's own, as the runtime holds it."""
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
    """Grows them from the static `layers`. With `everything`, any op that has a kernel joins."""
    nodes, reads = list(block.walk()), readers(block)
    joined = _joined(nodes, layers, abilities, statistics, everything)
    users = {x: node for node in nodes for x in node.args}
    regions = Regions(joined)

    def own_grid(y: Value) -> Grid | None:
        """That of the `snap` that alone reads it, if one does."""
        after = users.get(y) if reads[y] == 1 else None
        if after and after.op.name == "snap":
            return snap_grid(after, abilities)
        keeps = after in joined and after and kind_of(after) in {*KEEP_GRID, *_RECTIFIERS}
        return own_grid(after.outs[0]) if after and keeps and kind_of(after) != "avg_pool" else None

    def grid_of(y: Value) -> Grid:
        if y.const is not None:
            return Grid.spanning(y.const.min(), y.const.max(), abilities.levels)
        after = users.get(y) if reads[y] == 1 else None
        if after and after in joined and after.op.name in _RECTIFIERS and y.node in joined:
            y = after.outs[0]
        regions.is_calibrated = True
        return statistics.histograms[y].grid(abilities.levels, clips and y not in block.results)

    for node in filter(joined.__contains__, nodes):
        kind, y = kind_of(node), node.outs[0]
        for x in node.args[:1] if node in layers else float_operands(node):
            if x not in regions.grids and kind != "snap":
                regions.grids[x] = grid_of(x)
        if kind == "snap":
            regions.grids[y] = snap_grid(node, abilities)
        elif kind in KEEP_GRID or (kind == "relu" and regions.grids[node.args[0]].starts_at_zero):
            regions.grids[y] = regions.grids[node.args[0]]
        elif kind in _FIXED:
            scale, zero = _FIXED[kind]
            regions.grids[y] = Grid(scale, abilities.lowest + zero, np.dtype(abilities.levels))
        elif grid := own_grid(y):
            regions.grids[y] = grid
        elif everything or not (kind == "matmul" and abilities.float_dense):
            grid = grid_of(y)
            finest = float(np.float32(_step_of(node, node in layers, regions.grids) / _MOST_GAIN))
            regions.grids[y] = replace(grid, scale=max(grid.scale, finest))
    return regions


def _step_of(node: Node, is_layer: bool, grids: Mapping[Value, Grid]) -> float:
    """The most that one unit of an op's integer result stands for, before that is rescaled."""
    if is_layer:
        weights, *bias = (float(abs(np.asarray(x.const)).max()) for x in node.args[1:])
        return max(grids[node.args[0]].scale * weights, sum(bias) / MOST_BIAS_LEVEL)
    scales = [grids[x].scale for x in float_operands(node)]
    return math.prod(scales) if kind_of(node) in ("mul", "matmul") else max(scales)


def _joined(
    nodes: list[Node],
    layers: Collection[Node],
    abilities: Abilities,
    statistics: Statistics,
    everything: bool,
) -> set[Node]:
    def has_levels(x: Value) -> bool:
        if x.node in joined:
            return everything or not (abilities.float_dense and x.made_by("matmul"))
        if x.const is not None:
            return everything and bool(x.size) and float(abs(x.const).max()) < 1e3
        return everything and statistics.has_range(x)

    joined: set[Node] = set()
    exact = needing_floats(nodes, abilities, statistics) if everything else set()
    for node in nodes:
        kind = kind_of(node)
        if node in layers or kind == "snap":
            joined.add(node)
        elif kind in abilities.on_levels and (everything or kind in _BETWEEN_LAYERS):
            operands, fill = float_operands(node), node.args[-1].scalar
            fits = node not in exact and (kind != "pad_edges" or fill == 0)
            fits &= kind != "matmul" or (len(node.args) == 2 and len(node.op.shape) > 2)
            fits &= kind in KEEP_GRID or statistics.has_range(node.outs[0])
            if fits and kind in _FIXED:
                results = statistics.histograms[node.outs[0]]
                fits = results.noise_share(_FIXED[kind][0]) < _MOST_NOISE
            if fits and operands and all(map(has_levels, operands)):
                joined.add(node)
    # Arithmetic that leads to no static layer is better done in floats.
    wanted: set[Value] = set()
    for node in reversed([] if everything else nodes):
        is_free = node in layers or kind_of(node) == "snap"
        if node in joined and (is_free or node.outs[0] in wanted):
            wanted.update(node.args)
    for node in [] if everything else nodes:
        if node in joined and node not in layers and kind_of(node) != "snap":
            pays = node.outs[0] in wanted or kind_of(node) in KEEP_GRID - {"avg_pool"}
            if not (pays and all(x.node in joined for x in float_operands(node))):
                joined.remove(node)
    return joined
