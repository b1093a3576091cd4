"""What the columns of jaxcross's own lowering share."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from jaxcross.converters.base import Converter, Runner
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program
from jaxcross.converters.signature import Dtypes, Names

if TYPE_CHECKING:
    from jaxcross.converters.exporters.model import Model
    from jaxcross.converters.passes.pipeline import Recipe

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


class _NarrowedFloor:
    """The `min_snr_db` of a column that is exact unless its `float64` option says otherwise."""

    def __get__(self, column: OwnColumn | None, owner: type) -> float | None:
        # An error of a hundred-thousandth is what an exact float32 conversion is allowed.
        return 100.0 if column and column.narrows else None


class OwnColumn(Converter):
    """A format's exporter, and a runtime for it.

    Attributes:
        numbered: Whether tensors are `input_0` and `output_0`, unless the harness names them.
    """

    default = False
    numbered: ClassVar[bool] = False
    min_snr_db: ClassVar[Any] = _NarrowedFloor()

    @property
    def narrows(self) -> bool:
        """Whether 64-bit numbers are computed in 32 bits."""
        return getattr(self, "float64", None) == "float32"

    @abc.abstractmethod
    def recipe(self) -> Recipe:
        """How the graph is readied."""

    @abc.abstractmethod
    def write(self, model: Model, program: Program, folder: Path) -> None:
        """Writes the files."""

    def open(self, artifact_dir: Path) -> Runner:
        """Loads the files, and returns a function on their own tensors."""
        return super().load(artifact_dir)

    @classmethod
    def names(cls, program: Program) -> Names:
        return program.given_names if cls.numbered else program.names()

    def start(self) -> None:
        super().start()
        self.recipe()  # This imports the lowering, for which no cell should be charged.

    def convert(self, program: Program, artifact_dir: Path) -> None:
        from jaxcross.converters.exporters.model import prepare

        narrows = self.narrows
        first = _ChannelsFirst(str(getattr(self, "channels_first", "false")))

        def write(folder: Path) -> Sequence[str]:
            model = prepare(program, self.recipe(), lambda: self.names(program), first, narrows)
            first.check([*model.input_names, *model.output_names])
            self.write(model, program, folder)
            model.dtypes.write(folder)
            return model.notes

        settings = (getattr(self, "opset", None), self.numbered, first.text, narrows)
        self.write_once(settings, write, artifact_dir)

    def load(self, artifact_dir: Path) -> Runner:
        run, dtypes = self.open(artifact_dir), Dtypes.read(artifact_dir)
        return lambda inputs: dtypes.restore(run(dtypes.carry(inputs)))


class _ChannelsFirst:
    """Chooses tensors as the option says."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self._all = self.text.lower() == "true"
        listed = "" if self.text.lower() in ("true", "false") else self.text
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
