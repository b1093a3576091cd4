"""Tracing and lowering one entry point, with the names and dtypes that its file will have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxcross.converters.ir.conditions import Condition, shape_conditions, window_conditions
from jaxcross.converters.ir.graph import Array, Block, Node
from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.converters.passes.pipeline import Pipeline, compile_jaxpr
from jaxcross.converters.program import Program
from jaxcross.converters.signature import Names


@dataclass(frozen=True)
class ChannelsFirst:
    """The inputs and outputs whose last axis is moved to second place.

    Attributes:
        images: Whether that is done for every tensor with four or five axes.
        names: The tensors for which it is done by name.
    """

    images: bool = False
    names: frozenset[str] = frozenset()

    @staticmethod
    def parse(text: str) -> ChannelsFirst:
        """Reads the option `channels_first`: true, false, or names with commas between."""
        if (word := text.strip().lower()) in ("true", "false"):
            return ChannelsFirst(images=word == "true")
        return ChannelsFirst(names=frozenset(name.strip() for name in text.split(",")) - {""})

    def check(self, known: Sequence[str]) -> None:
        """Raises a ValueError if a name is none of the model's."""
        if unknown := sorted(self.names - set(known)):
            raise ValueError(
                f"channels_first names {', '.join(unknown)}, which the model does not have. "
                f"Give true, or choose from: {', '.join(known)}."
            )

    def indices(self, names: Sequence[str], arrays: Sequence[Any]) -> list[int]:
        """Returns which of these inputs or outputs are chosen."""
        chosen = []
        for index, (name, array) in enumerate(zip(names, arrays, strict=True)):
            if name in self.names and array.ndim < 3:
                raise ValueError(f"channels_first names {name}, which has fewer than three axes.")
            if name in self.names or (self.images and array.ndim in (4, 5)):
                chosen.append(index)
        return chosen


@dataclass(frozen=True)
class LoweredModel:
    """One entry point's graph, with the names and dtypes of its inputs and outputs.

    Attributes:
        notes: What the user should know of the file.
        windows: The conditions that convolutions and pools put on the symbolic sizes.
        room: For a language model, the condition that its cache has room for the new tokens.
    """

    block: Block
    input_names: Sequence[str]
    output_names: Sequence[str]
    dtypes: Dtypes
    notes: tuple[str, ...]
    windows: Sequence[Condition] = ()
    room: Sequence[Condition] = ()

    def conditions(self) -> list[Condition]:
        """Returns every condition that the sizes of the inputs must meet."""
        shapes = [x.shape for x in self.block.params]
        return [*shape_conditions(shapes, self.input_names), *self.windows, *self.room]

    def within(self, max_length: int) -> LoweredModel:
        """Returns an entry point of a language model that raises if the text grows too long.

        The tokens are its first input, and the length of the text so far is its last.
        """
        text = f"The text would be longer than the model's max_length of {max_length} tokens"
        params = self.block.params
        room = Condition(max_length, params[0].shape[0], False, text, len(params) - 1)
        return replace(self, room=[room])


def prepare(
    program: Program,
    pipeline: Pipeline,
    names: Callable[[], Names] = Names,
    channels_first: ChannelsFirst = ChannelsFirst(),
    narrows: bool = False,
) -> LoweredModel:
    """Traces a program, lowers it and runs the passes.

    Args:
        names: Called once the program has been traced, when its result is known.
        narrows: Whether to compute 64-bit numbers in 32 bits.
    """
    jaxpr = jax.make_jaxpr(lambda *xs: list(program.fn(*xs)))(*program.input_specs)
    if not jaxpr.out_avals:
        raise ValueError("The function returns no array, so there is nothing to convert.")
    sides = jaxpr.in_avals, jaxpr.out_avals
    input_names, output_names = names().filled(*map(len, sides))
    channels_first.check([*input_names, *output_names])
    first_inputs = channels_first.indices(input_names, jaxpr.in_avals)
    first_outputs = channels_first.indices(output_names, jaxpr.out_avals)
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
    return LoweredModel(
        block, input_names, output_names, dtypes, compiled.notes, window_conditions(jaxpr)
    )


def carried_example(program: Program, dtypes: Dtypes) -> Sequence[Array]:
    """Returns the program's example inputs, if any, in the dtypes that its graph takes."""
    return dtypes.carry(list(program.example)) if len(program.example) else ()


def _with_channels_first(jaxpr: Any, inputs: Sequence[int], outputs: Sequence[int]) -> Any:
    def moved(arrays: Sequence[Any], chosen: Sequence[int], *axes: int) -> list[Any]:
        return [jnp.moveaxis(x, *axes) if i in chosen else x for i, x in enumerate(arrays)]

    def fn(*xs: Any) -> list[Any]:
        return moved(jax.extend.core.jaxpr_as_fun(jaxpr)(*moved(xs, inputs, 1, -1)), outputs, -1, 1)

    specs = jax.eval_shape(lambda *xs: moved(xs, inputs, -1, 1), *jaxpr.in_avals)
    return jax.make_jaxpr(fn)(*specs)


def node_name(node: Node, op: str, number: int) -> str:
    """Returns an op's name in a file: the modules around it, its kind, and a number of its own."""
    return f"{node.source.scope}/{op}_{number}".lstrip("/")
