"""Unrolls scans: partly where a loop's own work would outweigh a step's, and wholly for an NPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jaxcross.converters.ir.graph import INT32, Block, Node, Type, Value, is_static
from jaxcross.converters.ir.loops import ScanParts, scan_op
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.passes.matching import bare
from jaxcross.converters.passes.rewriting import Rewriter

_FEWEST_STEPS = 128
_COPIES = range(4, 17)
# Limits on all copies together. A runtime packs a layer's weights anew for each copy, and all of
# them should stay in the processor's cache.
_MOST_NODES, _MOST_WEIGHT_BYTES = 128, 2**19


def _copies(body: Block, length: int) -> int | None:
    """The number of steps to make in one, if unrolling pays. A divisor of the length is best."""
    if length < _FEWEST_STEPS or any(node.blocks for node in body.nodes):
        return None
    weights = sum(x.const.nbytes for n in body.nodes for x in n.args if x.const is not None)
    nodes = len(body.nodes) + len(body.params)
    fitting = [n for n in _COPIES if n * nodes <= _MOST_NODES and n * weights <= _MOST_WEIGHT_BYTES]
    return max(fitting, key=lambda n: n - length % n, default=None)


def _steps(
    g: Rewriter, body: Block, carry: Sequence[Value], inputs: Sequence[Value]
) -> list[Value]:
    """Scans short inputs with no loop."""
    outputs, carried = [], len(carry)
    for step in range(inputs[0].shape[0]):
        rows = [g.take(x, g.constant(step, INT32)) for x in inputs]
        results = g.inlined(body, [*carry, *rows])
        carry = results[:carried]
        outputs.append(results[carried:])
    return [*carry, *(_stacked(g, rows) for rows in zip(*outputs, strict=True))]


def _stacked(g: Rewriter, rows: Sequence[Value]) -> Value:
    """Stacks rows by joining them in the shape in which they were computed."""
    shape = bare(rows[-1]).shape or (1,)
    return g.reshape(_joined(g, [g.reshape(y, shape) for y in rows]), (len(rows), *rows[0].shape))


def _joined(g: Rewriter, parts: Sequence[Value]) -> Value:
    whole = Type((sum(x.shape[0] for x in parts), *parts[0].shape[1:]), parts[0].dtype)
    return g.call("concatenate", whole, *parts, dimension=0)


def without_loop(g: Rewriter, node: Node, most_nodes: int) -> list[Value] | None:
    """Writes out every step of a scan that has a layer, or returns None if they are too many."""
    scan, (body,) = ScanParts.of(node), node.blocks
    if not is_static([scan.length]) or not 0 < scan.length * len([*body.walk()]) <= most_nodes:
        return None
    has_layer = any(each.op.name in LINEAR for each in body.nodes)
    return _steps(g, body, scan.initial, scan.inputs) if has_layer else None


def unrolled(g: Rewriter, node: Node, expand: Callable[[Node], list[Value]]) -> list[Value] | None:
    """Computes a scan by one that makes several steps at a time, or returns None.

    Args:
        g: The graph being built.
        node: The scan.
        expand: Turns the new scan into the target's loops, and returns their results.
    """
    scan, (old,) = ScanParts.of(node), node.blocks
    is_fixed = all(is_static(x.shape) for x in (*node.args, *node.outs))
    if not is_fixed or (copies := _copies(old, scan.length)) is None:
        return None
    (count, rest), carried = divmod(scan.length, copies), len(scan.carry)
    whole = count * copies
    inputs = [
        g.reshape(g.slice(x, 0, 0, whole), (count, copies, *x.shape[1:])) for x in scan.inputs
    ]
    types = [*(x.type for x in scan.carry), *(Type(x.shape[1:], x.dtype) for x in inputs)]
    with g.inside(types) as body:
        body.results = _steps(g, old, body.params[:carried], body.params[carried:])
    g.add_node(scan_op(body, carried, count), [*scan.initial, *inputs], [body])
    results = expand(g.block.nodes[-1])
    carry, stacks = (
        results[:carried],
        [g.reshape(y, (whole, *y.shape[2:])) for y in results[carried:]],
    )
    if not rest:
        return [*carry, *stacks]
    last = _steps(g, old, carry, [g.slice(x, 0, whole, scan.length) for x in scan.inputs])
    return [
        *last[:carried],
        *(_joined(g, pair) for pair in zip(stacks, last[carried:], strict=True)),
    ]
