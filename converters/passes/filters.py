"""Computes a long scan of `h = a * h + b` for many steps at once, as in a moving average.

A runtime starts each op in about a microsecond, which is far more than a step of such a filter
takes. So four steps are merged into one, again and again, and the states between are then filled
in. The file keeps those states only if they are finite and the filter forgets, so that a different
rounding cannot build up. Otherwise it runs the scan.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from jaxcross.converters.ir.graph import (
    FLOAT32,
    INT32,
    Block,
    Node,
    Op,
    Type,
    Value,
    is_static,
)
from jaxcross.converters.ir.loops import ScanParts, scan_op
from jaxcross.converters.passes.gates import NoMatchError
from jaxcross.converters.passes.hoisting import HOIST, is_small
from jaxcross.converters.passes.rewriting import Pass, Rewriter

_FEWEST_STEPS, _WIDEST = 256, 512  # The scan is as fast for fewer steps, or for a wider state.
_MERGED = 4
# Rounding a merged factor moves every state one way, by about 2e-8 / (1 - a) of its size. In a
# slower filter that exceeds the scan's own rounding, and shows in `x - h` if x has an offset.
_SLOWEST_DECAY = 0.95
_HUGE = 1e38  # Some kernels clamp NaN to the largest float.
_DEEPEST = 4  # No filter is spelled with a deeper expression.

_Terms = tuple[Value | None, Value | None]


@dataclass(frozen=True)
class _StepReader:
    """Reads a value of a scan's body as `a * carry + b`.

    Attributes:
        rows: For each row that the body takes, the scan's input.
    """

    g: Rewriter
    body: Block
    rows: Mapping[Value, Value]

    def read(self, y: Value, depth: int = _DEEPEST) -> _Terms:
        """Returns a and b for all steps, each as a scalar or with an axis of steps. None is 0."""
        g, rank = self.g, len(self.body.params[0].shape)
        if y is self.body.params[0]:
            return g.constant(1, FLOAT32), None
        if y in self.rows:
            return None, g.reshape(self.rows[y], (self.rows[y].shape[0], *(y.shape or (1,) * rank)))
        if y.node not in self.body.nodes:
            return None, g.reshape(y, (1, *y.shape)) if y.shape else y
        if not depth or (node := y.made_by("add", "sub", "mul", "div")) is None:
            raise NoMatchError
        name, (left, right) = node.op.name, (self.read(x, depth - 1) for x in node.args)
        if left[0] and right[0]:  # `h + c * (x - h)` rounds far less than `(1 - c) * h + c * x`.
            raise NoMatchError
        if name in ("add", "sub"):
            return self._sum(name, left[0], right[0]), self._sum(name, left[1], right[1])
        if name == "mul" and right[0]:
            left, right = right, left
        return self._scaled(name, left, right)

    def _scaled(self, name: str, x: _Terms, factor: _Terms) -> _Terms:
        if factor[0] or factor[1] is None:
            raise NoMatchError
        a, b = (self.g.each(name, term, factor[1]) if term else None for term in x)
        return a, b

    def _sum(self, name: str, x: Value | None, y: Value | None) -> Value | None:
        if x and y:
            return self.g.each(name, x, y)
        return self.g.each("neg", y) if y and name == "sub" else x or y


def _states(g: Rewriter, a: Value, b: Value, first: Value) -> Value:
    """The state before each step. Each step has a row of b, and of `a` unless that has only one."""
    steps, width = b.shape
    if steps == 1:
        return first
    count = -(-steps // _MERGED)

    def lanes(x: Value) -> list[Value]:
        if x.shape[0] == 1:
            return [x] * _MERGED
        if spare := count * _MERGED - steps:
            x = g.pad(x, [(0, spare), (0, 0)])
        x = g.reshape(x, (count, _MERGED, x.shape[1]))
        return [g.take(x, g.constant(lane, INT32), 1) for lane in range(_MERGED)]

    factors, terms = lanes(a), lanes(b)
    a, b = factors[0], terms[0]
    for factor, term in zip(factors[1:], terms[1:], strict=True):
        a, b = g.each("mul", factor, a), g.each("add", g.each("mul", factor, b), term)
    states = [_states(g, a, b, first)]
    for factor, term in zip(factors[:-1], terms[:-1], strict=True):
        states.append(g.each("add", g.each("mul", factor, states[-1]), term))
    joined = g.call("concatenate", Type((count, _MERGED * width), FLOAT32), *states, dimension=1)
    return g.slice(g.reshape(joined, (count * _MERGED, width)), 0, 0, steps)


def _is_long_and_narrow(scan: ScanParts) -> bool:
    """Whether a scan has many steps and some small float carry. Hoisting makes no other scan so."""
    sizes = [h.size for h in scan.carry if h.dtype == FLOAT32 and is_static(h.shape)]
    is_long = is_static([scan.length]) and scan.length >= _FEWEST_STEPS
    return is_long and any(0 < size <= _WIDEST for size in sizes)


def _may_pay(scan: ScanParts) -> bool:
    is_one = len(scan.carry) == 1
    return is_one and _is_long_and_narrow(scan) and is_small(scan.carry[0].shape, scan.length)


class _FilterSolver(Rewriter):
    """Gives a filter's scan its states as an input, which leaves only work to hoist."""

    found = False

    def step(self, node: Node) -> list[Value] | None:
        if node.op.name != "scan" or not _may_pay(scan := ScanParts.of(node)):
            return None
        (body,) = node.blocks
        reader = _StepReader(self, body, dict(zip(scan.rows, scan.inputs, strict=True)))
        try:
            a, b = reader.read(scan.next_carry[0])
        except NoMatchError:
            return None
        if not a or not b or (a.const is not None and abs(a.const).max() > _SLOWEST_DECAY):
            return None
        self.found, states = True, self._checked_states(scan, body, a, b)
        self.block.nodes.remove(node)
        op = scan_op(body, 0, scan.length)
        after, *stacks = self.add_node(op, [states, *scan.inputs], [body])
        last = self.slice(after, 0, scan.length - 1, scan.length)
        return [self.reshape(last, scan.carry[0].shape), *stacks]

    def _checked_states(self, scan: ScanParts, body: Block, a: Value, b: Value) -> Value:
        (h,), length = scan.carry, scan.length

        def matrix(x: Value, rows: int) -> Value:
            return self.reshape(self.broadcast(x, (rows, *h.shape)), (rows, h.size))

        rows = a.shape[0] if a.shape else 1
        factors = self.reshape(a, (rows, 1)) if a.size == rows else matrix(a, rows)
        first = self.reshape(scan.initial[0], (1, h.size))
        states = _states(self, factors, matrix(b, length), first)
        # Sums, since comparing each element takes several times as long.
        excess = self.each("relu", self.each("sub", self.each("abs", factors), _SLOWEST_DECAY))
        forgets = self.each("eq", self._total(excess), 0)
        is_finite = self.each("lt", self.each("abs", self._total(states)), _HUGE)
        is_right = self.each("and", forgets, is_finite)
        whole = Type((length, *h.shape), FLOAT32)
        with self.inside([]) as fast:
            fast.results = [self.reshape(states, whole.shape)]
        with self.inside([]) as slow:
            with self.inside([x.type for x in body.params]) as step:
                step.results = [self.inlined(body, step.params)[0], step.params[0]]
            op = scan_op(step, 1, length)
            slow.results = self.add_node(op, [*scan.initial, *scan.inputs], [step])[1:]
        return self.add_node(Op("if", (whole,)), [is_right], [fast, slow])[0]

    def _total(self, matrix: Value) -> Value:
        return self.call("reduce_sum", Type((), FLOAT32), matrix, axes=(0, 1))


def _solve_filters(block: Block) -> Block:
    """A filter shows only once its scan is hoisted. A graph with no filter stays unhoisted."""
    scans = (ScanParts.of(node) for node in block.walk() if node.op.name == "scan")
    if not any(map(_is_long_and_narrow, scans)):
        return block
    solver = _FilterSolver()
    solved = solver.rewritten(HOIST.run(block))
    return solved if solver.found else block


FILTERS = Pass("compute linear filters for many steps at once", _solve_filters)
