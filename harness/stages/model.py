"""JAX's own work on a model: building it, tracing a row, and computing the row's reference."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import jax

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.digests import digest_of
from jaxcross.harness.matrix import executables
from jaxcross.harness.matrix.specs import BuiltModel, ModelSpec, RowSpec, TracedRow
from jaxcross.harness.models.fingerprint import digest_arrays, fingerprint
from jaxcross.harness.models.flatten import FlatModel, leaf_paths
from jaxcross.harness.models.run import jitted
from jaxcross.harness.models.trials import draw_trials
from jaxcross.harness.stages import handover, loaded
from jaxcross.harness.stages.identity import identify_model, identify_row
from jaxcross.harness.tracebacks import is_users_file
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.workers.child import stage

_PATHS_FILE = "paths.pickle"


def build(spec: ModelSpec, cache_dir: Path | None = None) -> BuiltModel:
    """Builds a model, restores its checkpoint, and keeps it for the other workers."""
    stage("building the model")
    with executables.kept_in(cache_dir):
        model, restored = handover.build_model(spec)
    handover.save_model(model, spec)
    size = sum(weight.nbytes for weight in model.weights)
    digest = digest_arrays(model.weights)
    built = BuiltModel(size, digest, identity=identify_model(spec, model, digest))
    return (
        replace(built, checkpoint_digest=restored.digest, notes=restored.notes)
        if restored
        else built
    )


def trace(spec: RowSpec) -> TracedRow:
    """Traces a row at its own, maybe symbolic, shapes and draws its trials."""
    stage("tracing the model")
    model = handover.load_model(spec.model)
    program = model.program(loaded.registered_row(spec))
    paths: list[str] = []

    def traced(weights: list[jax.Array], *inputs: jax.Array) -> list[jax.Array]:
        outputs = model.structured(weights, *inputs)
        paths.extend(leaf_paths("output", outputs))
        return model.flat_outputs(outputs)

    jaxpr = jax.make_jaxpr(traced)(model.weights, *program.input_specs)
    summary = fingerprint(jaxpr)
    if not paths:
        raise ValueError("The model returns no array, so there is nothing to compare.")
    trials = draw_trials(model, program, spec.seed, spec.trials, _users_batches(spec, program))
    (spec.folder / loaded.TRIALS_FILE).write_bytes(pickle.dumps(trials))
    (spec.folder / _PATHS_FILE).write_bytes(pickle.dumps(paths))
    labels = tuple(trial.label for trial in trials.trials)
    batches = [*(trial.inputs for trial in trials.trials), *trials.calibration]
    digest = summary.digest and digest_of(
        summary.digest,
        (program.name, program.polymorphic_shapes, program.constraints, program.input_paths),
        (paths, labels, trials.notes, model.harness.rtol, model.harness.atol),
        digest_arrays(array for batch in batches for array in batch),
    )
    files = tuple(filter(is_users_file, summary.files))
    identity = identify_row(spec, program, paths, jaxpr.out_avals, files)
    return TracedRow(labels, digest, summary.operations, files, summary.constant_bytes, identity)


def compute_reference(spec: RowSpec, cache_dir: Path | None = None) -> None:
    """Runs JAX on each trial, and keeps the outputs for the row's cells."""
    model = handover.load_model(spec.model)
    harness, run = model.harness, _compiled(model)
    runs = []
    for trial in loaded.load_trials(spec).trials:
        stage(f"running {trial.label}")
        try:
            with executables.kept_in(cache_dir):
                runs.append((trial.label, trial.inputs, run(trial.inputs)))
        except Exception as error:
            if runs and loaded.registered_row(spec).shapes:
                error.add_note("If that size is not valid, add `polymorphic_constraints`.")
            error.add_note(f"This was in {trial.label}.")
            raise
    paths = pickle.loads((spec.folder / _PATHS_FILE).read_bytes())
    reference = Reference.of(paths, runs, harness.rtol, harness.atol)
    (spec.folder / loaded.REFERENCE_FILE).write_bytes(pickle.dumps(reference))


@functools.lru_cache(maxsize=1)
def _compiled(model: FlatModel) -> Callable[[Arrays], Arrays]:
    """One function for all of a model's rows, which share the example's size at least."""
    return jitted(model)


def _users_batches(spec: RowSpec, program: Program) -> list[Arrays]:
    if spec.inputs is None:
        return []
    from jaxcross.harness.checkpoints.inputs import read_inputs

    return read_inputs(spec.inputs, program.input_paths, program.input_specs)
