"""JAX's own work on a model: building it, tracing a row, and computing the row's reference."""

from __future__ import annotations

import functools
import json
import pickle
from dataclasses import replace
from pathlib import Path

import jax

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.digests import digest_of
from jaxcross.harness.models.beyond import look_beyond
from jaxcross.harness.models.choice import Chooser
from jaxcross.harness.models.fingerprint import digest_arrays, fingerprint
from jaxcross.harness.models.flatten import FlatModel, leaf_paths
from jaxcross.harness.models.run import Original
from jaxcross.harness.models.sizes import memory_bound
from jaxcross.harness.models.trials import outline_trials
from jaxcross.harness.tasks import executables, handover, loaded
from jaxcross.harness.tasks.identity import identify_model, identify_row
from jaxcross.harness.tasks.specs import BuiltModel, ModelSpec, RowSpec, TracedRow
from jaxcross.harness.tracebacks import is_users_file
from jaxcross.harness.workers.child import stage

_OUTLINE_FILE = "outline.pickle"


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
    """Traces a row at its own, maybe symbolic, shapes and outlines its trials."""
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
    batches = _users_batches(spec, program)
    outline = outline_trials(model, program, spec.seed, spec.trials, batches, memory_bound(jaxpr))
    (spec.folder / _OUTLINE_FILE).write_bytes(pickle.dumps((outline, paths)))
    labels = tuple(drafts[0].label(n) for n, drafts in enumerate(outline.drafts, 1))
    # What is still to be drawn follows from these, and from the weights.
    digest = summary.digest and digest_of(
        summary.digest,
        (program.name, program.polymorphic_shapes, program.constraints, program.input_paths),
        (paths, model.weight_paths, model.harness.rtol, model.harness.atol),
        (model.names(), program.given_names),
        (labels, outline.notes, outline.entropy.hex(), model.harness.sample is None),
        digest_arrays(array for batch in outline.given() for array in batch),
    )
    files = tuple(filter(is_users_file, summary.files))
    identity = identify_row(spec, program, paths, jaxpr.out_avals, files)
    return TracedRow(labels, digest, summary.operations, files, summary.constant_bytes, identity)


def compute_reference(spec: RowSpec, cache_dir: Path | None = None) -> tuple[str, ...]:
    """Runs JAX on the trials and probes, keeps it all for the cells, and names the trials."""
    model = handover.load_model(spec.model)
    outline, paths = pickle.loads((spec.folder / _OUTLINE_FILE).read_bytes())
    chooser = Chooser(_original(model), model.program(loaded.registered_row(spec)), outline, stage)
    with executables.kept_in(cache_dir):
        trials = chooser.choose()
        reference = chooser.reference(paths)
        labels = tuple(trial.label for trial in trials.trials)
        # The model is not to blame if it crashes or hangs on inputs so unlike its own.
        loaded.keep(spec, trials, reference)
        spec.labels_file.write_text(json.dumps(labels))
        loaded.keep_beyond(spec, look_beyond(chooser, reference, stage))
    return labels


@functools.lru_cache(maxsize=1)
def _original(model: FlatModel) -> Original:
    """One for all of a model's rows, which share the example's size at least."""
    return Original(model)


def _users_batches(spec: RowSpec, program: Program) -> list[Arrays]:
    if spec.inputs is None:
        return []
    from jaxcross.harness.checkpoints.inputs import read_inputs

    return read_inputs(spec.inputs, program.input_paths, program.input_specs)
