"""The clean-up passes: constant folding, simplification, common subexpressions and dead code."""

from __future__ import annotations

from jaxcross.converters.ir.graph import Node, Value
from jaxcross.converters.lowering import simplify
from jaxcross.converters.passes.rewriting import Pass, Rewriter


class _Folder(Rewriter):
    def step(self, node: Node) -> list[Value] | None:
        return None if node.blocks else self.folded(node.op, node.args)


class _Simplifier(Rewriter):
    def step(self, node: Node) -> list[Value] | None:
        value = simplify.simplify(self, node.op, node.args)
        return [value] if value else None


class _Sharer(Rewriter):
    def step(self, node: Node) -> list[Value] | None:
        return None if node.blocks else self.shared(node.op, node.args)


FOLD = Pass("fold constants", lambda block: _Folder().rewritten(block))
SIMPLIFY = Pass("simplify", lambda block: _Simplifier().rewritten(block))
SHARE = Pass("share common subexpressions", lambda block: _Sharer().rewritten(block))
PRUNE = Pass("drop dead code", lambda block: Rewriter().rewritten(block))
