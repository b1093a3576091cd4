"""The order of the passes, and the whole way from a jaxpr to the graph that is written."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jaxcross.converters.ir.graph import FLOAT32, Array, Block
from jaxcross.converters.ir.ops import InvalidError
from jaxcross.converters.ir.verify import verify
from jaxcross.converters.lowering.target import DTypes, Target, table
from jaxcross.converters.lowering.tracing import lower_jaxpr
from jaxcross.converters.passes import (
    activations,
    attention,
    axes,
    closing,
    framing,
    hoisting,
    linear,
    nan_guards,
    norms,
    recurrent,
    rotary,
    stacked_caches,
    stacking,
    sums,
    tails,
    tidying,
    views,
    weights,
)
from jaxcross.converters.passes.legalising import legalise, permissive
from jaxcross.converters.passes.rewriting import Pass

# If this is set, the graph is verified after every pass. The converters' tests set it.
VERIFY_VARIABLE = "JAXCROSS_VERIFY_IR"


def _no_example(block: Block) -> Sequence[Array]:
    return ()


def _run(each: Pass, block: Block) -> Block:
    """Runs a pass, and verifies the new graph if `VERIFY_VARIABLE` is set."""
    result = each.run(block)
    if result is not block and os.environ.get(VERIFY_VARIABLE):
        try:
            verify(result)
        except InvalidError as error:
            raise InvalidError(f'After "{each.name}": {error}') from error
    return result


@dataclass(frozen=True)
class Pipeline:
    """The target and the passes that prepare a graph for one format.

    Attributes:
        workarounds: The pass that avoids the runtime's faults. Its output is not simplified again.
        layout: Passes that bring layers to the form in which the format has them.
        closed: Whether loops and branches are functions, which see nothing around them.
        first: Passes that run before all others.
        tunings: Passes that only make a float file faster on the CPU. A GPU or a quantiser, which
            has other fast kernels and knows layers by their weights, goes without them.
        caches: Passes that run once attention has been recognised.
        final: Passes that see the graph as it is written, after any quantiser.
        finishes: If false, the `last` passes are left to a caller that will change the graph.
        loses_nan: The ops that are guarded where the model expects NaN.
    """

    target: Target
    workarounds: Pass
    layout: Sequence[Pass] = ()
    closed: bool = False
    first: Sequence[Pass] = ()
    tunings: Sequence[Pass] = ()
    caches: Sequence[Pass] = ()
    final: Sequence[Pass] = ()
    finishes: bool = True
    loses_nan: nan_guards.LosesNan = nan_guards.LosesNan()  # noqa: RUF009 (it is frozen)

    def passes(self, example: nan_guards.Example = _no_example) -> list[Pass]:
        """Every pass that runs, in order."""
        return [
            *self.first,
            weights.DENSE,
            axes.COLLAPSE,
            activations.MEANS,
            activations.SOFTMAX,
            *([activations.GELU] if self.target.has("gelu", FLOAT32) else []),
            norms.NORMS,
            activations.RELU,
            *([rotary.ROTARY] if self.target.has("rotary", FLOAT32) else []),
            attention.ATTENTION,
            tails.GELUS,
            framing.FRAMES,
            *self.tunings,
            axes.COLLAPSE,
            *([stacked_caches.RESTACKED] if self.target.has("update_slice", FLOAT32) else []),
            *self.caches,
            hoisting.HOIST,
            *([recurrent.recognising(self.target)] if self.target.has("lstm", FLOAT32) else []),
            stacking.expand_scans(self.target),
            legalise(self.target),
            views.SINK,
            linear.AFFINE,
            linear.ACTIVATIONS,
            tidying.FOLD,
            sums.STAGES,
            tidying.SIMPLIFY,
            nan_guards.keeping_nan(self.loses_nan, example),
            self.workarounds,
            *self.layout,
            weights.TIE,
            weights.FLAGS,
            tidying.SHARE,
            tidying.PRUNE,
            *(self.last() if self.finishes else []),
        ]

    def last(self) -> list[Pass]:
        """The `final` passes, and those that make symbolic sizes and captured values explicit."""
        return [*self.final, closing.SIZES, *([closing.CLOSE] if self.closed else [])]

    def finished(self, block: Block) -> Block:
        """Runs the `last` passes on a graph that was compiled without them."""
        for each in self.last():
            block = _run(each, block)
        return block

    def having(self, names: str, dtypes: DTypes) -> Pipeline:
        """A copy whose target also has these kernels for these dtypes."""
        kernels = {**self.target.kernels, **table((names, dtypes))}
        return replace(self, target=replace(self.target, kernels=kernels))

    def without(self, names: str) -> Pipeline:
        """A copy whose target lacks these space-separated kernels."""
        kernels = {name: x for name, x in self.target.kernels.items() if name not in names.split()}
        return replace(self, target=replace(self.target, kernels=kernels))


@dataclass(frozen=True)
class Compiled:
    """A graph that is ready to be written, with notes for the user on what it leaves out."""

    block: Block
    notes: tuple[str, ...]


def compile_jaxpr(
    jaxpr: Any,
    pipeline: Pipeline,
    watch: Callable[[str, Block], None] | None = None,
    example: nan_guards.Example = _no_example,
) -> Compiled:
    """Lowers a closed jaxpr and runs the passes. `watch` is shown the graph after each.

    Raises:
        UnsupportedError: Some primitives cannot be lowered exactly. It lists them all.
    """
    lowered = lower_jaxpr(jaxpr, permissive(pipeline.target))
    block = lowered.block
    if lowered.effects or any(node.op.name == "refused" for node in block.walk()):
        legalise(pipeline.target, lowered.effects).run(block)  # Raises, unless they are all dead.
    for each in (Pass("lower", tidying.PRUNE.run), *pipeline.passes(example)):
        block = _run(each, block)
        if watch:
            watch(each.name, block)
    return Compiled(block, tuple(dict.fromkeys(lowered.notes)))
