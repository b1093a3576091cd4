"""Keeping NaN, as a mark of missing values, through the kernels that turn it into a number.

Guarding every ReLU and pool would slow all networks. So only those are guarded that a model shows
to meet NaN: its example brings one there, or it tests for one further on. So is an average of
the data itself, before any layer, where missing values are ordinary.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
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
from jaxcross.converters.passes import guards
from jaxcross.converters.passes.rewriting import Pass, Rewriter

# Gives a model's example inputs as the parameters of its graph take them, or nothing.
Example: TypeAlias = Callable[[Block], Sequence[Array]]


@dataclass(frozen=True)
class LosesNan:
    """The ops that lose NaN. `relu` and `relu6` also stand for a layer with that activation.

    Attributes:
        usually: In the format's usual runtime.
        elsewhere: In another runtime. They are guarded only if the example brings them a NaN.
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
    """The nodes that get a NaN on these inputs, from them or from one that the model writes."""
    written = (x for n in block.walk() if n.source.primitive == "select_n" for x in n.args)
    has_source = any(map(_has_nan, inputs)) or any(_has_nan(x.unbroadcast.const) for x in written)
    if not has_source or len(inputs) != len(block.params):
        return set()
    holding: set[Value] = set()
    interpret(block, inputs, lambda value, array: holding.add(value) if _has_nan(array) else None)
    return {node for node in block.walk() if not holding.isdisjoint(node.args)}


def tested_for_nan(block: Block) -> set[Node]:
    """The model's own `isnan` and `isfinite`, and the nodes whose results lead to them."""
    return live_nodes(_tested(block))


def _tested(block: Block) -> Iterator[Value]:
    users: dict[Value, list[Node]] = defaultdict(list)
    live = live_nodes(block.results)
    for node in live:
        for x in node.args:
            users[x].append(node)
    for node in (each for each in live if each.args and each.args[0].dtype.kind == "f"):
        x, primitive = node.args[0], node.source.primitive
        if primitive in ("eq", "ne") and node.op.name in ("eq", "ne") and x is node.args[1]:
            uses = users[node.outs[0]]
            if not (uses and all(_hands_nan_on(use, x) for use in uses)):
                yield node.outs[0]
        elif primitive == "is_finite" and (x.node is None or x.node.source is not node.source):
            # `logsumexp` tests its largest term, and still gives NaN for NaN.
            source = guards.maker(x)
            if not (source and source.source.primitive in ("reduce_max", "max")):
                yield node.outs[0]


def _hands_nan_on(use: Node, tested: Value) -> bool:
    """Whether this is the choice in `logaddexp`, and so in softplus, which gives NaN for NaN."""
    is_choice = use.op.name == "choose" and tested not in use.args
    return is_choice and all(x.made_by("add", "sub") for x in use.args[:2])


def _averages_data(node: Node) -> bool:
    return node.op.name == "avg_pool" and not any(
        earlier.op.name in LINEAR for earlier in live_nodes(node.args)
    )


class _Keeper(Rewriter):
    def __init__(self, chosen: Collection[Node]) -> None:
        super().__init__()
        self._chosen = chosen

    def step(self, node: Node) -> list[Value] | None:
        if self.original not in self._chosen:
            return None
        op, args, x = node.op.changed(keeps_nan=True), node.args, node.args[0]
        if activation := op.params.get("activation"):
            (x,) = args = tuple(self.apply(node.op.changed(activation=None), args))
            op = Op(activation, op.outs, {"keeps_nan": True})
        (y,) = self.add_node(op, args)
        assert y.node is not None
        if op.name in ("max_pool", "avg_pool"):
            (count,) = self.apply(op, [self.each("cast", self.each("ne", x, x), dtype=FLOAT32)])
            return [self.each("choose", math.nan, y, self.each("gt", count, 0))]
        if op.name == "softmax":
            rows, last = Type((*x.shape[:-1], 1), BOOL), (len(x.shape) - 1,)
            numbers = self.call("reduce_and", rows, self.each("eq", x, x), axes=last)
            return [self.each("choose", y, math.nan, numbers)]
        return [guards.keep_nan(self, y.node)]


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
        return _Keeper(chosen).rewritten(block) if chosen else block

    return Pass("keep NaN where the model expects it", run)
