"""What the columns of jaxcross's own lowering share."""

from __future__ import annotations

import abc
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from jaxcross.converters.base import Converter, Runner
from jaxcross.converters.layout import LAYOUT_FILE, Layout
from jaxcross.converters.options import Option
from jaxcross.converters.placement import HazardMet
from jaxcross.converters.program import Program
from jaxcross.converters.signature import Dtypes, Names
from jaxcross.converters.stateful import KnowsState, Session, StatefulProgram

if TYPE_CHECKING:
    from jaxcross.converters.exporters.entries import Joined
    from jaxcross.converters.exporters.model import Model
    from jaxcross.converters.ir.graph import Block
    from jaxcross.converters.passes.hazards import Hazard
    from jaxcross.converters.passes.pipeline import Pipeline

CHANNELS_FIRST = Option(
    "false",
    "true moves the last axis of each input and output that has four or five axes to second "
    "place. Or name the tensors, with commas between.",
)
FLOAT64 = Option(
    "refuse",
    "float32 computes 64-bit numbers in 32 bits, and has the cell judged as lossy.",
    choices=("refuse", "float32"),
    lossy=("float32",),
)
FLOAT16 = Option(
    False,
    "Has the GPU store and compute floats in 16 bits, as phones do, and the cell judged as lossy.",
    lossy=(True,),
)


class _NarrowedFloor:
    """The `min_snr_db` of a column that is exact unless an option says otherwise."""

    def __get__(self, column: OwnColumn | None, owner: type) -> float | None:
        if column and column.halves:
            return 36.0  # One rounding gives 66 dB, and every sum rounds: allow for a thousand.
        # An error of a hundred-thousandth is what an exact float32 conversion is allowed.
        return 100.0 if column and column.narrows else None


