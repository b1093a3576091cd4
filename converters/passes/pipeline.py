"""The passes in their order, and the whole way from a jaxpr to the graph that is written."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jaxcross.converters.ir.graph import FLOAT32, Block
from jaxcross.converters.ir.ops import InvalidError
from jaxcross.converters.ir.verify import verify
from jaxcross.converters.lowering.target import Target
from jaxcross.converters.lowering.tracing import lower_jaxpr, raise_refusals
from jaxcross.converters.passes import (
    activations,
    attention,
    axes,
    closing,
    linear,
    norms,
    rotary,
    tidying,
    views,
    weights,
)
from jaxcross.converters.passes.legalising import legalise, permissive
from jaxcross.converters.passes.rewriting import Pass

# Set, every graph is verified after every pass. The tests set it.
VERIFY_VARIABLE = "JAXCROSS_VERIFY_IR"


@dataclass(frozen=True)
class Recipe:
    """How graphs are readied for one format.

    Attributes:
        mends: Steps around the runtime's faults. What they write is not simplified again.
        layout: Passes that bring layers to the form in which the format has them.
        closed: Whether loops and branches are functions, which see nothing around them.
    """

    target: Target
    mends: Pass
    layout: Sequence[Pass] = ()
    closed: bool = False

    def passes(self) -> list[Pass]:
        """All that run, in order."""
        return [
            weights.DENSE,
            axes.COLLAPSE,
            activations.MEANS,
            activations.SOFTMAX,
            *([activations.GELU] if self.target.has("gelu", FLOAT32) else []),
            norms.NORMS,
            activations.RELU,
            *([rotary.ROTARY] if self.target.has("rotary", FLOAT32) else []),
            attention.ATTENTION,
            activations.MASKS,
            axes.COLLAPSE,
            legalise(self.target),
            views.SINK,
            linear.AFFINE,
            linear.ACTIVATIONS,
            tidying.FOLD,
            tidying.SIMPLIFY,
            self.mends,
            *self.layout,
            weights.TIE,
            weights.FLAGS,
            tidying.SHARE,
            tidying.PRUNE,
            closing.SIZES,
            *([closing.CLOSE] if self.closed else []),
        ]


@dataclass(frozen=True)
class Compiled:
    """A graph that is ready to be written, and what the user should know of it."""

    block: Block
    notes: tuple[str, ...]


def compile_jaxpr(
    jaxpr: Any, recipe: Recipe, watch: Callable[[str, Block], None] | None = None
) -> Compiled:
    """Lowers a closed jaxpr and runs the passes. `watch` is shown the graph after each.

    Raises:
        UnsupportedError: Some primitives cannot be lowered exactly. It lists them all.
    """
    lowered = lower_jaxpr(jaxpr, permissive(recipe.target))
    block = lowered.block
    if lowered.effects or any(node.op.name == "refused" for node in block.walk()):
        raise_refusals(recipe.target, legalise(recipe.target).run(block), lowered.effects)
    for each in (Pass("lower", tidying.PRUNE.run), *recipe.passes()):
        block = each.run(block)
        if each.name == "legalise":
            raise_refusals(recipe.target, block)
        if os.environ.get(VERIFY_VARIABLE):
            try:
                verify(tidying.PRUNE.run(block))
            except InvalidError as error:
                raise InvalidError(f'After "{each.name}": {error}') from error
        if watch:
            watch(each.name, block)
    return Compiled(block, tuple(dict.fromkeys(lowered.notes)))
