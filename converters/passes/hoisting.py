"""Moves out of a loop whatever does not depend on its carry.

What is the same in every step is computed once. What a scan computes from a step's inputs alone,
such as a recurrent layer's input projection, is computed for all steps together, and the scan
then reads rows of the result.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence

from jaxcross.converters.ir.graph import (
    INT32,
    Block,
    Dim,
    Node,
    Op,
    Shape,
    Type,
    Value,
    is_static,
    readers,
    values_read,
)
from jaxcross.converters.ir.loops import ScanParts, scan_op
from jaxcross.converters.ir.ops import ELEMENTWISE
from jaxcross.converters.ir.ops.arrays import slice_bounds
from jaxcross.converters.lowering.families import SAFE_RANK
from jaxcross.converters.passes import matching, views
from jaxcross.converters.passes.rewriting import Pass, Rewriter, rewrite_nodes

# A model may scan in order to save memory. So a value stays in the loop if it has more elements
# than the first of these in one step, or than the second in all steps.
_MOST_A_STEP, _MOST_IN_ALL = 2**14, 2**22

# `batching(g, op, length, args, wholes)` applies an op to all steps at once, or returns None.
# `wholes` has, for each operand, its rows of all steps. It has None for one that never changes.
_Wholes = Sequence[Value | None]
_Batching = Callable[[Rewriter, Op, Dim, Sequence[Value], _Wholes], Value | None]


def _elementwise(g: Rewriter, op: Op, length: Dim, args: Sequence[Value], wholes: _Wholes) -> Value:
    def aligned(x: Value, whole: Value | None) -> Value:
        if whole:
            return g.reshape(whole, (length, *(x.shape or (1,) * len(op.shape))))
        return g.reshape(x, (1, *x.shape)) if x.shape else x

    return g.apply(op.changed((length, *op.shape)), list(map(aligned, args, wholes)))[0]


def _concatenate(g: Rewriter, op: Op, length: Dim, args: Sequence[Value], wholes: _Wholes) -> Value:
    parts = [
        whole or g.broadcast(g.reshape(x, (1, *x.shape)), (length, *x.shape))
        for x, whole in zip(args, wholes, strict=True)
    ]
    return g.apply(op.changed((length, *op.shape), dimension=op["dimension"] + 1), parts)[0]


def _on_first_operand(
    g: Rewriter, op: Op, length: Dim, args: Sequence[Value], wholes: _Wholes
) -> Value | None:
    """Batches an op whose first operand alone changes, by moving each axis that it names."""
    if not wholes[0] or any(wholes[1:]):
        return None
    params: dict[str, object] = {}
    if op.name == "transpose":
        params["permutation"] = (0, *(axis + 1 for axis in op["permutation"]))
    elif op.name == "slice":
        bounds = ((a, *b) for a, b in zip((0, length, 1), slice_bounds(op), strict=True))
        params.update(zip(("start_indices", "limit_indices", "strides"), bounds, strict=True))
    elif "axes" in op.params:
        params["axes"] = tuple(axis + 1 for axis in op["axes"])
    return g.apply(op.changed((length, *op.shape), **params), [wholes[0], *args[1:]])[0]


def _matmul(
    g: Rewriter, op: Op, length: Dim, args: Sequence[Value], wholes: _Wholes
) -> Value | None:
    if not wholes[0] or any(wholes[1:]) or len(op.shape) != 2:
        return None
    x = g.transpose(wholes[0], (0, 2, 1)) if op["transpose_a"] else wholes[0]
    rows = g.reshape(x, (length * op.shape[0], x.shape[2]))
    product = op.changed((rows.shape[0], op.shape[1]), transpose_a=False)
    return g.reshape(g.apply(product, [rows, *args[1:]])[0], (length, *op.shape))


def _lookup(
    g: Rewriter, op: Op, length: Dim, args: Sequence[Value], wholes: _Wholes
) -> Value | None:
    """Batches the lookup of rows of a fixed table. Stacked layers' weights are left in the loop."""
    table, (changes, indices) = args[0], wholes
    is_weight = table.const is not None and len(table.shape) > 2
    if changes or not indices or is_weight:
        return None
    if op.name == "take":
        return g.take(table, indices) if op["axis"] == 0 else None
    if op.shape != (1, *table.shape[1:]):
        return None
    return g.take(table, g.slice(indices, 1, 0, 1))