class OwnColumn(Converter, KnowsState):
    """A format's exporter, and a runtime for it.

    Attributes:
        static_only: The runtime's name, if it has no dynamic sizes.
    """

    for_gpu: ClassVar[bool] = False
    static_only: ClassVar[str] = ""
    min_snr_db: ClassVar[Any] = _NarrowedFloor()

    @functools.cached_property
    def _graphs(self) -> dict[str, tuple[Program, Model | None]]:
        """What was converted, by name. It has no graph yet if another column wrote the file."""
        return {}

    @property
    def narrows(self) -> bool:
        """Whether 64-bit numbers are computed in 32 bits."""
        return getattr(self, "float64", None) == "float32"

    @property
    def halves(self) -> bool:
        """Whether the GPU computes in float16."""
        return bool(getattr(self, "float16", False))

    @abc.abstractmethod
    def pipeline(self) -> Pipeline:
        """How the graph is readied."""

    @abc.abstractmethod
    def write(self, model: Model, folder: Path) -> None:
        """Writes the files."""

    @abc.abstractmethod
    def write_entries(self, models: Mapping[str, Model], layout: Layout, folder: Path) -> None:
        """Writes the entry points of a stateful model, over one copy of the weights."""

    @abc.abstractmethod
    def open_entries(self, artifact_dir: Path, layout: Layout) -> Session:
        """Loads them."""

    def stateful_pipeline(self) -> Pipeline:
        """How they are readied."""
        return self.pipeline()

    def hazards(self) -> Sequence[Hazard]:
        """Where the runtime can differ from JAX on some values. A subclass adds to its parent's."""
        return ()

    def hazards_met(self) -> list[HazardMet]:
        """Those that the last model to be converted can meet. It frees that model's graphs."""
        from jaxcross.converters.exporters.model import carried_example
        from jaxcross.converters.passes.hazards import hazards_met

        found: list[HazardMet] = []
        for program, kept in list(self._graphs.values()) if (hazards := self.hazards()) else ():
            model = kept or self.prepared(program, self.pipeline())
            found += hazards_met(hazards, model.block, carried_example(program, model.dtypes))
        self._graphs.clear()
        return found

    def open(self, artifact_dir: Path) -> Runner:
        """Loads the files, and returns a function on their own tensors."""
        return super().load(artifact_dir)

    @classmethod
    def names(cls, program: Program) -> Names:
        return program.names()

    def start(self) -> None:
        super().start()
        self.pipeline()  # This imports the lowering, for which no cell should be charged.

    def prepared(self, program: Program, pipeline: Pipeline) -> Model:
        """The program's graph, with its tensors as the options say."""
        from jaxcross.converters.exporters.model import prepare

        self._check_sizes(program)
        pipeline = self._with_options(pipeline)
        first = _ChannelsFirst(str(getattr(self, "channels_first", "false")))
        model = prepare(program, pipeline, lambda: self.names(program), first, self.narrows)
        first.check([*model.input_names, *model.output_names])
        self._graphs[program.name] = program, model
        return model

    def convert(self, program: Program, artifact_dir: Path) -> None:
        def write(folder: Path) -> Sequence[str]:
            model = self.prepared(program, self.pipeline())
            self.write(model, folder)
            model.dtypes.write(folder)
            return model.notes

        self._graphs[program.name] = program, None
        options = [getattr(self, name, None) for name in ("opset", "channels_first")]
        self.write_once((*options, self.narrows), write, artifact_dir)

    def joined(self, program: StatefulProgram, pipeline: Pipeline) -> Joined:
        """A stateful program's entry points as one graph. Its tensors always have their names."""
        from jaxcross.converters.exporters.entries import Joined
        from jaxcross.converters.exporters.model import prepare

        for option in ("channels_first", "integer_io"):
            if str(getattr(self, option, False)).strip().lower() != "false":
                raise ValueError(f"The option {option} is not for a stateful model.")
        models, unfinished = {}, replace(self._with_options(pipeline), finishes=False)
        for name, entry in program.entries.items():
            names = functools.partial(self.names, replace(entry, given_names=entry.names()))
            try:
                self._check_sizes(entry)
                models[name] = prepare(entry, unfinished, names, narrows=self.narrows)
            except Exception as error:
                error.add_note(f"This was in the entry point {name}.")
                raise
            self._graphs[entry.name] = entry, models[name]
            for text in models[name].notes:
                self.note(text)
        return Joined.of(program, models)

    def write_joined(self, joined: Joined, block: Block, pipeline: Pipeline, folder: Path) -> None:
        """Writes the joined graph, or one made from it, and its layout."""
        models, layout = joined.split(block, pipeline)
        self.write_entries(models, layout, folder)
        (folder / LAYOUT_FILE).write_text(layout.to_json())

    def convert_stateful(self, program: StatefulProgram, artifact_dir: Path) -> None:
        pipeline = self.stateful_pipeline()
        joined = self.joined(program, pipeline)
        self.write_joined(joined, joined.block, pipeline, artifact_dir)

    def load_stateful(self, artifact_dir: Path) -> Session:
        return self.open_entries(artifact_dir, Layout.read(artifact_dir))

    def load(self, artifact_dir: Path) -> Runner:
        run, dtypes = self.open(artifact_dir), Dtypes.read(artifact_dir)
        return lambda inputs: dtypes.restore(run(dtypes.carry(inputs)))

    def _with_options(self, pipeline: Pipeline) -> Pipeline:
        """Adds the passes that the column's options ask for, with state or without."""
        from jaxcross.converters.passes.extremes import HALF_MASKS
        from jaxcross.converters.passes.missing import LosesNan

        if (
            self.for_gpu or getattr(self, "precision", "fp16") != "fp16"
        ):  # NaN has no integer level.
            pipeline = replace(pipeline, loses_nan=LosesNan())
        return replace(pipeline, first=(*pipeline.first, HALF_MASKS)) if self.halves else pipeline

    def _check_sizes(self, program: Program) -> None:
        if self.static_only and program.is_symbolic:
            raise ValueError(
                f"{self.static_only} has no dynamic sizes. Leave out `polymorphic_shapes`, and pad "
                "the inputs to the example's sizes or write a file for each size."
            )


class _ChannelsFirst:
    """Chooses tensors as the option says."""

    def __init__(self, text: str) -> None:
        self._all = text.strip().lower() == "true"
        listed = "" if text.strip().lower() in ("true", "false") else text
        self._names = {name.strip() for name in listed.split(",")} - {""}

    def __call__(self, name: str, rank: int) -> bool:
        if name in self._names and rank < 3:
            raise ValueError(f"channels_first names {name}, which has fewer than three axes.")
        return name in self._names or (self._all and rank in (4, 5))

    def check(self, known: Sequence[str]) -> None:
        if unknown := sorted(self._names - set(known)):
            raise ValueError(
                f"channels_first names {', '.join(unknown)}, which the model does not have. "
                f"Give true, or choose from: {', '.join(known)}."
            )
