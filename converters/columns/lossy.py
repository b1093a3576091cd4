"""What the columns with a precision share.

The floors of int8 and fp16 follow one rule: the signal-to-noise ratio of a single rounding to the
format, less 20 dB, which is what a hundred independent roundings in a row cost. Rounding to
float16 is off by at most 2**-11 of the value, or 66 dB. Rounding to 8 bits a bell-shaped tensor
whose range is four standard deviations each way gives 41 dB. Rounding blocks to 4 bits gives 21 dB,
so that floor allows for ten roundings: a hundred would leave as much noise as signal.
"""

from __future__ import annotations

import abc
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from jaxcross.converters.base import MIN_AGREEMENT
from jaxcross.converters.columns.own import OwnColumn
from jaxcross.converters.folders import size_of
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program
from jaxcross.converters.quantising.recipe import Precision, Recipe, Recipes
from jaxcross.converters.quantising.summary import Summary
from jaxcross.converters.stateful import StatefulProgram

if TYPE_CHECKING:
    from jaxcross.converters.ir.graph import Block, Part
    from jaxcross.converters.ir.ops.quantised import Grid
    from jaxcross.converters.passes.pipeline import Pipeline
    from jaxcross.converters.quantising.abilities import Abilities
    from jaxcross.converters.quantising.quantiser import Quantiser
    from jaxcross.converters.quantising.statistics import Feed

_SMALL_FILE = 2**21
_FLOOR_HELP = "The signal-to-noise ratio against JAX that every float output must reach, in dB."


@dataclass(frozen=True)
class Draft:
    """A float model that is ready to be quantised by any recipe.

    Attributes:
        write: Writes its graph, or one made from it, with the grids of its integer tensors.
    """

    quantiser: Quantiser
    write: Callable[[Block, Mapping[int, Grid], Mapping[int, Grid], Path], None]


