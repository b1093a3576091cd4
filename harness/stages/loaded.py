"""What a worker holds of the run: the model and the row that it worked on last."""

from __future__ import annotations

import functools
import pickle
import traceback
from dataclasses import dataclass, replace

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.catalog import loading
from jaxcross.harness.matrix.specs import ModelSpec, RowSpec
from jaxcross.harness.models import store
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.models.registry import examples
from jaxcross.harness.models.trials import Trials
from jaxcross.harness.verdicts.reference import Reference

MODEL_FILE = "model.pickle"
WEIGHTS_FILE = "weights.pickle"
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


def build_example(spec: ModelSpec) -> ModelHarness:
    """Calls the example's function."""
    loading.enter_home(spec.sources, spec.example)
    loading.seed_globals()
    return examples()[spec.example].build()


def save_model(model: FlatModel, spec: ModelSpec) -> None:
    """Keeps a model for every worker: whole if it can be pickled, and else its weights."""
    try:
        store.save(model.harness, spec.folder / MODEL_FILE)
        store.load(spec.folder / MODEL_FILE)
    except OSError:
        raise
    except Exception:
        print("Each worker builds this model again, since it cannot be pickled:")
        traceback.print_exc(limit=-1)
        (spec.folder / MODEL_FILE).unlink(missing_ok=True)
        store.save(model.weights, spec.folder / WEIGHTS_FILE)


@functools.lru_cache(maxsize=1)
def load_model(spec: ModelSpec) -> FlatModel:
    """The model that `save_model` kept."""
    return load_model_afresh(spec)


def load_model_afresh(spec: ModelSpec) -> FlatModel:
    """As `load_model`, as a worker would that had not seen the model yet."""
    if (spec.folder / MODEL_FILE).exists():
        loading.enter_home(spec.sources, spec.example)
        return FlatModel.of(store.load(spec.folder / MODEL_FILE))
    return replace(
        FlatModel.of(build_example(spec)), weights=store.load(spec.folder / WEIGHTS_FILE)
    )


def registered_row(spec: RowSpec) -> Row:
    """The row as the registry has it, with its shape specs."""
    return next(row for row in examples()[spec.model.example].rows() if row.name == spec.registered)


@functools.lru_cache(maxsize=1)
def load_row(spec: RowSpec) -> LoadedRow:
    """A row's program and trials. Its cells in one worker get the same `Program` object."""
    model, trials = load_model(spec.model), load_trials(spec)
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
