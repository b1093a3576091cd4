"""Weights that the model itself stores as integers, and scales as it runs.

`WIDEN` computes them, so that the passes and the quantiser see an ordinary layer. Each step is
kept in the constant's `origins`. If no integer kernel can take the weights' own grid, `restored`
puts those steps back, and the file holds the model's integers and scales.
"""

from __future__ import annotations

from collections.abc import Mapping

from jaxcross.converters.ir.graph import FLOAT32, SMALL, Block, Node, Value, is_static
from jaxcross.converters.ir.interpreter import compute
from jaxcross.converters.ir.ops import OPS
from jaxcross.converters.passes.legalising import SPELLINGS
from jaxcross.converters.passes.rewriting import Pass, Rewriter

_MOST_STEPS = 64  # From integers to weights. Other constants may have far longer histories.
_PARTS = ("slice", "slice_at", "take")


def _is_levels(x: Value) -> bool:
    is_narrow = x.dtype.itemsize == 1 and x.dtype != bool
    return x.const is not None and is_narrow and x.size > SMALL


class _Widener(Rewriter):
    """Computes each float array that depends only on constants, narrow integers among them."""

    def rewritten(self, old: Block) -> Block:
        # For each computed value that depends only on constants: whether any is narrow.
        self._fixed: dict[Value, bool] = {}
        self._computed: dict[Value, Value] = {}
        self._widened: set[Value] = set()
        return super().rewritten(old)

    def step(self, node: Node) -> list[Value] | None:
        is_integer = node.op.name == "cast" and node.op.dtype != FLOAT32
        if (node.blocks or is_integer) and self._widened.intersection(node.args):
            # A loop slices these weights, or they are not yet scaled. No layer will be seen.
            args = [restored(self, x) if x in self._widened else x for x in node.args]
            outs = self.add_node(node.op, args, node.blocks)
            self._fixed.update({} if node.blocks else {outs[0]: True})
            return outs
        return self._computed_now(node)

    def _computed_now(self, node: Node) -> list[Value] | None:
        if not self._is_fixed(node):
            return None
        (y,) = node.outs
        self._fixed[y] = any(map(self._is_from_levels, node.args))
        if self._fixed[y] and y.dtype == FLOAT32 and node.op.name != "broadcast":
            wide = self._constant_of(y)
            self._widened.add(wide)
            return [wide]
        if any(x.const is None for x in node.args) or node.op.name == "cast":
            return None
        (folded,) = self.apply(node.op, node.args)
        return None if folded.const is None else [folded]

    def _is_fixed(self, node: Node) -> bool:
        """Whether a node gives one array, of fixed size, which depends only on constants."""
        if node.blocks or len(node.outs) != 1 or node.op.name not in OPS or not node.args:
            return False
        known = (x.const is not None or x in self._fixed for x in node.args)
        return all(known) and is_static(node.op.shape)

    def _is_from_levels(self, x: Value) -> bool:
        return _is_levels(x) or x in self._widened or self._fixed.get(x, False)

    def _constant_of(self, x: Value) -> Value:
        if x.node and x not in self._computed:
            args = tuple(map(self._constant_of, x.node.args))
            (array,) = compute(x.node.op, [arg.const for arg in args if arg.const is not None])
            self._computed[x] = y = self.dense(array, x.dtype)
            if all(y.serial > arg.serial for arg in args):
                y.origins.append((x.node.op, args))
        return self._computed.get(x, x)


WIDEN = Pass("widen narrow weights", lambda block: _Widener().rewritten(block))


def _bytes(shares: Mapping[Value, float]) -> float:
    return float(sum(x.size * x.dtype.itemsize * share for x, share in shares.items()))


def _smallest_sources(x: Value) -> dict[Value, float]:
    """The constants of the fewest bytes from which a constant can be computed again.

    Each comes with the share of it that is used, since other layers may use the rest.
    """
    found: dict[Value, dict[Value, float]] = {}

    def search(y: Value, steps: int) -> dict[Value, float]:
        if y not in found:
            # The graph is already legal when steps are put back, and a target may lack a spelling.
            can_redo = y.origins and y.origins[0][0].name not in SPELLINGS
            args = y.origins[0][1] if can_redo and steps and not _is_levels(y) else ()
            is_part = args and y.origins[0][0].name in _PARTS and y.size < args[0].size
            used = y.size / args[0].size if is_part else 1
            sources = {z: used * n for arg in args for z, n in search(arg, steps - 1).items()}
            found[y] = sources if sources and _bytes(sources) < _bytes({y: 1}) else {y: 1}
        return found[y]

    return search(x, _MOST_STEPS)


def is_prequantised(weights: Value) -> bool:
    """Whether the model computes these weights from integers, with at most half of their bytes."""
    sources = _smallest_sources(weights)
    return any(map(_is_levels, sources)) and 2 * _bytes(sources) <= _bytes({weights: 1})


def restored(g: Rewriter, x: Value) -> Value:
    """Adds the ops that compute a constant from its smallest sources, without folding them."""
    if x in _smallest_sources(x) or x.origins[0][0].name not in OPS:
        return g.intern(x)
    op, args = x.origins[0]
    return g.shared(op, [restored(g, arg) for arg in args])[0]
