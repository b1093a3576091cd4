"""The boundary between a quantised graph's integer part and its float part."""

from __future__ import annotations

from jaxcross.converters.ir.graph import FLOAT32, Block, Node, Op, Source, Type, Value
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.ir.ops.quantised import Grid
from jaxcross.converters.passes import tidying
from jaxcross.converters.passes.rewriting import Rewriter, marking, pass_by_op, rewrite_nodes
from jaxcross.converters.quantising.abilities import Abilities, kind_of
from jaxcross.converters.quantising.regions import KEEP_GRID
from jaxcross.converters.quantising.statistics import Statistics

_PASSED_THROUGH = KEEP_GRID | {"rev", "slice_at", "take", "broadcast", "relu", "relu6"}
_CONVERSIONS = ("quantise", "dequantise", "unpack")


def _skip_round_trip(g: Rewriter, node: Node) -> Value | None:
    inner = node.args[0].made_by("dequantise")
    return inner.args[0] if inner and inner.op["grid"] == node.op["grid"] else None


def with_integer_ends(
    block: Block, floats: Block, abilities: Abilities, statistics: Statistics
) -> tuple[Block, dict[int, Grid], dict[int, Grid]]:
    """Makes a quantised graph take and return integers. It modifies `block`.

    Returns the new graph, and the grids of its inputs and of its outputs by index. `floats` is the
    graph that was calibrated. A tensor that holds a mask stays in floats.
    """

    def converted(name: str, x: Value, y: Value, grid: Grid) -> Node:
        y.node = Node(Op(name, (y.type,), {"grid": grid}), (x,), Source(), outs=(y,))
        return y.node

    def calibrated(old: Value) -> Grid | None:
        known = statistics.has_range(old)
        return statistics.histograms[old].grid(abilities.levels, False) if known else None

    taken = {n.args[0]: n.op["grid"] for n in block.nodes if n.op.name == "quantise"}
    inputs, outputs = {}, {}
    for index, (x, old) in enumerate(zip(block.params, floats.params, strict=True)):
        if grid := taken.get(x) or calibrated(old):
            inputs[index], block.params[index] = grid, Value(Type(x.shape, grid.dtype))
            block.nodes.insert(0, converted("dequantise", block.params[index], x, grid))
    for index, (y, old) in enumerate(zip(block.results, floats.results, strict=True)):
        if grid := node.op["grid"] if (node := y.made_by("dequantise")) else calibrated(old):
            outputs[index], block.results[index] = grid, Value(Type(y.shape, grid.dtype))
            block.nodes.append(converted("quantise", y, block.results[index], grid))
    shorter = pass_by_op("skip round trips", {"quantise": _skip_round_trip}).run(block)
    return tidying.PRUNE.run(shorter), inputs, outputs


def _before_float_layers(block: Block) -> set[Value]:
    """The inputs of products and convolutions in floats, and the values that are moved there."""
    found = set()
    for node in (each for each in block.walk() if kind_of(each) in LINEAR):
        found.add(x := node.args[0])
        while x.node and kind_of(x.node) in _PASSED_THROUGH:
            found.add(x := x.node.args[0])
    return found


def pinned(block: Block) -> Block:
    """Marks each `dequantise` that the runtime must neither move nor fuse with what follows."""
    has_bodies, inputs = any(node.blocks for node in block.nodes), _before_float_layers(block)
    conversions = (node for node in block.walk() if node.op.name == "dequantise")
    chosen = {node for node in conversions if has_bodies or node.outs[0] in inputs}
    return tidying.PRUNE.run(rewrite_nodes(block, chosen, marking(pinned=True)))


def float_ops(block: Block) -> tuple[str, ...]:
    """Describes the ops that still compute in floats, each kind and source line once."""
    found = (
        f"{node.op.params.get('inner', node.op.name)} at {node.source.line}".removesuffix(" at ")
        for node in block.walk()
        if node.op.name not in _CONVERSIONS and any(y.dtype == FLOAT32 for y in node.outs)
    )
    return tuple(dict.fromkeys(found))
