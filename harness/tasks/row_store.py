"""A row's reference, as one worker saves it and the others load it."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.registry import is_built_in
from jaxcross.converters.shared_files import SharedFiles
from jaxcross.converters.stateful import PLAIN, StatefulProgram
from jaxcross.harness.catalog.registry import examples
from jaxcross.harness.models import store
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.replay import replaying
from jaxcross.harness.models.runs.extra_checks import ExtraChecks
from jaxcross.harness.models.runs.reference import RowReference, with_calibration
from jaxcross.harness.tasks.conversion import Conversion
from jaxcross.harness.tasks.emulation import EmulatedSession, Progress
from jaxcross.harness.tasks.model_store import load_model
from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.verdicts.runs import Run
from jaxcross.reports import words

_REFERENCE_FILE = "reference.pickle"
_CALIBRATION_FILE = "calibration.pickle"
_EXTRA_CHECKS_FILE = "extra_checks.pickle"


@dataclass
class CalibrationRuns:
    """Loads a row's calibration runs afresh for each converter, and notes that one has asked."""

    file: Path
    was_read: bool = False

    def __call__(self) -> Sequence[Run]:
        self.was_read = True
        runs: Sequence[Run] = store.load(self.file)
        return runs


@dataclass(frozen=True)
class LoadedRow:
    """A row whose reference has been computed."""

    spec: RowSpec
    model: Model
    program: StatefulProgram
    reference: RowReference
    extra: ExtraChecks
    calibration: CalibrationRuns

    def conversion(self, column: ColumnSpec, converter: Converter) -> tuple[Conversion, float]:
        """A column's conversion, and the seconds of a trace that it shares with other columns."""
        program, tracing = self.program, 0.0
        if program.is_plain and column.sharers > 1:
            folder = self.spec.folder / ("generic" if self.spec.generic else "own")
            converter.shared_files = SharedFiles(folder, column.sharers)
        if program.is_plain and is_built_in(column.name) and not converter.patches_jax:
            program, tracing = self._traced_once
        another = functools.partial(make_converter, column)
        if not (isinstance(converter, ColumnConverter) and converter.column.runtime.emulated()):
            return Conversion(converter, program, another), tracing
        runs = [*self.reference.trials.runs]
        if converter.min_snr_db is not None:
            runs += (*self.reference.further, *self.reference.long)
        name, calls = words.place(self.spec.name, column.name), sum(len(r.steps) for r in runs)
        wrap = functools.partial(EmulatedSession, Progress(name, calls))
        return Conversion(converter, program, another, wrap), tracing

    @functools.cached_property
    def _traced_once(self) -> tuple[StatefulProgram, float]:
        started = time.perf_counter()
        entries = {PLAIN: replaying(self.program.entries[PLAIN])}
        return replace(self.program, entries=entries), time.perf_counter() - started


def registered_row(spec: RowSpec) -> Row:
    """The row as the registry has it, with its shape specs."""
    return next(row for row in examples()[spec.model.example].rows() if row.name == spec.registered)


def load_row(spec: RowSpec) -> LoadedRow:
    """A row's model and reference. Its cells in one worker get the same `Program` objects."""
    return _load_row(replace(spec, entry=PLAIN, focus=None), load_model(spec.model))


@functools.lru_cache(maxsize=2)
def _load_row(spec: RowSpec, model: Model) -> LoadedRow:
    reference: RowReference = store.load(spec.folder / _REFERENCE_FILE)
    extra: ExtraChecks = store.load(spec.folder / _EXTRA_CHECKS_FILE)
    if spec.generic:
        model = extra.generic.applied_to(model)
    calibration = CalibrationRuns(spec.folder / _CALIBRATION_FILE)
    program = model.program(registered_row(spec))
    program = with_calibration(model, program, calibration, reference.real_calibration)
    return LoadedRow(spec, model, program, reference, extra, calibration)


def save_reference(spec: RowSpec, reference: RowReference, calibration: Sequence[Run]) -> None:
    """Saves all that a row's cells need. The row has no extra checks until `save_extra_checks`."""
    store.save(calibration, spec.folder / _CALIBRATION_FILE)
    store.save(ExtraChecks(), spec.folder / _EXTRA_CHECKS_FILE)
    store.save(reference, spec.folder / _REFERENCE_FILE)


def save_extra_checks(spec: RowSpec, extra: ExtraChecks) -> None:
    """Saves a row's probes and generic weights, whole or not at all."""
    file = spec.folder / _EXTRA_CHECKS_FILE
    store.save(extra, file.with_suffix(".partial"))  # The file of its arrays keeps its name.
    file.with_suffix(".partial").rename(file)
