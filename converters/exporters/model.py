"""A program on its way to a file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxcross.converters.ir.conditions import Condition, shape_conditions, window_conditions
from jaxcross.converters.ir.graph import Array, Block, Node
from jaxcross.converters.passes.pipeline import Pipeline, compile_jaxpr
from jaxcross.converters.program import Program
from jaxcross.converters.signature import Dtypes, Names

# Given the name and rank of an input or output, whether its channels are to come first.
Chooser = Callable[[str, int], bool]


@dataclass(frozen=True)
class Model:
    """A graph that an exporter can write as it stands.

    Attributes:
        notes: What the user should know of the file.
        windows: What its convolutions and pools ask of the symbolic sizes.
    """

    block: Block
    input_names: Sequence[str]
    output_names: Sequence[str]
    dtypes: Dtypes
    notes: tuple[str, ...]
    windows: Sequence[Condition] = ()

    def conditions(self) -> list[Condition]:
        """All that the symbolic sizes of the inputs must meet."""
        shapes = [x.shape for x in self.block.params]
        return [*shape_conditions(shapes, self.input_names), *self.windows]


def prepare(
    program: Program,
    pipeline: Pipeline,
    names: Callable[[], Names] = Names,
    channels_first: Chooser = lambda name, rank: False,
    narrows: bool = False,
) -> Model:
    """Traces a program, lowers it and runs the passes.

    Args:
        names: Called once the program has been traced, when its result is known.
        narrows: Whether to compute 64-bit numbers in 32 bits.
    """
    jaxpr = jax.make_jaxpr(lambda *xs: list(program.fn(*xs)))(*program.input_specs)
    if not jaxpr.out_avals:
        raise ValueError("The function returns no array, so there is nothing to convert.")
    sides = jaxpr.in_avals, jaxpr.out_avals
    input_names, output_names = named = names().filled(*map(len, sides))
    first_inputs, first_outputs = (
        [i for i, (name, x) in enumerate(zip(*side, strict=True)) if channels_first(name, x.ndim)]
        for side in zip(named, sides, strict=True)
    )
    if first_inputs or first_outputs:
        jaxpr = _with_channels_first(jaxpr, first_inputs, first_outputs)

    def dtypes_of(block: Block) -> Dtypes:
        pairs = zip((*sides[0], *sides[1]), (*block.params, *block.results), strict=True)
        carriers = {real.dtype.name: x.dtype.name for real, x in pairs if real.dtype != x.dtype}
        inputs, outputs = ([x.dtype.name for x in side] for side in sides)
        return Dtypes(pipeline.target.name, inputs, outputs, carriers, first_inputs, first_outputs)

    compiled = compile_jaxpr(
        jaxpr,
        replace(pipeline, target=replace(pipeline.target, narrows=narrows)),
        example=lambda block: carried_example(program, dtypes_of(block)),
    )
    block, dtypes = compiled.block, dtypes_of(compiled.block)
    return Model(block, input_names, output_names, dtypes, compiled.notes, window_conditions(jaxpr))


def carried_example(program: Program, dtypes: Dtypes) -> Sequence[Array]:
    """The program's example inputs as its graph takes them. Empty if it has none."""
    return dtypes.carry(list(program.example)) if len(program.example) else ()


def _with_channels_first(jaxpr: Any, inputs: Sequence[int], outputs: Sequence[int]) -> Any:
    def moved(arrays: Sequence[Any], chosen: Sequence[int], *axes: int) -> list[Any]:
        return [jnp.moveaxis(x, *axes) if i in chosen else x for i, x in enumerate(arrays)]

    def fn(*xs: Any) -> list[Any]:
        return moved(jax.extend.core.jaxpr_as_fun(jaxpr)(*moved(xs, inputs, 1, -1)), outputs, -1, 1)

    specs = jax.eval_shape(lambda *xs: moved(xs, inputs, -1, 1), *jaxpr.in_avals)
    return jax.make_jaxpr(fn)(*specs)


def node_name(node: Node, op: str, number: int) -> str:
    """What a file calls an op: the modules around it, its kind, and a number of its own."""
    return f"{node.source.scope}/{op}_{number}".lstrip("/")