_BY_ROWS = """
    layer_norm mean reduce_and reduce_max reduce_min reduce_or reduce_sum reshape rms_norm slice
    softmax transpose
"""
_BATCHINGS: dict[str, _Batching] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(_BY_ROWS.split(), _on_first_operand),
    "concatenate": _concatenate,
    "matmul": _matmul,
    "slice_at": _lookup,
    "take": _lookup,
}


def is_small(shape: Shape, length: Dim) -> bool:
    """Whether a value of this shape may be kept for all steps of a scan."""
    fixed = [dim for dim in shape if is_static([dim])]
    most = min(_MOST_A_STEP, _MOST_IN_ALL // length) if is_static([length]) else _MOST_A_STEP
    return len(fixed) + 1 >= len(shape) < SAFE_RANK and math.prod(fixed) <= most


def _needed(scan: ScanParts, body: Block, wanted: Collection[int]) -> list[int]:
    """The indices of the `wanted` results of a scan, and of the carries on which they depend."""
    needed = set(wanted)
    while True:
        reads = values_read([body.results[index] for index in needed])
        found = {index for index, param in enumerate(scan.carry) if param in reads}
        if found <= needed:
            return sorted(needed)
        needed |= found


class _Hoister(Rewriter):
    """Works on the copy of a loop, whose nodes it is free to move and whose values to reuse."""

    def rewritten(self, old: Block) -> Block:
        self._used = readers(old)
        return super().rewritten(old)

    def step(self, node: Node) -> list[Value] | None:
        if node.op.name == "scan":
            self.block.nodes.pop()
            return self._scan(node)
        if node.op.name == "while":
            self.block.nodes.pop()
            for block in node.blocks:
                self._hoist(block, {}, 0)
            self.block.nodes.append(node)
        return None

    def _hoist(self, block: Block, wholes: dict[Value, Value], length: Dim) -> None:
        """Takes nodes out of a block. `wholes` maps each row to its array of all steps."""
        varying, kept, source = set(block.params), [], self.source
        for node in block.nodes:
            if not node.blocks and varying.isdisjoint(node.args):
                self.block.nodes.append(node)
                continue
            known = all(x in wholes or x not in varying for x in node.args)
            varying.update(node.outs)
            batching, self.source = _BATCHINGS.get(node.op.name), node.source
            if known and batching and is_small(node.op.shape, length):
                given = [wholes.get(x) for x in node.args]
                if whole := batching(self, node.op, length, node.args, given):
                    wholes[node.outs[0]] = self.reshape(whole, (length, *node.op.shape))
                    node.outs[0].node = None
                    continue
            kept.append(node)
        block.nodes, self.source = kept, source

    def _counters(self, scan: ScanParts, wholes: dict[Value, Value]) -> dict[int, Value]:
        """Turns each carry that only counts into rows. Returns their last values, by index."""
        finals = {}
        for index, (param, new) in enumerate(zip(scan.carry, scan.next_carry, strict=True)):
            found = matching.beside(new, "add") if param.type == Type((), INT32) else None
            if found and found[0] is param:
                steps = self.call("range", Type((scan.length + 1,), INT32))
                counts = self.each("add", self.each("mul", steps, found[1]), scan.initial[index])
                wholes[param] = self.slice(counts, 0, 0, scan.length)
                last = self.slice(counts, 0, scan.length, scan.length + 1)
                finals[index] = self.reshape(last, ())
        return finals

    def _scan(self, node: Node) -> list[Value]:
        scan, (body,) = ScanParts.of(node), node.blocks
        wholes, carried = dict(zip(scan.rows, scan.inputs, strict=True)), len(scan.carry)
        used = [index for index, out in enumerate(self.original.outs) if self._used[out]]
        outs = self._counters(scan, wholes)
        self._hoist(body, wholes, scan.length)
        outs |= {i: wholes[y] for i, y in enumerate(scan.output_rows, carried) if y in wholes}
        wanted = [index for index in used if index not in outs]
        kept = [index for index in _needed(scan, body, wanted) if index not in outs]
        outs.update(zip(kept, self._reduced(scan, body, kept, wholes), strict=True))
        return [outs.get(index, unused) for index, unused in enumerate(node.outs)]

    def _reduced(
        self, scan: ScanParts, body: Block, kept: Sequence[int], wholes: dict[Value, Value]
    ) -> list[Value]:
        """Adds a scan that has only the `kept` results, and only the inputs that those read."""
        if not kept:
            return []
        results = [body.results[index] for index in kept]
        reads, carry = values_read(results), [index for index in kept if index < len(scan.carry)]
        rows = [row for row in wholes if row in reads] or scan.rows[-1:]
        block = Block([*(scan.carry[index] for index in carry), *rows], body.nodes, results)
        args = [*(scan.initial[index] for index in carry), *(wholes[row] for row in rows)]
        return self.add_node(scan_op(block, len(carry), scan.length), args, [block])


class _Reshaper(Rewriter):
    """Keeps a scan's carry and outputs in the shapes in which its body computes them."""

    def step(self, node: Node) -> list[Value] | None:
        if node.op.name != "scan":
            return None
        scan, (old,) = ScanParts.of(node), node.blocks
        carried, computed = len(scan.carry), list(map(matching.bare, old.results))
        with self.inside([x.type for x in (*computed[:carried], *scan.rows)]) as body:
            given = [self.reshape(x, p.shape) for x, p in zip(body.params, old.params, strict=True)]
            results = zip(self.inlined(old, given), computed, strict=True)
            body.results = [self.reshape(y, wanted.shape) for y, wanted in results]
        args = [self.reshape(x, y.shape) for x, y in zip(scan.initial, computed, strict=False)]
        outs = self.add_node(scan_op(body, carried, scan.length), [*args, *scan.inputs], [body])
        return [self.reshape(y, out.shape) for y, out in zip(outs, node.outs, strict=True)]


def _carry_dependent(block: Block) -> set[Value]:
    """The values within scans that depend on a carry."""
    found: set[Value] = set()
    for node in block.walk():
        if node.op.name == "scan":
            found.update(ScanParts.of(node).carry)
        if not found.isdisjoint(node.args):
            found.update(node.outs)
    return found


def _split_product(g: Rewriter, node: Node) -> Value:
    """Rewrites `concatenate([x, carry]) @ w` as two products, so that one can leave the loop."""
    op, (x, weights) = node.op, node.args
    joined = matching.bare(x).node
    assert joined is not None
    start, products = 0, []
    for part in joined.args:
        stop = start + part.shape[-1]
        own = g.slice(weights, int(op["transpose_b"]), start, stop)
        products += g.apply(op, [g.reshape(part, (x.shape[0], part.shape[-1])), own])
        start = stop
    return functools.reduce(functools.partial(g.each, "add"), products)


def _joins_input_and_carry(node: Node, dependent: Collection[Value]) -> bool:
    if node.op.name != "matmul" or len(node.op.shape) != 2 or node.op["transpose_a"]:
        return False
    x, weights = node.args
    joined = matching.bare(x).made_by("concatenate")
    if not joined or weights.const is None or joined.op.shape[-1] != x.shape[-1]:
        return False
    is_last = joined.op["dimension"] == len(joined.op.shape) - 1
    return is_last and len({part in dependent for part in joined.args}) == 2


def _product_and_terms(node: Node, dependent: Collection[Value]) -> tuple[Value, ...] | None:
    """Matches `carry @ w + x + b`, in any order. Returns the product and the other two terms."""
    terms = matching.terms_of(node.outs[0]) if node.op.name == "add" else []
    others = [x for sign, x in terms if sign > 0 and x not in dependent]
    products = [x for sign, x in terms if sign > 0 and x in dependent]
    is_match = (len(terms), len(others), len(products)) == (3, 2, 1)
    return (*products, *others) if is_match and matching.bare(*products).made_by("matmul") else None


def _regrouped_sums(block: Block) -> Block:
    """Adds a recurrent layer's bias to its input before its product, so that can leave the loop."""
    dependent = _carry_dependent(block)
    found = {n: terms for n in block.walk() if (terms := _product_and_terms(n, dependent))}

    def regrouped(g: Rewriter, node: Node) -> Value:
        product, *others = map(g.read, found[g.original])
        return g.each("add", product, g.each("add", *others))

    return rewrite_nodes(block, found, regrouped)


def _hoist(block: Block) -> Block:
    if not any(node.op.name in ("scan", "while") for node in block.walk()):
        return block
    dependent = _carry_dependent(block)
    inner = (n for scan in block.walk() if scan.op.name == "scan" for n in scan.blocks[0].nodes)
    if joins := {node for node in inner if _joins_input_and_carry(node, dependent)}:
        block = rewrite_nodes(block, joins, _split_product)
    block = _Reshaper().rewritten(_regrouped_sums(views.SINK.run(block)))
    return Rewriter().rewritten(_Hoister().rewritten(Rewriter().rewritten(block)))


HOIST = Pass("move out of loops what does not depend on their carry", _hoist)
