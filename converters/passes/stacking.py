"""Turns a scan into `while` loops, for a runtime that has no scan.

Such a runtime copies a loop's whole carry in every step, so one loop that carried all the outputs
would take quadratic time. A long scan therefore becomes a nest of loops. Each carries a few blocks
of outputs, and has the loop within it fill the next block from a window of the inputs.

A block is shifted in at the end of those before it, which is a plain copy. Where the steps do not
divide evenly, it is therefore the first block that starts with unused rows.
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
from jaxcross.converters.passes.unrolling import unrolled

# The blocks that each outer loop carries. More mean more copies, and fewer mean more loops.
_BLOCKS = 4
# The innermost loop may carry this many elements: copying them costs less than a step does.
_CHEAP_TO_COPY = 4096
# Starting a loop costs as much as several steps.
_FEWEST_STEPS = 4
# The outer loops for a symbolic number of steps.
_SYMBOLIC_LEVELS = 4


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
        """Scans the inputs from row `start` on. The outputs' rows before that one are zeros."""
        g, length, carried = self.g, inputs[0].shape[0], len(carry)
        size = sizes[0] if sizes else 1

        def step(place: Value, *state: Value) -> list[Value]:
            if sizes:
                results = self._block(state[:carried], inputs, place, start, sizes)
            else:
                results = self._step(state[:carried], inputs, place)
            stacks = map(self._shifted_in, state[carried:], results[carried:])
            return [g.each("add", place, self._number(size)), *results[:carried], *stacks]

        # The last block ends with the inputs, so the first may begin before `start`.
        spare = g.each("floor_mod", g.each("sub", start, self._number(length)), self._number(size))
        first = g.each("sub", start, spare) if sizes else start
        zeros = [
            g.broadcast(g.constant(0, y.dtype), (length, *y.shape)) for y in self.scan.output_rows
        ]
        return self._while([first, *carry, *zeros], self._number(length), step)[1:]

    def _step(self, carry: Sequence[Value], inputs: Sequence[Value], place: Value) -> list[Value]:
        """Runs the body once. Each output is a block of one row."""
        rows = [place if x.made_by("range") else self.g.take(x, place) for x in inputs]
        results = self.g.inlined(self.body, [*carry, *rows])
        blocks = (self.g.reshape(y, (1, *y.shape)) for y in results[len(carry) :])
        return [*results[: len(carry)], *blocks]

    def _block(
        self,
        carry: Sequence[Value],
        inputs: Sequence[Value],
        place: Value,
        start: Value,
        sizes: Sequence[Dim],
    ) -> list[Value]:
        """Runs the next loop inwards, on the window of the inputs that begins at `place`."""
        g = self.g
        places = g.each("max", g.each("add", g.call("range", Type((sizes[0],), INT32)), place), 0)
        skipped = g.each("max", g.each("sub", start, place), 0)
        return self.run(carry, [g.take(x, places) for x in inputs], skipped, sizes[1:])

    def _shifted_in(self, stack: Value, block: Value) -> Value:
        count, added = stack.shape[0], block.shape[0]
        longer = Type((count + added, *stack.shape[1:]), stack.dtype)
        joined = self.g.call("concatenate", longer, stack, block, dimension=0)
        return self.g.slice(joined, 0, added, added + count)

    def _number(self, dim: Dim) -> Value:
        if is_static([dim]):
            return self.g.constant(dim, INT32)
        return self.g.call("dim_as_value", Type((), INT32), dim=dim)

    def _while(
        self, initial: Sequence[Value], limit: Value, step: Callable[..., list[Value]]
    ) -> list[Value]:
        """Loops while the first value of the carry is below the limit."""
        g, types = self.g, [x.type for x in initial]
        with g.inside(types) as condition:
            condition.results = [g.each("lt", condition.params[0], limit)]
        with g.inside(types) as body:
            body.results = step(*body.params)
        return g.add_node(Op("while", tuple(types)), initial, (condition, body))


class _ScanExpander(Rewriter):
    def __init__(self, has_scan: bool) -> None:
        super().__init__()
        self._has_scan = has_scan

    def step(self, node: Node) -> list[Value] | None:
        if node.op.name != "scan" or (self._has_scan and is_never_empty(node)):
            return None
        return unrolled(self, node, self._nest) or self._nest(node)

    def _nest(self, node: Node) -> list[Value]:
        scan = ScanParts.of(node)
        sizes, start = _block_sizes(scan.length, scan.output_rows), self.constant(0, INT32)
        return _Nest(self, node.blocks[0], scan).run(scan.initial, scan.inputs, start, sizes)


def is_never_empty(node: Node) -> bool:
    """Whether all of a scan's arrays have elements, without which ONNX's Scan fails."""
    return surely(lambda: all(dim >= 1 for x in (*node.args, *node.outs) for dim in x.shape))


def expand_scans(target: Target) -> Pass:
    """Makes the pass that leaves only the scans that the target can run."""

    def run(block: Block) -> Block:
        has_any = any(node.op.name == "scan" for node in block.walk())
        return _ScanExpander(target.scans).rewritten(block) if has_any else block

    return Pass("turn scans into while loops", run)
