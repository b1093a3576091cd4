"""The one `Converter` behind all of jaxcross's own columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxcross.converters.backends import versions_of
from jaxcross.converters.base import Converter
from jaxcross.converters.columns.column import Column
from jaxcross.converters.exporters.precisions import MIN_AGREEMENT, MIN_SNR_DB, RECIPE
from jaxcross.converters.loaders.session import FileSession, Settings
from jaxcross.converters.options import Option, OptionValues
from jaxcross.converters.placement import HazardMet, ReportsLocation, RunLocation
from jaxcross.converters.program import Program
from jaxcross.converters.quantising.recipe import Recipe
from jaxcross.converters.quantising.summary import Summary
from jaxcross.converters.runtimes.causes import remote_cause
from jaxcross.converters.stateful import KnowsState, StatefulProgram

if TYPE_CHECKING:
    from jaxcross.converters.columns.graphs import LoweredProgram
    from jaxcross.converters.columns.quantised import Quantisable


class ColumnConverter(Converter, KnowsState, ReportsLocation):
    """Presents a `Column`, with values for its options, as a `Converter`.

    Attributes:
        host: The runtime's loader, and the process that it runs in.
        summary: What the quantiser did in `convert`. None for a column without a precision.
        searched: The program and the recipe that a search left for the next `convert`.
    """

    def __init__(self, column: Column, options: Mapping[str, Any] | None = None) -> None:
        self.column = column
        self.values = OptionValues(column.options, options or {})
        self.host = column.runtime.host(self.values)
        self.requires = column.requires
        self.takes_threads = self.host.takes_threads
        self.min_snr_db = _floor(self.values)
        self.min_agreement = self.values[MIN_AGREEMENT]
        if column.runtime.shares_file and not column.precision:
            self.shared_file = column.format.name
        self.summary: Summary | None = None
        self.searched: tuple[Quantisable, Recipe] | None = None
        self._program: Program | StatefulProgram | None = None
        self._lowered: LoweredProgram | None = None
        self._session: FileSession | None = None
        self._notes: list[str] = []
        self._last_session_note = ""

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        """The remarks on the conversion, and then the runtime's, which can change as it runs."""
        of_runtime = self._session.note if self._session else self._last_session_note
        return tuple(filter(None, dict.fromkeys((*self._notes, of_runtime))))

    def note(self, text: str) -> None:
        self._notes.append(text)

    @property
    def settings(self) -> Settings:
        """What the loader is told."""
        return replace(self.column.runtime.settings(self.values), threads=self.threads)

    def start(self) -> None:
        self.host.boot(self.settings)  # Another process starts up while JAX is imported.
        super().start()
        self.host.start(self.settings)
        # No cell should be charged for importing the lowering and the format's passes.
        from jaxcross.converters.columns.graphs import pipeline_of

        pipeline_of(self.column, self.values)

    def lower(self, program: Program | StatefulProgram) -> LoweredProgram:
        """Lowers a program to a float graph, and keeps that for `hazards_met`."""
        from jaxcross.converters.columns.graphs import lower_program

        self._program, self._lowered = program, lower_program(self.column, self.values, program)
        for text in self._lowered.notes:
            self.note(text)
        return self._lowered

    def quantisable(self, program: Program | StatefulProgram) -> Quantisable:
        """Lowers a program, so that it can be written by any number of recipes."""
        from jaxcross.converters.columns.quantised import Quantisable

        assert self.column.precision
        return Quantisable.of(self.lower(program), self.column.precision)

    def recipe_for(self, floats: Quantisable) -> Recipe:
        """Returns the recipe that the option `recipe` gives a program, or else its default."""
        name = floats.lowered.program.name
        return self.values[RECIPE].of(name, self.column.stem, floats.default_recipe())

    def convert(self, program: Program | StatefulProgram, artifact_dir: Path) -> None:
        if self.column.precision:
            self._convert_quantised(program, artifact_dir)
            return

        def write(folder: Path) -> Sequence[str]:
            lowered = self.lower(program)
            lowered.write(lowered.joined.block, folder)
            return lowered.notes

        self._program, self._lowered = program, None
        if isinstance(program, StatefulProgram):  # Runtimes differ in how they hold state.
            write(artifact_dir)
        else:
            chosen = [self.values[option] for option in self.column.format.options]
            self.write_once(chosen, write, artifact_dir)

    def _convert_quantised(self, program: Program | StatefulProgram, folder: Path) -> None:
        floats, found = self.searched or (self.quantisable(program), None)
        recipe = found or self.recipe_for(floats)
        self.searched, self.summary = None, floats.write(recipe, folder)
        if count := self.summary.calibration_batches:
            self.note(f"Calibrated on {count} {'batches' if count > 1 else 'batch'}.")

    def load(self, artifact_dir: Path) -> FileSession:
        self.close()
        self._session = self.host.open(artifact_dir, self.settings)
        return self._session

    convert_stateful = convert
    load_stateful = load

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            self._last_session_note = session.note
            session.close()

    def hazards_met(self) -> list[HazardMet]:
        """Returns the runtime's hazards that the converted model can meet, and frees its graph."""
        hazards, found = self.column.runtime.restrictions(self.values).hazards, []
        if hazards and self._program:
            # There is no graph yet if another column wrote the file.
            found = (self._lowered or self.lower(self._program)).hazards_met(hazards)
        self._program = self._lowered = None
        return found

    def where(self, artifact_dir: Path) -> RunLocation | None:
        if not (read := self.column.runtime.where):
            return None
        found = read(artifact_dir, self.host.facts(self._session))
        return replace(found, emulated=True) if self.column.runtime.emulated() else found

    def summarize(self, error: BaseException) -> str | None:
        return self.column.runtime.cause(error) or remote_cause(error)

    # A plugin answers the next four for its class, but here the answers depend on the column.

    def missing(self) -> str | None:  # type: ignore[override]
        reasons = *(backend.missing() for backend in self.requires), self.host.missing()
        return "\n".join(filter(None, reasons)) or None

    def versions(self) -> dict[str, str]:  # type: ignore[override]
        return versions_of(self.requires) | self.host.versions()

    def announcement(self) -> str | None:  # type: ignore[override]
        return self.host.announcement()

    def options(self) -> dict[str, Option[Any]]:  # type: ignore[override]
        return dict(self.column.options)


def _floor(values: OptionValues) -> float | None:
    """Returns the signal-to-noise ratio that a lossy column must reach, or None if it is exact."""
    if MIN_SNR_DB.name in values.offered:
        return values[MIN_SNR_DB]
    lossy = (option for option in values.offered.values() if values[option] in option.lossy)
    return min((option.min_snr_db for option in lossy if option.min_snr_db), default=None)
