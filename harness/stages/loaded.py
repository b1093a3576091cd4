"""What a worker holds of the run: a row, with its trials and its reference."""

from __future__ import annotations

import functools
import pickle
import time
from dataclasses import dataclass, replace

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.matrix.specs import RowSpec
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.registry import examples
from jaxcross.harness.models.replay import replaying
from jaxcross.harness.models.trials import Trials
from jaxcross.harness.stages.handover import load_model
from jaxcross.harness.verdicts.reference import Reference

TRIALS_FILE = "trials.pickle"
REFERENCE_FILE = "reference.pickle"


@dataclass(frozen=True)
class LoadedRow:
    """A row that has been traced.

    Attributes:
        calibration_reads: Grows each time that a converter asks for the calibration batches.
    """

    model: FlatModel
    program: Program
    trials: Trials
    calibration_reads: list[None]

    @functools.cached_property
    def traced_once(self) -> tuple[Program, float]:
        """The program with one trace for all its converters, and the seconds which that took."""
        started = time.perf_counter()
        return replaying(self.program), time.perf_counter() - started


def registered_row(spec: RowSpec) -> Row:
    """The row as the registry has it, with its shape specs."""
    return next(row for row in examples()[spec.model.example].rows() if row.name == spec.registered)


def load_row(spec: RowSpec) -> LoadedRow:
    """A row's program and trials. Its cells in one worker get the same `Program` object."""
    return _load_row(spec, load_model(spec.model))


@functools.lru_cache(maxsize=1)
def _load_row(spec: RowSpec, model: FlatModel) -> LoadedRow:
    trials = load_trials(spec)
    reads: list[None] = []

    def calibration() -> list[Arrays]:
        reads.append(None)
        return [[x.copy() for x in batch] for batch in trials.calibration]

    program = replace(model.program(registered_row(spec)), calibration=calibration)
    return LoadedRow(model, program, trials, reads)


def load_trials(spec: RowSpec) -> Trials:
    """The trials that tracing the row drew."""
    trials: Trials = pickle.loads((spec.folder / TRIALS_FILE).read_bytes())
    return trials


def load_reference(spec: RowSpec) -> Reference:
    """JAX's outputs on the row's trials."""
    reference: Reference = pickle.loads((spec.folder / REFERENCE_FILE).read_bytes())
    return reference
