"""Keeps infinities through the kernels that clamp their results to the largest float.

Guarding all arithmetic would treble a model. So an op is guarded only where an infinity would show:
the model tests its result for one, or one of the model's own can pass through it to an output.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Block, Node, Value
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.passes import workarounds
from jaxcross.converters.passes.rewriting import Pass, Rewriter, rewrite_nodes

_LARGEST = float(np.finfo(np.float32).max)
_ARITHMETIC = ("add", "sub", "mul", "div", *LINEAR)
_CLAMPING = (*_ARITHMETIC, "reduce_max", "reduce_min", "max_pool", "avg_pool", "relu")
_BOUNDED = ("softmax", "logistic", "tanh", "sin", "cos", "relu6")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# With these primitives a model places an infinity. The rules of others hold some for edge cases.
_PLACING = (
    "select_n",
    "add",
    "sub",
    "max",
    "min",
    "concatenate",
    "dynamic_update_slice",
    "scatter",
)
_POLES = ("div", "log", "log1p", "rsqrt", "integer_pow", "pow")
_KEEPS_POSITIVE = ("reduce_sum", "mean", "sqrt", "reshape", "transpose", "broadcast")


def _holds_infinity(x: Value) -> bool:
    return x.const is not None and x.dtype == FLOAT32 and bool(np.isinf(x.const).any())


def _passed_on(node: Node) -> list[Value]:
    """What the node can take an infinity from. A layer mixes any but its bias's to NaN."""
    if node.op.name in (*LINEAR, *_BOUNDED):
        return list(node.args[2:])
    return [*node.args, *(y for block in node.blocks for y in block.results)]


def _avoids_zero(x: Value) -> bool:
    """Whether x is a constant with no zero, a sum of exponentials, or has had an epsilon added."""
    if x.const is not None:
        return bool(x.const.all())
    if inner := x.made_by(*_KEEPS_POSITIVE):
        return _avoids_zero(inner.args[0])
    if inner := x.made_by("add", "max"):
        return any(y.const is not None and bool((y.const > 0).all()) for y in inner.args)
    return bool(x.made_by("exp"))


def _sources(node: Node) -> Iterable[Value]:
    """The node's operands and results in which the model itself can make an infinity."""
    primitive = node.source.primitive
    if node.op.name in ("div", "log", "rsqrt") and primitive in _POLES:
        return () if _avoids_zero(node.args[-1]) else node.outs
    places = node.blocks or node.op.name in LINEAR or primitive.partition("-")[0] in _PLACING
    return [x for x in _passed_on(node) if places and _holds_infinity(x.unbroadcast)]


def _tested(node: Node) -> Iterable[Value]:
    """The operands that the model's own `isfinite`, `isinf` or comparison with infinity reads."""
    if node.source.primitive == "is_finite":
        return [x for x in node.args if not (x.node and x.node.source is node.source)]
    is_test = node.source.primitive in _COMPARISONS and any(map(_holds_infinity, node.args))
    return node.args if is_test else ()


def _flows(block: Block) -> Iterator[tuple[Value, Value]]:
    """Yields pairs of floats, of which the second may be infinite because the first is."""
    for node in block.walk():
        made = [*node.outs, *(x for inner in node.blocks for x in inner.params)]
        yield from ((x, y) for x in _passed_on(node) for y in made if x.dtype == y.dtype == FLOAT32)


def _reached(starts: Iterable[Value], links: Mapping[Value, list[Value]]) -> set[Value]:
    waiting, found = list(starts), set()
    while waiting:
        if (x := waiting.pop()) not in found:
            found.add(x)
            waiting += links[x]
    return found


def _is_largest_term(x: Value) -> bool:
    """Whether x is what `logsumexp` tests, which most models never make infinite."""
    maker = workarounds.maker(x)
    return bool(maker and maker.source.primitive in ("reduce_max", "max"))


def _guarded(g: Rewriter, node: Node) -> Value:
    """Restores the node's infinities. A mask's fill may be the largest float, and stays so."""
    (y,) = node.outs
    if node.op.name in _ARITHMETIC:
        operands = () if node.op.name in LINEAR else node.args
        given = (g.each("ne", g.each("abs", x), _LARGEST) for x in operands)
        clamped = g.each("ge", g.each("abs", y), _LARGEST)
        signs, clamped = y, functools.reduce(functools.partial(g.each, "and"), given, clamped)
    else:  # The op itself tells, from operands of 1 for infinity and -1 for minus infinity.
        tests = (g.each("eq", *node.args, end) for end in (math.inf, -math.inf))
        marks = g.each("sub", *(g.each("cast", test, dtype=FLOAT32) for test in tests))
        (signs,) = g.add_node(node.op, [marks])
        clamped = g.each("ne", signs, 0)
    infinity = g.each("choose", g.constant(math.inf, FLOAT32), -math.inf, g.each("gt", signs, 0))
    return g.each("choose", infinity, y, clamped)


def _keep_infinities(block: Block) -> Block:
    onward, back = defaultdict[Value, list[Value]](list), defaultdict[Value, list[Value]](list)
    for x, y in _flows(block):
        onward[x].append(y)
        back[y].append(x)
    nodes = list(block.walk())
    tested = [x for node in nodes for x in _tested(node)]
    infinite = _reached((x for node in nodes for x in _sources(node)), onward)
    shown = infinite & _reached([*tested, *block.results], back)
    shown |= _reached((x for x in tested if not _is_largest_term(x)), back)
    clamping = (n for n in nodes if n.op.name in _CLAMPING and n.op.dtype == FLOAT32)
    # A layer's own sums are taken not to overflow.
    chosen = (n for n in clamping if n.op.name not in LINEAR or n.outs[0] in infinite)
    return rewrite_nodes(block, {node for node in chosen if node.outs[0] in shown}, _guarded)


INFINITIES = Pass("keep infinities where they would show", _keep_infinities)
