"""What a worker holds of the run: a row, with its trials and its reference."""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.converters.base import Arrays, Converter
from jaxcross.converters.program import Program
from jaxcross.converters.registry import is_built_in
from jaxcross.converters.shelf import Shelf
from jaxcross.harness.catalog.registry import examples
from jaxcross.harness.models import store
from jaxcross.harness.models.beyond import Beyond
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.replay import replaying
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.models.trials import Trial, Trials, checked_calibration
from jaxcross.harness.tasks.handover import load_any, load_model
from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.reports.results import CaveatKind

_TRIALS_FILE = "trials.pickle"
_REFERENCE_FILE = "reference.pickle"
_HELD_OUT_FILE = "held_out.pickle"
_BEYOND_FILE = "beyond.pickle"


@dataclass(frozen=True)
class LoadedRow:
    """A row whose reference has been computed.

    Attributes:
        calibration_reads: Grows each time that a converter asks for the calibration batches.
        shelf: Where the columns that start from one file keep it.
    """

    model: FlatModel
    program: Program
    trials: Trials
    calibration_reads: list[None]
    shelf: Path

    def program_for(self, column: ColumnSpec, converter: Converter) -> tuple[Program, float]:
        """The program, and the seconds of a trace that it shares with other converters."""
        if column.sharers > 1:
            converter.shelf = Shelf(self.shelf, column.sharers)
        only_traces = is_built_in(column.name) and not converter.patches_jax
        return self._traced_once if only_traces else (self.program, 0.0)

    @functools.cached_property
    def _traced_once(self) -> tuple[Program, float]:
        started = time.perf_counter()
        return replaying(self.program), time.perf_counter() - started


def registered_row(spec: RowSpec) -> Row:
    """The row as the registry has it, with its shape specs."""
    whole = load_any(replace(spec.model, entry=None))
    if spec.model.entry and isinstance(whole, FlatStateful):
        return whole.row(spec.registered, spec.model.entry)
    return next(row for row in examples()[spec.model.example].rows() if row.name == spec.registered)


def load_row(spec: RowSpec) -> LoadedRow:
    """A row's program and trials. Its cells in one worker get the same `Program` object."""
    return _load_row(spec, load_model(spec.model))


@functools.lru_cache(maxsize=2)
def _load_row(spec: RowSpec, model: FlatModel) -> LoadedRow:
    trials = load_trials(spec)
    if spec.generic:
        model = load_beyond(spec).generic_model(model)
    if spec.focus:
        probes = load_beyond(spec).references[
            CaveatKind.WEIGHTS if spec.generic else CaveatKind.PROBE
        ]
        focus = [
            Trial(t.label, list(t.inputs), drawn=True)
            for t in probes.trials
            if t.label == spec.focus
        ]
        trials = replace(trials, trials=focus)
    reads: list[None] = []

    def calibration() -> list[Arrays]:
        reads.append(None)
        return checked_calibration(model, load_trials(spec).calibration)  # Its own copy.

    program = model.program(registered_row(spec))
    program = replace(program, calibration=calibration, real_calibration=trials.real_calibration)
    return LoadedRow(
        model, program, trials, reads, spec.folder / ("generic" if spec.generic else "own")
    )


def keep(spec: RowSpec, trials: Trials, reference: Reference) -> None:
    """Leaves a row's trials and JAX's outputs for every worker."""
    store.save(trials, spec.folder / _TRIALS_FILE)
    store.save(reference, spec.folder / _REFERENCE_FILE)


def keep_held_out(spec: RowSpec, verdict: list[Expectation], tuning: list[Expectation]) -> None:
    """Likewise the further batches of lossy cells."""
    store.save((verdict, tuning), spec.folder / _HELD_OUT_FILE)


def load_held_out(spec: RowSpec) -> tuple[list[Expectation], list[Expectation]]:
    """Those for the verdict, and those for tuning."""
    file = spec.folder / _HELD_OUT_FILE
    found: tuple[list[Expectation], list[Expectation]] = (
        store.load(file) if file.exists() else ([], [])
    )
    return found


def keep_beyond(spec: RowSpec, beyond: Beyond) -> None:
    """Likewise its probes and generic weights."""
    partial = (spec.folder / _BEYOND_FILE).with_suffix(".partial")  # Its arrays keep their name.
    store.save(beyond, partial)
    partial.rename(spec.folder / _BEYOND_FILE)


def is_kept(spec: RowSpec) -> bool:
    """Whether JAX has run the row here. It has not if the cache had all its cells."""
    return spec.is_stateful or (spec.folder / _REFERENCE_FILE).exists()


def load_trials(spec: RowSpec) -> Trials:
    """The row's trials."""
    trials: Trials = store.load(spec.folder / _TRIALS_FILE)
    return trials


def load_reference(spec: RowSpec) -> Reference:
    """JAX's outputs on the row's trials."""
    reference: Reference = store.load(spec.folder / _REFERENCE_FILE)
    return reference


def load_beyond(spec: RowSpec) -> Beyond:
    """The row's probes and generic weights, with JAX's outputs. None if JAX did not end them."""
    file = spec.folder / _BEYOND_FILE
    beyond: Beyond = store.load(file) if file.exists() else Beyond()
    return beyond