class LossyColumn(OwnColumn):
    """A column's float graph, quantised before it is written.

    Attributes:
        format: The first part of the column's name, and `precision` the second.
        summary: What `convert` did.
        searched: A search's draft and recipe, which `convert` then takes.
    """

    format: ClassVar[str]
    precision: ClassVar[Precision]
    shared_file: ClassVar[str | None] = None
    summary: Summary | None = None
    searched: tuple[Draft, Recipe] | None = None
    recipe = Option(
        Recipes(),
        "A recipe's file, or a folder of them, as `jaxcross search` writes.",
        read=Recipes.read,
    )
    min_agreement = Option(
        MIN_AGREEMENT,
        "The share of an integer output, if it comes from floats, that must equal JAX's.",
    )

    @abc.abstractmethod
    def abilities(self) -> Abilities:
        """What the format can do."""

    def recipe_for(self, program: Program | StatefulProgram) -> Recipe:
        """What the option gives this row."""
        return self.recipe.of(program.name, f"{self.format}+{self.precision}")

    def draft(self, program: Program | StatefulProgram) -> Draft:
        """Traces and lowers the program."""
        if isinstance(program, StatefulProgram):
            return self._stateful_draft(program)
        from jaxcross.converters.ir.graph import Part

        pipeline = self._for_quantiser(self.pipeline())
        model = self.prepared(program, replace(pipeline, finishes=False))
        whole = Part.whole(model.block)
        for text in model.notes:
            self.note(text)

        def write(
            block: Block, ins: Mapping[int, Grid], outs: Mapping[int, Grid], folder: Path
        ) -> None:
            inputs, outputs = (
                [(index, grid.scale, grid.zero, grid.dtype.name) for index, grid in side.items()]
                for side in (ins, outs)
            )
            dtypes = replace(model.dtypes, input_grids=inputs, output_grids=outputs)
            self.write(replace(model, block=pipeline.finished(block), dtypes=dtypes), folder)
            dtypes.write(folder)

        def feeds() -> Iterator[Feed]:
            return ((whole, model.dtypes.carry(batch)) for batch in program.calibration())

        return Draft(self._quantiser(model.block, [whole], feeds, program), write)

    def _stateful_draft(self, program: StatefulProgram) -> Draft:
        pipeline = self._for_quantiser(self.stateful_pipeline())
        joined = self.joined(program, pipeline)

        def feeds() -> Iterator[Feed]:
            for entry, inputs in program.calibration():
                yield joined.parts[entry], joined.models[entry].dtypes.carry(inputs)

        first, parts = next(iter(program.entries.values())), list(joined.parts.values())
        return Draft(
            self._quantiser(joined.block, parts, feeds, first),
            lambda block, _, __, folder: self.write_joined(joined, block, pipeline, folder),
        )

    def _for_quantiser(self, pipeline: Pipeline) -> Pipeline:
        from jaxcross.converters.passes.weights import LOOKUPS
        from jaxcross.converters.quantising.trained import for_trained_models

        pipeline = replace(pipeline, first=(*pipeline.first, LOOKUPS))
        has_integers = self.abilities().levels is not None and self.precision is not Precision.FP16
        return for_trained_models(pipeline) if has_integers else pipeline

    def _quantiser(
        self, block: Block, parts: Sequence[Part], feeds: Callable[[], Iterable[Feed]], of: Program
    ) -> Quantiser:
        from jaxcross.converters.quantising.quantiser import Calibration, Quantiser

        integers, mode = getattr(self, "integer_io", False), getattr(self, "mode", "auto")
        if integers and mode == "dynamic":
            raise ValueError("integer_io needs static layers. Leave out mode=dynamic.")
        mode = "static" if integers else mode
        return Quantiser(
            block,
            self.abilities(),
            self.precision if mode == "auto" else Precision(f"int8_{mode}"),
            Calibration(parts, feeds, of.real_calibration),
            integers,
            list(zip(of.weight_paths, of.weights, strict=False)),
        )

    def write_draft(self, draft: Draft, recipe: Recipe, folder: Path) -> Summary:
        """Writes the files for one recipe."""
        done = draft.quantiser.for_rounding(recipe.rounding).quantise(recipe)
        draft.write(done.block, done.inputs, done.outputs, folder)
        float_bytes, plain = size_of(folder) + done.saved_bytes, draft.quantiser.block
        # In a small file, the operators that a quantiser adds count beside the weights.
        if float_bytes < _SMALL_FILE and all(node.op.name != "snap" for node in plain.walk()):
            with tempfile.TemporaryDirectory() as other:
                draft.write(plain, {}, {}, Path(other))
                float_bytes = size_of(Path(other))
        return replace(done.summary, float_bytes=float_bytes)

    def convert(self, program: Program | StatefulProgram, artifact_dir: Path) -> None:
        draft, recipe = self.searched or (self.draft(program), self.recipe_for(program))
        self.searched = None
        self.summary = self.write_draft(draft, recipe, artifact_dir)
        if count := self.summary.calibration_batches:
            self.note(f"Calibrated on {count} batch{'es' if count > 1 else ''}.")

    convert_stateful = convert


class Fp16(LossyColumn):
    """Weights are stored as float16."""

    precision = Precision.FP16
    min_snr_db = Option(46.0, _FLOOR_HELP)


class Int8Weights(LossyColumn):
    """Weights are stored as int8."""

    precision = Precision.INT8
    min_snr_db = Option(21.0, _FLOOR_HELP)


class Int8(Int8Weights):
    """Layers are computed in int8 too."""

    mode = Option(
        "auto",
        "Where a layer's input gets its range: static from calibration, dynamic at each call. "
        "auto is static for convolutions and dynamic for dense layers.",
        choices=("auto", "static", "dynamic"),
    )
    integer_io = Option(
        False, "Makes float inputs and outputs 8-bit integers, and every op between that can be."
    )


class Int4(LossyColumn):
    """Dense layers and embeddings are stored in blocks of 4 bits."""

    precision = Precision.INT4
    min_snr_db = Option(11.0, _FLOOR_HELP)
