"""Legalisation: decomposes the ops that a target lacks into those that it has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jaxcross.converters.ir.graph import FLOAT32, Block, Node, Value
from jaxcross.converters.lowering.target import Target, table
from jaxcross.converters.lowering.tracing import TargetBuilder, raise_refusals
from jaxcross.converters.passes.rewriting import Pass, Rewriter

# Ops by which layers are recognised, and which some targets lack.
SPELLINGS = table(("erf erfc expm1 grouped_matmul square reduce_window_sum", frozenset({FLOAT32})))


def permissive(target: Target) -> Target:
    """A target with more kernels for the first lowering, so that layers stay recognisable."""
    kernels = {n: more | target.kernels.get(n, frozenset()) for n, more in SPELLINGS.items()}
    return replace(target, kernels={**target.kernels, **kernels}, max_rank=64)


class _Legaliser(Rewriter, TargetBuilder):
    def step(self, node: Node) -> list[Value] | None:
        types = [arg.type for arg in node.args]
        # Casts of inputs, outputs and narrow weights have a dtype that the target only stores.
        at_edge = not all(self.target.computes_in(each.dtype) for each in (*types, *node.op.outs))
        if at_edge or node.blocks or node.op.name == "refused":
            return None
        return None if self.target.accepts(node.op, types) else self.apply(node.op, node.args)


def legalise(target: Target, effects: Sequence[Node] = ()) -> Pass:
    """Makes the pass, which raises `UnsupportedError` for refused ops and for these `effects`."""

    def run(block: Block) -> Block:
        block = _Legaliser(target).rewritten(block)
        raise_refusals(target, block, effects)
        return block

    return Pass("legalise", run)
