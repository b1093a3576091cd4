"""Stores each weight once, in the layout that suits its layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from jaxcross.converters.ir.graph import FLOAT32, SMALL, Block, Node, Op, Value, readers
from jaxcross.converters.passes.rewriting import Pass, Rewriter, pass_by_op


def _view_of(weight: Value) -> tuple[Op, Value] | None:
    """The reshape or transpose that was folded to give this constant, and its operand."""
    for op, args in weight.origins:
        if op.name in ("reshape", "transpose") and op.params.get("dimensions") is None:
            return op, args[0]
    return None


def stored(weight: Value) -> Value:
    """The original constant of which this one is a folded reshape or transpose."""
    view = _view_of(weight)
    return stored(view[1]) if view else weight


def weight_readers(block: Block) -> Counter[Value]:
    """How often each `stored` constant is read, through any view."""
    counts: Counter[Value] = Counter()
    for value, count in readers(block).items():
        if value.const is not None:
            counts[stored(value)] += count
    return counts


def view_counts(block: Block) -> Counter[Value]:
    """Through how many different views each large `stored` constant is read."""
    return Counter(stored(x) for x in readers(block) if x.const is not None and x.size > SMALL)


class _WeightTier(Rewriter):
    """Stores a weight that is read through several views once, and computes the views from it."""

    def rewritten(self, old: Block) -> Block:
        self._views = view_counts(old)
        return super().rewritten(old)

    def folded(self, op: Op, args: Sequence[Value]) -> list[Value] | None:
        return None

    def read(self, old: Value) -> Value:
        view = _view_of(old) if old.const is not None and self._views[stored(old)] > 1 else None
        return self.apply(view[0], [self.read(view[1])])[0] if view else super().read(old)


def _is_stored(weights: Value) -> bool:
    """Whether a value is a constant, or the reshape of one that tying has left in the graph."""
    reshaped = weights.made_by("reshape")
    return (reshaped.args[0] if reshaped else weights).const is not None


def _flag_transposes(g: Rewriter, node: Node) -> Value | None:
    op, args, rank = node.op, list(node.args), len(node.op.shape)
    for index, flag in ((1, "transpose_b"), (0, "transpose_a")):
        inner = args[index].made_by("transpose")
        if rank == 2 and not index and _is_stored(args[1]):  # A dense layer has no such flag.
            continue
        if inner and tuple(inner.op["permutation"]) == (*range(rank - 2), rank - 1, rank - 2):
            op, args[index] = op.changed(**{flag: not op[flag]}), inner.args[0]
    return None if op is node.op else g.shared(op, args)[0]


def _weights_second(g: Rewriter, node: Node) -> Value | None:
    """Turns Equinox's `weights @ x` into `x @ weights`, the only order that runtimes make fast."""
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
    op = op.changed(transpose_a=False, transpose_b=True)
    if not bias or bias[0].const is not None:
        return g.apply(op, [x, weights, *bias])[0]
    # XNNPACK leaves a layer with a computed bias to a kernel that is several times slower.
    (y,) = g.apply(op.changed(activation=None), [x, weights])
    y = g.each("add", y, g.reshape(bias[0], (1, *bias[0].shape)))
    return g.each(op["activation"], y) if op.params.get("activation") else y


def _row_as_lookup(g: Rewriter, node: Node) -> Value | None:
    """Turns JAX's slice of one table row into the `take` by which a quantiser knows a table."""
    table, starts = node.args
    if table.const is None or node.op.shape != (1, *table.shape[1:2]) or table.shape[0] <= SMALL:
        return None
    return g.take(table, g.take(starts, g.constant([0], starts.dtype)))


LOOKUPS = pass_by_op("look up single rows", {"slice_at": _row_as_lookup})
DENSE = pass_by_op("recognise dense layers", {"matmul": _weights_second})
TIE = Pass("store tied weights once", lambda block: _WeightTier().rewritten(block))
FLAGS = pass_by_op("turn transposes into flags of products", {"matmul": _flag_transposes})
OUTPUTS_FIRST = pass_by_op("store dense layers' weights outputs first", {"matmul": _outputs_first})
