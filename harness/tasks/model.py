"""JAX's own work on a model: building it, tracing a row, and computing the row's reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import jax

from jaxcross.converters.program import Program
from jaxcross.converters.stateful import PLAIN, StatefulProgram
from jaxcross.harness.digests import digest_of
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models import store
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.fingerprint import digest_arrays, fingerprint
from jaxcross.harness.models.flatten import leaf_paths
from jaxcross.harness.models.runs.extra_checks import extra_checks
from jaxcross.harness.models.runs.held_out import with_held_out
from jaxcross.harness.models.runs.recording import Recorder, digest_calls
from jaxcross.harness.models.runs.reference import RecordedTrials, row_reference, trial_labels
from jaxcross.harness.models.runs.script_choice import script_for
from jaxcross.harness.models.runs.scripts import Script
from jaxcross.harness.models.trials import Outline
from jaxcross.harness.tasks import executables, model_store, row_store
from jaxcross.harness.tasks.identity import identify_model, identify_row, signature_of
from jaxcross.harness.tasks.outlining import given_batches, outlines_of
from jaxcross.harness.tasks.specs import BuiltModel, ModelSpec, RowSpec, TracedRow
from jaxcross.harness.tracebacks import is_users_file
from jaxcross.harness.workers.child import provisional, stage

_PLAN_FILE = "plan.pickle"


def build(spec: ModelSpec, cache_dir: Path | None = None) -> BuiltModel:
    """Builds a model, restores its checkpoint, and keeps it for the other workers."""
    stage("building the model")
    with executables.kept_in(cache_dir):
        model, restored = model_store.build_model(spec)
    traces = model_store.traces_of(model, spec)
    model_store.save_model(model, spec, traces)
    size = sum(weight.nbytes for weight in model.weights)
    digest = digest_arrays(model.weights)
    built = BuiltModel(size, digest, identity=identify_model(spec, model, digest, traces))
    if restored is None:
        return built
    return replace(built, checkpoint_digest=restored.digest, notes=restored.notes)


def trace(spec: RowSpec) -> TracedRow:
    """Traces a row's entry points at their own, maybe symbolic, shapes and outlines its trials."""
    stage("tracing the model")
    model = model_store.load_model(spec.model)
    if not model.is_plain and spec.registered != spec.model.example:
        raise UsageError(
            f"{spec.model.example} is stateful, and takes no variants. Each entry point has its "
            "own `polymorphic_shapes`."
        )
    program, traces, paths = model.program(row_store.registered_row(spec)), {}, {}
    for name, entry in program.entries.items():
        traces[name], paths[name] = _trace_entry(model, name, entry)
    if not (model.state or any(paths.values())):
        raise ValueError("The model returns no array, so there is nothing to compare.")
    batches = given_batches(model, program, spec.inputs, spec.folder, spec.lossy or spec.shuffles)
    plan = _RowPlan(paths, outlines_of(model, program, spec.seed, spec.trials, batches, traces))
    if model.scenario:
        plan = replace(plan, recorded=RecordedTrials.of(_script(spec, model, program, plan)))
    store.save(plan, spec.folder / _PLAN_FILE)
    return _summary(spec, model, program, plan, traces)


def _summary(
    spec: RowSpec, model: Model, program: StatefulProgram, plan: _RowPlan, traces: Mapping[str, Any]
) -> TracedRow:
    prints = list(map(fingerprint, traces.values()))
    digests = [each.digest for each in prints]
    files = tuple({file: None for each in prints for file in each.files if is_users_file(file)})
    return TracedRow(
        plan.labels(model, spec.trials),
        digest_of(digests, _digest(spec, model, program, plan)) if all(digests) else None,
        sum(each.operations for each in prints),
        files,
        sum(each.constant_bytes for each in prints),
        identify_row(spec, signature_of(model, program, plan.paths, traces), files),
        caches_lossy=not (model.harness.metric or model.scenario),
    )


def compute_reference(spec: RowSpec, cache_dir: Path | None = None) -> tuple[str, ...]:
    """Runs JAX on the trials and probes, keeps it all for the cells, and names the trials."""
    model = model_store.load_model(spec.model)
    plan: _RowPlan = store.load(spec.folder / _PLAN_FILE)
    script = _script(spec, model, model.program(row_store.registered_row(spec)), plan)
    with executables.kept_in(cache_dir):
        recorded = plan.recorded or RecordedTrials.of(script)
        calibration = script.calibration() if spec.calibrates else []
        reference = row_reference(script, recorded, calibration, plan.paths)
        if spec.lossy:
            reference = with_held_out(script, reference, calibration, spec.tunes)
        row_store.save_reference(spec, reference, calibration)
        # The model is not to blame if it crashes or hangs on inputs so unlike its own.
        provisional(labels := trial_labels(recorded.runs))
        row_store.save_extra_checks(spec, extra_checks(script.recorder, reference))
    return labels


@dataclass(frozen=True)
class _RowPlan:
    """What tracing a row leaves for computing its reference.

    Attributes:
        paths: The paths of each entry point's own outputs.
        recorded: A scenario's trials. No digest covers its code, so it is run when the row is
            traced, and the cache is keyed on the calls that it made.
    """

    paths: Mapping[str, Sequence[str]]
    outlines: Mapping[str, Outline]
    recorded: RecordedTrials | None = None

    def labels(self, model: Model, count: int) -> tuple[str, ...]:
        """The trials' labels, as far as they are known before JAX has run."""
        if self.recorded:
            return trial_labels(self.recorded.runs)
        if model.is_plain:
            return self.outlines[PLAIN].labels
        return tuple(f"trial {number}" for number in range(1, count + 1))


def _trace_entry(model: Model, name: str, program: Program) -> tuple[Any, list[str]]:
    """An entry point's jaxpr, and the paths of its own outputs, from one trace."""
    entry, paths = model.entries[name], list[str]()

    def traced(weights: list[jax.Array], *inputs: jax.Array) -> list[jax.Array]:
        returned = entry.structured(weights, *inputs)
        paths.extend(leaf_paths("output", model.own_result(returned)))
        return entry.flat_outputs(returned)

    return jax.make_jaxpr(traced)(model.weights, *program.input_specs), paths


def _script(spec: RowSpec, model: Model, program: StatefulProgram, plan: _RowPlan) -> Script:
    recorder = Recorder(model, program, plan.outlines, stage, spec.clients_only, spec.lossy_only)
    return script_for(recorder, spec.seed, spec.trials)


def _digest(spec: RowSpec, model: Model, program: StatefulProgram, plan: _RowPlan) -> str:
    """Covers the row but for its traces. What is still to be drawn follows from all this."""
    entries = [
        (
            (name, each.name, each.polymorphic_shapes, each.constraints, each.input_paths),
            (plan.paths[name], each.names(), model.entries[name].harness.sample is None),
            (outline.labels, outline.notes, outline.unchecked, outline.entropy.hex()),
            digest_arrays(array for batch in outline.given() for array in batch),
        )
        for (name, each), outline in zip(
            program.entries.items(), plan.outlines.values(), strict=True
        )
    ]
    calls = [digest_calls(run.steps) for run in plan.recorded.runs] if plan.recorded else None
    harness = model.harness
    tokenizer = model.language.tokenizer if model.language else None
    limits = harness.rtol, harness.atol
    return digest_of(
        entries, calls, spec.trials, model.weight_paths, *limits, tokenizer and astuple(tokenizer)
    )
