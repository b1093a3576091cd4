"""Keeps NaN, which marks missing values, through the kernels that turn it into a number.

Guarding every ReLU and pool would slow all networks. So an op is guarded only if the model is seen
to expect NaN there: the example inputs bring one, or the model tests for one later. An average of
the raw data, before any layer, is always guarded, since missing values are ordinary there.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from jaxcross.converters.ir.graph import (
    BOOL,
    FLOAT32,
    Array,
    Block,
    Node,
    Op,
    Type,
    Value,
    live_nodes,
)
from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.passes import workarounds
from jaxcross.converters.passes.rewriting import Pass, Rewriter, rewrite_nodes

# Returns the model's example inputs, converted for the graph's parameters, or () if it has none.
Example: TypeAlias = Callable[[Block], Sequence[Array]]


@dataclass(frozen=True)
class LosesNan:
    """The ops that lose NaN. `relu` and `relu6` also stand for a layer with that activation.

    Attributes:
        usually: The ops that lose NaN in the format's usual runtime.
        elsewhere: Those that lose it in another runtime. Only a NaN in the example guards them.
    """

    usually: Collection[str] = ()
    elsewhere: Collection[str] = ()


def kind_of(node: Node) -> str:
    """The op as `LosesNan` names it, in any layout."""
    params = node.op.params
    return str(params.get("activation") or params.get("layer") or node.op.name)


def _has_nan(array: Array | None) -> bool:
    return array is not None and array.dtype.kind == "f" and bool(np.isnan(array).any())


def given_nan(block: Block, inputs: Sequence[Array]) -> set[Node]:
    """The nodes that receive a NaN on these inputs, from an input or from the model's `where`."""
    written = (x for n in block.walk() if n.source.primitive == "select_n" for x in n.args)
    has_source = any(map(_has_nan, inputs)) or any(_has_nan(x.unbroadcast.const) for x in written)
    if not has_source or len(inputs) != len(block.params):
        return set()
    holding: set[Value] = set()
    interpret(block, inputs, lambda value, array: holding.add(value) if _has_nan(array) else None)
    return {node for node in block.walk() if not holding.isdisjoint(node.args)}


def tested_for_nan(block: Block) -> set[Node]:
    """The model's own `isnan` and `isfinite`, and the nodes whose results lead to them."""
    users: dict[Value, list[Node]] = defaultdict(list)
    live = live_nodes(block.results)
    for node in live:
        for x in node.args:
            users[x].append(node)
    on_floats = (node for node in live if node.args and node.args[0].dtype.kind == "f")
    tests = (n for n in on_floats if _is_nan_test(n, users) or _is_finiteness_test(n))
    return live_nodes(node.outs[0] for node in tests)


def _is_nan_test(node: Node, users: Mapping[Value, list[Node]]) -> bool:
    """Whether the node is the model's own `x != x` or `x == x`, and not just that of softplus."""
    is_equality = node.source.primitive in ("eq", "ne") and node.op.name in ("eq", "ne")
    if not is_equality or node.args[0] is not node.args[1]:
        return False
    uses = users.get(node.outs[0])
    return not (uses and all(_hands_nan_on(use, node.args[0]) for use in uses))


def _is_finiteness_test(node: Node) -> bool:
    """Whether the node is the first that the model's own `isfinite` was lowered to."""
    x = node.args[0]
    if node.source.primitive != "is_finite" or (x.node and x.node.source is node.source):
        return False
    # `logsumexp` tests its largest term, and still gives NaN for NaN.
    source = workarounds.maker(x)
    return not (source and source.source.primitive in ("reduce_max", "max"))


def _hands_nan_on(use: Node, tested: Value) -> bool:
    """Whether this is the choice in `logaddexp`, and so in softplus, which gives NaN for NaN."""
    is_choice = use.op.name == "choose" and tested not in use.args
    return is_choice and all(x.made_by("add", "sub") for x in use.args[:2])


def _averages_data(node: Node) -> bool:
    return node.op.name == "avg_pool" and not any(
        earlier.op.name in LINEAR for earlier in live_nodes(node.args)
    )


def _guarded(g: Rewriter, node: Node) -> Value:
    """The node's result, with NaN wherever its operand makes that the right answer."""
    op, args, x = node.op.changed(keeps_nan=True), node.args, node.args[0]
    if activation := op.params.get("activation"):
        (x,) = args = tuple(g.apply(node.op.changed(activation=None), args))
        op = Op(activation, op.outs, {"keeps_nan": True})
    (y,) = g.add_node(op, args)
    assert y.node is not None
    if op.name in ("max_pool", "avg_pool"):
        (count,) = g.apply(op, [g.each("cast", g.each("ne", x, x), dtype=FLOAT32)])
        return g.each("choose", math.nan, y, g.each("gt", count, 0))
    if op.name == "softmax":
        rows, last = Type((*x.shape[:-1], 1), BOOL), (len(x.shape) - 1,)
        numbers = g.call("reduce_and", rows, g.each("eq", x, x), axes=last)
        return g.each("choose", y, math.nan, numbers)
    return workarounds.keep_nan(g, y.node)


def keeping_nan(loses: LosesNan, example: Example) -> Pass:
    """Guards the ops that lose NaN, where the model expects it. They get the mark `keeps_nan`."""

    def run(block: Block) -> Block:
        floats = [node for node in block.walk() if node.outs and node.op.dtype == FLOAT32]
        losing = {n for n in floats if kind_of(n) in (*loses.usually, *loses.elsewhere)}
        if not losing:
            return block
        usual = {node for node in losing if kind_of(node) in loses.usually}
        chosen = (losing & given_nan(block, example(block))) | (usual & tested_for_nan(block))
        chosen |= set(filter(_averages_data, usual))
        return rewrite_nodes(block, chosen, _guarded)

    return Pass("keep NaN where the model expects it", run)
