"""JAX's own work on a model: building it, tracing a row, and computing the row's reference."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.digests import digest_of
from jaxcross.harness.models import store
from jaxcross.harness.models.beyond import look_beyond
from jaxcross.harness.models.choice import Chooser
from jaxcross.harness.models.fingerprint import digest_arrays, fingerprint
from jaxcross.harness.models.flatten import FlatModel, leaf_paths
from jaxcross.harness.models.held_out import held_out
from jaxcross.harness.models.run import Original
from jaxcross.harness.models.scoring import takes_labels
from jaxcross.harness.models.sizes import memory_bound
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.models.trials import Batch, checked_calibration, outline_trials
from jaxcross.harness.tasks import executables, handover, loaded
from jaxcross.harness.tasks.identity import identify_model, identify_row
from jaxcross.harness.tasks.specs import BuiltModel, ModelSpec, RowSpec, TracedRow
from jaxcross.harness.tasks.stateful import row as stateful
from jaxcross.harness.tracebacks import is_users_file
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.harness.workers.child import provisional, stage

_OUTLINE_FILE = "outline.pickle"


def build(spec: ModelSpec, cache_dir: Path | None = None) -> BuiltModel:
    """Builds a model, restores its checkpoint, and keeps it for the other workers."""
    stage("building the model")
    with executables.kept_in(cache_dir):
        model, restored = handover.build_model(spec)
    traces = handover.traces_of(model, spec)
    handover.save_model(model, spec, traces)
    size = sum(weight.nbytes for weight in model.weights)
    digest = digest_arrays(model.weights)
    built = BuiltModel(size, digest, identity=identify_model(spec, model, digest, traces))
    return (
        replace(built, checkpoint_digest=restored.digest, notes=restored.notes)
        if restored
        else built
    )


def trace(spec: RowSpec) -> TracedRow:
    """Traces a row at its own, maybe symbolic, shapes and outlines its trials."""
    stage("tracing the model")
    if isinstance(model := handover.load_any(spec.model), FlatStateful):
        return stateful.trace(spec, model)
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
    shuffles = spec.lossy or spec.shuffles
    batches = _users_batches(model, program, spec.inputs, spec.folder, shuffles)
    outline = outline_trials(model, program, spec.seed, spec.trials, batches, memory_bound(jaxpr))
    outline = replace(outline, notes=(*outline.notes, *_unused_labels(model, batches)))
    store.save((outline, paths), spec.folder / _OUTLINE_FILE)
    labels = tuple(drafts[0].label(n) for n, drafts in enumerate(outline.drafts, 1))
    # What is still to be drawn follows from these, and from the weights.
    digest = summary.digest and digest_of(
        summary.digest,
        (program.name, program.polymorphic_shapes, program.constraints, program.input_paths),
        (paths, model.weight_paths, model.harness.rtol, model.harness.atol),
        (model.names(), program.given_names),
        (labels, outline.notes, outline.unchecked),
        (outline.entropy.hex(), model.harness.sample is None),
        digest_arrays(array for batch in outline.given() for array in batch),
    )
    files = tuple(filter(is_users_file, summary.files))
    identity = identify_row(spec, program, paths, jaxpr.out_avals, files)
    sizes = summary.operations, files, summary.constant_bytes
    return TracedRow(labels, digest, *sizes, identity, caches_lossy=not model.harness.metric)


def compute_reference(spec: RowSpec, cache_dir: Path | None = None) -> tuple[str, ...]:
    """Runs JAX on the trials and probes, keeps it all for the cells, and names the trials."""
    if isinstance(model := handover.load_any(spec.model), FlatStateful):
        return stateful.compute_reference(spec, model)
    outline, paths = store.load(spec.folder / _OUTLINE_FILE)
    chooser = Chooser(_original(model), model.program(loaded.registered_row(spec)), outline, stage)
    with executables.kept_in(cache_dir):
        trials = chooser.choose()
        reference = chooser.reference(paths)
        labels = tuple(trial.label for trial in trials.trials)
        if spec.lossy:
            loaded.keep_held_out(spec, *held_out(chooser, trials, reference, spec.tunes, stage))
        # The model is not to blame if it crashes or hangs on inputs so unlike its own.
        loaded.keep(spec, trials, reference)
        provisional(labels)
        loaded.keep_beyond(spec, look_beyond(chooser, reference, stage))
    return labels


@functools.lru_cache(maxsize=1)
def _original(model: FlatModel) -> Original:
    """One for all of a model's rows, which share the example's size at least."""
    return Original(model)


def with_calibration(
    model: FlatModel, program: Program, inputs: str | None, scratch: Path
) -> Program:
    """The program with the calibration batches that a run would give it, and no trial run."""
    given = _users_batches(model, program, inputs, scratch, shuffles=True)
    outline = outline_trials(model, program, 0, 1, given)
    batches = functools.cache(Chooser(Original(model), program, outline, stage).calibration)
    return replace(
        program,
        calibration=lambda: checked_calibration(model, batches()),
        real_calibration=bool(outline.calibration),
    )


def _users_batches(
    model: FlatModel, program: Program, location: str | None, scratch: Path, shuffles: bool
) -> list[Batch]:
    """Those of `--inputs`. Large ones are mapped from files in `scratch`."""
    if location is None:
        return []
    from jaxcross.harness.checkpoints.inputs import read_inputs

    rows = next((len(x) for x in model.inputs if x.ndim), 0)
    found = read_inputs(
        location,
        program.input_paths,
        program.input_specs,
        scratch,
        rows,
        model.names().inputs or (),
        functools.partial(_rows_are_samples, model) if shuffles else None,
    )
    return [Batch(*batch) for batch in found]


def _rows_are_samples(model: FlatModel, batch: Arrays, cut: Sequence[int]) -> bool:
    """Whether reordering a batch's rows at most reorders the model's outputs."""
    stage("running a batch of --inputs in two orders")
    count, run = len(batch[cut[0]]), _original(model).run
    order = np.roll(np.r_[0:count:2, 1:count:2], 1)
    before, after = run(batch), run([x[order] if i in cut else x for i, x in enumerate(batch)])

    def follows(own: Array, other: Array) -> bool:
        moved = [own.take(order, axis) for axis, size in enumerate(own.shape) if size == count]
        orders = (Reference.of([""], [("", [], [each])]) for each in (own, *moved))
        return any(not judge(each, [[other]]).fault for each in orders)

    return all(map(follows, before, after))


def _unused_labels(model: FlatModel, batches: Sequence[Batch]) -> Iterator[str]:
    metric = model.harness.metric
    if batches and batches[0].labels is not None and not (metric and takes_labels(metric)):
        cause = f"the metric {metric.title} takes none" if metric else "the model has no metric"
        yield (
            f"The labels among the inputs are not used, since {cause}. A metric such as "
            "jaxcross.metrics.top1_accuracy would judge lossy files by them."
        )
