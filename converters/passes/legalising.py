"""Putting the ops that a target lacks in terms of those that it has."""

from __future__ import annotations

from dataclasses import replace

from jaxcross.converters.ir.graph import FLOAT32, Node, Value
from jaxcross.converters.lowering.target import Target, table
from jaxcross.converters.lowering.tracing import TargetBuilder
from jaxcross.converters.passes.rewriting import Pass, Rewriter

# What layers are spelled with, and which some targets lack.
_SPELLINGS = table(("erf erfc square reduce_window_sum", frozenset({FLOAT32})))


def permissive(target: Target) -> Target:
    """The target as the first lowering takes it, so that layers can still be recognised."""
    kernels = {n: more | target.kernels.get(n, frozenset()) for n, more in _SPELLINGS.items()}
    return replace(target, kernels={**target.kernels, **kernels}, max_rank=64)


class _Legaliser(Rewriter, TargetBuilder):
    def step(self, node: Node) -> list[Value] | None:
        types = [arg.type for arg in node.args]
        # Casts at the edges and of narrow weights have a dtype in which nothing is computed.
        at_edge = not all(self.target.computes_in(each.dtype) for each in (*types, *node.op.outs))
        if at_edge or node.blocks or node.op.name == "refused":
            return None
        return None if self.target.accepts(node.op, types) else self.apply(node.op, node.args)


def legalise(target: Target) -> Pass:
    """What the target cannot compute at all becomes a `refused` node."""
    return Pass("legalise", lambda block: _Legaliser(target).rewritten(block))
