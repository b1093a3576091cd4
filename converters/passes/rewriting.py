"""The base of every pass: copying a graph node by node, and replacing some values on the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import Array, Block, Node, Op, Type, Value, live_nodes, readers
from jaxcross.converters.lowering.simplify import SimplifyingBuilder


class Rewriter(SimplifyingBuilder):
    """Copies a graph's live nodes, and lets `step` replace each one's results.

    A replaced node stays in the new graph, dead, until the next pass drops it.

    Attributes:
        readers: How often the old graph reads each value that has been copied so far.
        original: The node of the old graph whose copy `step` is looking at.
    """

    def rewritten(self, old: Block) -> Block:
        """Returns the rewritten copy of a graph."""
        self.readers: Counter[Value] = Counter()
        self._copies: dict[Value, Value] = {}
        self._live = live_nodes(old.results)
        self._old_readers = readers(old, self._live)
        return self._block(old)

    def step(self, node: Node) -> list[Value] | None:
        """Returns replacements for the results of a node just copied, or None to keep them."""
        return None

    def read(self, old: Value) -> Value:
        """Returns the new graph's value for a value of the old graph."""
        if old not in self._copies:
            self._keep([old], [self.intern(old)])
        return self._copies[old]

    def dense(self, array: Any, dtype: Any) -> Value:
        """A constant that is written out even if it is uniform, as a layer's weights must be."""
        data = np.asarray(array, dtype)
        return self.intern(Value(Type.of(data), const=data))

    def rescaled(self, weights: Value, factors: Array) -> Value:
        """Constant weights times factors, with the product recorded as their origin.

        A quantiser names the new weights by that origin, and may compute them again from it.
        """
        aligned = factors.reshape((1,) * (len(weights.shape) - factors.ndim) + factors.shape)
        args = weights, self.dense(aligned, weights.dtype)
        new = self.dense(np.asarray(weights.const) * aligned, weights.dtype)
        if all(new.serial > arg.serial for arg in args):
            new.origins.append((Op("mul", (new.type,)), args))
        return new

    def inlined(self, block: Block, args: Sequence[Value]) -> list[Value]:
        """Adds a copy of a block of the new graph, applied to `args`, and returns its results."""
        return self._inlined(block, args, {})

    def _inlined(
        self, block: Block, args: Sequence[Value], seen: dict[Value, Value]
    ) -> list[Value]:
        seen.update(zip(block.params, args, strict=True))
        source = self.source
        for node in block.nodes:
            blocks, given = [], [seen.get(x, x) for x in node.args]
            for inner in node.blocks:
                with self.inside([param.type for param in inner.params]) as copy:
                    copy.results = self._inlined(inner, copy.params, seen)
                blocks.append(copy)
            self.source = node.source
            if node.op.name == "reshape":  # It may undo the one that gave an argument its shape.
                outs = [self.reshape(given[0], node.op.shape)]
            else:
                outs = self.add_node(node.op, given, blocks)
            seen.update(zip(node.outs, outs, strict=True))
        self.source = source
        return [seen.get(y, y) for y in block.results]

    def _keep(self, old: Collection[Value], new: Collection[Value]) -> None:
        for before, after in zip(old, new, strict=True):
            self._copies[before] = after
            self.readers[after] += self._old_readers[before]

    def _block(self, old: Block) -> Block:
        with self.inside([param.type for param in old.params]) as block:
            self._keep(old.params, block.params)
            for node in filter(self._live.__contains__, old.nodes):
                blocks = [self._block(inner) for inner in node.blocks]
                self.original, self.source = node, node.source
                sizes = tuple(map(self.read, node.sizes))
                outs = self.add_node(node.op, list(map(self.read, node.args)), blocks)
                self.block.nodes[-1].sizes = sizes
                self._keep(node.outs, self.step(self.block.nodes[-1]) or outs)
            block.results = list(map(self.read, old.results))
        return block


@dataclass(frozen=True)
class Pass:
    """A named function from a graph to a graph."""

    name: str
    run: Callable[[Block], Block]


# `step(rewriter, node)` returns a replacement for the node's one result, or None to keep it.
Step = Callable[[Rewriter, Node], Value | None]


class _StepRewriter(Rewriter):
    def __init__(self, steps: Mapping[str, Step]) -> None:
        super().__init__()
        self._steps = steps

    def step(self, node: Node) -> list[Value] | None:
        step = self._steps.get(node.op.name)
        value = step(self, node) if step else None
        return [value] if value else None


def pass_by_op(name: str, steps: Mapping[str, Step], needs: Collection[str] = ()) -> Pass:
    """Makes a pass that runs `steps[name]` on each node whose op has that name.

    The pass skips a graph that has none of the ops in `needs`, which defaults to those of `steps`.
    """

    def run(block: Block) -> Block:
        wanted = any(node.op.name in (needs or steps) for node in block.walk())
        return _StepRewriter(steps).rewritten(block) if wanted else block

    return Pass(name, run)


def rewrite_nodes(block: Block, nodes: Collection[Node], step: Step) -> Block:
    """Runs a step on the copy of each of these nodes."""

    def on_chosen(g: Rewriter, node: Node) -> Value | None:
        return step(g, node) if g.original in nodes else None

    return pass_by_op("", {node.op.name: on_chosen for node in nodes}).run(block)


def marking(**params: Any) -> Step:
    """Makes a step that only adds parameters to an op, for the format's writer to read."""
    return lambda g, node: g.add_node(node.op.changed(**params), node.args)[0]
