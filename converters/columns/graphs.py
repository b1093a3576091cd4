"""Lowering a program for a column, and writing the result. Imported only where JAX is."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType

from jaxcross.converters.columns.column import Column
from jaxcross.converters.columns.runtime import FLOAT16
from jaxcross.converters.exporters.entries import Joined
from jaxcross.converters.exporters.format import CHANNELS_FIRST, FLOAT64, FileContents
from jaxcross.converters.exporters.model import (
    ChannelsFirst,
    LoweredModel,
    carried_example,
    prepare,
)
from jaxcross.converters.exporters.precisions import ACTIVATION_BITS, INTEGER_IO
from jaxcross.converters.ir.graph import Block
from jaxcross.converters.ir.ops.quantised import Grid
from jaxcross.converters.language import LanguageProgram
from jaxcross.converters.loaders.layout import LAYOUT_FILE, SIGNATURE
from jaxcross.converters.options import OptionValues
from jaxcross.converters.passes.hazards import Hazard, hazards_met
from jaxcross.converters.passes.linear import ACTIVATIONS_APART
from jaxcross.converters.passes.mask_fills import HALF_MASKS
from jaxcross.converters.passes.nan_guards import LosesNan
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.weights import LOOKUPS
from jaxcross.converters.placement import HazardMet
from jaxcross.converters.program import Program
from jaxcross.converters.quantising.abilities import Abilities
from jaxcross.converters.quantising.prequantised import WIDEN
from jaxcross.converters.quantising.statistics import Feed
from jaxcross.converters.quantising.trained import for_trained_models
from jaxcross.converters.quantising.unpacking import unpacked_at_load
from jaxcross.converters.stateful import StatefulProgram

_NO_GRIDS: Mapping[int, Grid] = MappingProxyType({})


def abilities_of(column: Column, values: OptionValues) -> Abilities:
    """Returns which layers the column's format and runtime can both compute in integers."""
    abilities = column.runtime.restrictions(values).abilities(column.format.abilities())
    return abilities.in_16_bits() if values[ACTIVATION_BITS] == 16 else abilities


def pipeline_of(column: Column, values: OptionValues, has_state: bool = False) -> Pipeline:
    """Returns the format's pipeline, as the runtime, the precision and the options change it."""
    restrictions, precision = column.runtime.restrictions(values), column.precision
    pipeline = restrictions.pipeline(column.format.pipeline(values))
    if has_state:
        pipeline = restrictions.with_state(pipeline)
    if precision:  # The weights of a recurrent kernel would stay in float32.
        pipeline = replace(
            pipeline.without("gru lstm"), first=(*pipeline.first, LOOKUPS), tunings=()
        )
    has_integers = precision is not None and precision.has_integers
    has_levels = has_integers and abilities_of(column, values).levels is not None
    if has_levels and values[ACTIVATION_BITS] == 16:
        pipeline = replace(pipeline, layout=(ACTIVATIONS_APART, *pipeline.layout))
    elif has_levels:
        pipeline = for_trained_models(pipeline)
    elif column.runtime.gpu:  # A GPU's layers need constant weights.
        pipeline = replace(pipeline, first=(*pipeline.first, WIDEN))
    if has_integers or column.runtime.gpu:  # Neither can keep NaN, so guards would be wasted.
        pipeline = replace(pipeline, loses_nan=LosesNan())
    if values[FLOAT16]:
        pipeline = replace(pipeline, first=(*pipeline.first, HALF_MASKS))
    return pipeline


