"""Storing each weight once, in the order that suits its layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from jaxcross.converters.ir.graph import FLOAT32, SMALL, Block, Node, Op, Type, Value, readers
from jaxcross.converters.passes.rewriting import Pass, Rewriter, stepping


def _view_of(weight: Value) -> tuple[Op, Value] | None:
    """The reshape or transpose that was folded to give this constant, and its operand."""
    for op, args in weight.origins:
        if op.name in ("reshape", "transpose") and op.params.get("dimensions") is None:
            return op, args[0]
    return None


def stored(weight: Value) -> Value:
    """The constant of which this one is a view."""
    view = _view_of(weight)
    return stored(view[1]) if view else weight


def weight_readers(block: Block) -> Counter[Value]:
    """How often each `stored` constant is read, through any view."""
    counts: Counter[Value] = Counter()
    for value, count in readers(block).items():
        if value.const is not None:
            counts[stored(value)] += count
    return counts


class _Tier(Rewriter):
    """Where several views of a weight are read, makes them in the graph from the one array."""

    def rewritten(self, old: Block) -> Block:
        large = (x for x in readers(old) if x.const is not None and x.size > SMALL)
        self._views = Counter(map(stored, large))
        return super().rewritten(old)

    def folded(self, op: Op, args: Sequence[Value]) -> list[Value] | None:
        return None

    def read(self, old: Value) -> Value:
        view = _view_of(old) if old.const is not None and self._views[stored(old)] > 1 else None
        return self.apply(view[0], [self.read(view[1])])[0] if view else super().read(old)


def _flag_transposes(g: Rewriter, node: Node) -> Value | None:
    op, args, rank = node.op, list(node.args), len(node.op.shape)
    for index, flag in enumerate(("transpose_a", "transpose_b")):
        inner = args[index].made_by("transpose")
        if rank == 2 and not index and args[1].const is not None:  # It would be no dense layer.
            continue
        if inner and tuple(inner.op["permutation"]) == (*range(rank - 2), rank - 1, rank - 2):
            op, args[index] = op.changed(**{flag: not op[flag]}), inner.args[0]
    return None if op is node.op else g.shared(op, args)[0]


def _weights_second(g: Rewriter, node: Node) -> Value | None:
    """Equinox writes `weights @ x`. Runtimes have a fast way only for `x @ weights`."""
    op, (weights, x) = node.op, node.args
    if weights.const is None or x.const is not None or len(op.shape) != 2:
        return None
    x = x if op["transpose_b"] else g.transpose(x, (1, 0))
    weights = weights if op["transpose_a"] else g.transpose(weights, (1, 0))
    product = op.changed(op.shape[::-1], transpose_a=False, transpose_b=False)
    return g.transpose(g.apply(product, [x, weights])[0], (1, 0))


def _outputs_first(g: Rewriter, node: Node) -> Value | None:
    op, (x, weights, *bias) = node.op, node.args
    if weights.const is None or len(op.shape) != 2 or op.dtype != FLOAT32:
        return None
    x = g.transpose(x, (1, 0)) if op["transpose_a"] else x
    weights = weights if op["transpose_b"] else g.transpose(weights, (1, 0))
    return g.apply(op.changed(transpose_a=False, transpose_b=True), [x, weights, *bias])[0]


def _row_as_lookup(g: Rewriter, node: Node) -> Value | None:
    """JAX looks a single token up with a slice, and a quantiser knows a table by its `take`."""
    table, starts = node.args
    if table.const is None or node.op.shape != (1, *table.shape[1:2]) or table.shape[0] <= SMALL:
        return None
    row = g.call("take", Type((1,), starts.dtype), starts, g.constant([0], starts.dtype), axis=0)
    return g.call("take", node.op.outs[0], table, row, axis=0)


LOOKUPS = stepping("look up single rows", {"slice_at": _row_as_lookup})
DENSE = stepping("recognise dense layers", {"matmul": _weights_second})
TIE = Pass("store tied weights once", lambda block: _Tier().rewritten(block))
FLAGS = stepping("turn transposes into flags of products", {"matmul": _flag_transposes})
OUTPUTS_FIRST = stepping("store dense layers' weights outputs first", {"matmul": _outputs_first})
