"""Turns a scan into `while` loops, for a runtime that has no scan.

Such a runtime copies a loop's whole carry in every step, so one loop that carried all the outputs
would take quadratic time. A long scan therefore becomes a nest of loops. Each carries a few blocks
of outputs, and has the loop within it fill the next block from a window of the inputs.

A new block or row goes last, and the oldest is dropped, which takes only plain copies. Where the
steps do not divide evenly, it is therefore the first block that starts with unused rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax

from jaxcross.converters.ir.graph import INT32, Block, Dim, Node, Op, Type, Value, is_static
from jaxcross.converters.ir.loops import ScanParts
from jaxcross.converters.jax_compat import surely
from jaxcross.converters.lowering.target import Target
from jaxcross.converters.passes.rewriting import Pass, Rewriter
from jaxcross.converters.passes.unrolling import unrolled, without_loop

# The blocks that each outer loop carries. More mean more copies, and fewer mean more loops.
_BLOCKS = 8
# The innermost loop may carry this many elements: copying them costs less than a step does.
_CHEAP_TO_COPY = 4096
# Starting a loop costs as much as several steps.
_FEWEST_STEPS = 4
# The outer loops for a symbolic number of steps.
_SYMBOLIC_LEVELS = 3


def _block_sizes(length: Dim, rows: Sequence[Value]) -> list[Dim]:
    """The steps in a block of each outer loop, from the outermost one inwards."""
    if not rows:
        return []
    elements = sum(math.prod(d for d in y.shape if is_static([d])) for y in rows)
    most, sizes = max(_FEWEST_STEPS, _CHEAP_TO_COPY // max(elements, 1)), list[Dim]()
    if not is_static([length]):
        shares = (-(-length // _BLOCKS ** (level + 1)) for level in range(_SYMBOLIC_LEVELS))
        sizes = [jax.core.max_dim(share, min(most, 32)) for share in shares]
        return [] if surely(lambda: length <= 2 * most) else sizes
    while length > 2 * most:
        length = -(-length // _BLOCKS)
        sizes.append(length)
    return sizes


@dataclass(frozen=True)
class _Nest:
    """Builds the loops of one scan."""

    g: Rewriter
    body: Block
    scan: ScanParts

    def run(
        self, carry: Sequence[Value], inputs: Sequence[Value], start: Value, sizes: Sequence[Dim]
    ) -> list[Value]:
        """Scans the inputs from row `start` on, in blocks of `sizes[0]` steps, and so on inwards.

        The outputs' rows before that one are zeros.
        """
        if not sizes:
            return self._innermost(carry, inputs, start)
        g, length, carried, size = self.g, inputs[0].shape[0], len(carry), sizes[0]
        outputs, offsets = len(self.scan.output_rows), g.call("range", Type((size,), INT32))

        def step(place: Value, *state: Value) -> list[Value]:
            places = g.each("max", g.each("add", offsets, place), 0)
            skipped = g.each("max", g.each("sub", start, place), 0)
            results = self.run(
                state[:carried], [g.take(x, places) for x in inputs], skipped, sizes[1:]
            )
            blocks = *state[carried + outputs :], *results[carried:]
            return [g.each("add", place, self._number(size)), *results[:carried], *blocks]

        # The last block ends with the inputs, so the first may begin before `start`.
        spare = g.each("floor_mod", g.each("sub", start, self._number(length)), self._number(size))
        initial = [g.each("sub", start, spare), *carry, *self._zeros(size) * _BLOCKS]
        _, *state = self._while(initial, length, step)
        stacks = (self._last_rows(state[carried + i :: outputs], length) for i in range(outputs))
        return [*state[:carried], *stacks]

    def _innermost(
        self, carry: Sequence[Value], inputs: Sequence[Value], start: Value
    ) -> list[Value]:
        g, length, carried = self.g, inputs[0].shape[0], len(carry)

        def step(place: Value, *state: Value) -> list[Value]:
            rows = [place if x.made_by("range") else g.take(x, place) for x in inputs]
            results = g.inlined(self.body, [*state[:carried], *rows])
            stacks = (
                self._last_rows([stack, g.reshape(y, (1, *y.shape))], length)
                for stack, y in zip(state[carried:], results[carried:], strict=True)
            )
            return [g.each("add", place, 1), *results[:carried], *stacks]

        return self._while([start, *carry, *self._zeros(length)], length, step)[1:]

    def _zeros(self, count: Dim) -> list[Value]:
        g = self.g
        return [
            g.broadcast(g.constant(0, y.dtype), (count, *y.shape)) for y in self.scan.output_rows
        ]

    def _last_rows(self, blocks: Sequence[Value], count: Dim) -> Value:
        total = sum(block.shape[0] for block in blocks)
        whole = Type((total, *blocks[0].shape[1:]), blocks[0].dtype)
        return self.g.slice(
            self.g.call("concatenate", whole, *blocks, dimension=0), 0, total - count, total
        )

    def _number(self, dim: Dim) -> Value:
        if is_static([dim]):
            return self.g.constant(dim, INT32)
        return self.g.call("dim_as_value", Type((), INT32), dim=dim)

    def _while(
        self, initial: Sequence[Value], limit: Dim, step: Callable[..., list[Value]]
    ) -> list[Value]:
        """Loops while the first value of the carry is below the limit."""
        g, types, end = self.g, [x.type for x in initial], self._number(limit)
        with g.inside(types) as condition:
            condition.results = [g.each("lt", condition.params[0], end)]
        with g.inside(types) as body:
            body.results = step(*body.params)
        return g.add_node(Op("while", tuple(types)), initial, (condition, body))


class _ScanExpander(Rewriter):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    def step(self, node: Node) -> list[Value] | None:
        if node.op.name != "scan":
            return None
        whole = without_loop(self, node, self._target.unrolls)
        return whole or unrolled(self, node, self._loops) or self._loops(node)

    def _loops(self, node: Node) -> list[Value]:
        if self._target.scans and is_never_empty(node):
            return list(node.outs)
        scan = ScanParts.of(node)
        sizes, start = _block_sizes(scan.length, scan.output_rows), self.constant(0, INT32)
        return _Nest(self, node.blocks[0], scan).run(scan.initial, scan.inputs, start, sizes)


def is_never_empty(node: Node) -> bool:
    """Whether all of a scan's arrays have elements, without which ONNX's Loop may fail."""
    return surely(lambda: all(dim >= 1 for x in (*node.args, *node.outs) for dim in x.shape))


def expand_scans(target: Target) -> Pass:
    """Makes the pass that leaves only the scans that the target can run."""

    def run(block: Block) -> Block:
        has_any = any(node.op.name == "scan" for node in block.walk())
        return _ScanExpander(target).rewritten(block) if has_any else block

    return Pass("turn scans into while loops", run)