@dataclass(frozen=True)
class LoweredProgram:
    """A program's entry points as one float graph, which can be written or quantised first."""

    column: Column
    values: OptionValues
    program: Program | StatefulProgram
    pipeline: Pipeline
    joined: Joined
    language: LanguageProgram | None

    @property
    def notes(self) -> list[str]:
        """What the lowering has to tell the user."""
        notes = [note for model in self.joined.models.values() for note in model.notes]
        streams = self.program.stream_axes if isinstance(self.program, StatefulProgram) else ()
        return notes + [
            f"The file of {name} takes one element of its stream a call." for name in streams
        ]

    def feeds(self) -> Iterator[Feed]:
        """Yields each calibration call, as a part of the graph and the arrays that it takes."""
        if isinstance(self.program, StatefulProgram):
            calls = self.program.calibration()
        else:
            calls = ((SIGNATURE, batch) for batch in self.program.calibration())
        for entry, inputs in calls:
            yield self.joined.parts[entry], self.joined.models[entry].dtypes.carry(inputs)

    def hazards_met(self, hazards: Sequence[Hazard]) -> list[HazardMet]:
        """Returns those of a runtime's hazards that the model can meet."""
        found: list[HazardMet] = []
        for name, entry in entries_of(self.program).items():
            model = self.joined.models[name]
            found += hazards_met(hazards, model.block, carried_example(entry, model.dtypes))
        return found

    def write(
        self,
        block: Block,
        folder: Path,
        input_grids: Mapping[int, Grid] = _NO_GRIDS,
        output_grids: Mapping[int, Grid] = _NO_GRIDS,
    ) -> None:
        """Writes the joined graph, or one made from it, and the file that describes its tensors.

        The grids give the scale of each float input and output that is an integer in `block`.
        """
        if isinstance(self.program, StatefulProgram):
            models, layout = self.joined.split(self.program, block, self.pipeline)
            (folder / LAYOUT_FILE).write_text(layout.to_json())
            if (language := self.program.language) and not self.column.runtime.gpu:
                models = {name: each.within(language.max_length) for name, each in models.items()}
        else:
            model = self.joined.models[SIGNATURE]
            dtypes = replace(
                model.dtypes, input_grids=_listed(input_grids), output_grids=_listed(output_grids)
            )
            model = replace(model, block=self.pipeline.finished(block), dtypes=dtypes)
            models, layout = {SIGNATURE: model}, None
            dtypes.write(folder)
        contents = FileContents(models, layout, self.column.runtime.gpu, self.language)
        self.column.format.write(contents, folder, self.values)


def entries_of(program: Program | StatefulProgram) -> Mapping[str, Program]:
    """Returns a program's entry points by name. A program without state is its only one."""
    return program.entries if isinstance(program, StatefulProgram) else {SIGNATURE: program}


def lower_program(
    column: Column, values: OptionValues, program: Program | StatefulProgram
) -> LoweredProgram:
    """Traces each entry point, lowers it, and runs all but the pipeline's last passes."""
    language = program.language if isinstance(program, StatefulProgram) else None
    if language and language.tokenizer:
        column.runtime.check_tokenizer(language.tokenizer)
    program = column.format.adapt(program, values)
    has_state = isinstance(program, StatefulProgram)
    if has_state and ChannelsFirst.parse(values[CHANNELS_FIRST]) != ChannelsFirst():
        raise ValueError("The option channels_first is not for a stateful model.")
    if has_state and values[INTEGER_IO]:
        raise ValueError("The option integer_io is not for a stateful model.")
    pipeline, models = pipeline_of(column, values, has_state), {}
    for name, entry in entries_of(program).items():
        with _in_entry_point(name) if has_state else contextlib.nullcontext():
            models[name] = _lower_entry(column, values, entry, pipeline)
    joined = Joined.of(models)
    if not column.precision:
        joined = replace(joined, block=unpacked_at_load(joined.block, abilities_of(column, values)))
    return LoweredProgram(column, values, program, pipeline, joined, language)


def _lower_entry(
    column: Column, values: OptionValues, entry: Program, pipeline: Pipeline
) -> LoweredModel:
    if entry.is_symbolic and (runtime := column.runtime.restrictions(values).static_only):
        raise ValueError(
            f"{runtime} has no dynamic sizes. Leave out `polymorphic_shapes`, and pad the inputs "
            "to the example's sizes or write a file for each size."
        )
    column.format.check(entry)
    return prepare(
        entry,
        replace(pipeline, finishes=False),
        lambda: column.format.rename(entry.names()),
        ChannelsFirst.parse(values[CHANNELS_FIRST]),
        narrows=values[FLOAT64] == "float32",
    )


@contextlib.contextmanager
def _in_entry_point(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"This was in the entry point {name}.")
        raise


def _listed(grids: Mapping[int, Grid]) -> list[tuple[int, float, int, str]]:
    return [(index, grid.scale, grid.zero, grid.dtype.name) for index, grid in grids.items()]
