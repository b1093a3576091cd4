"""JAX's look at a difference: is the model itself not repeatable, or is it rounding?"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax

from jaxcross.converters.base import Arrays
from jaxcross.harness.digests import digest_of
from jaxcross.harness.models import store
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.jaxprs.disturbed import disturbed_runs
from jaxcross.harness.models.run import jitted
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.tasks import loaded, threads
from jaxcross.harness.tasks.attempt import with_verdict
from jaxcross.harness.tasks.caveats import Doubts, caveat_of, doubts_file
from jaxcross.harness.tasks.cell import OUTPUTS_FILE
from jaxcross.harness.tasks.handover import load_any, load_model
from jaxcross.harness.tasks.specs import MIN_MODEL_SECONDS, CellSpec, RowSpec
from jaxcross.harness.tasks.stateful import review as stateful_review
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.rounding import DisturbedRuns
from jaxcross.harness.workers.child import stage
from jaxcross.reports.files import write_atomically
from jaxcross.reports.results import Caveat, CaveatKind, CellResult, Status


def review(spec: CellSpec, result: CellResult) -> CellResult:
    """The final result of a cell that differs from JAX in a trial or in a probe."""
    file = threads.doubts_file(spec)
    repeats: threads.Doubts | None = pickle.loads(file.read_bytes()) if file.exists() else None
    if repeats and repeats.trials_passed:
        result = replace(result, status=Status.PASS, message="")
    elif isinstance(model := load_any(spec.row.model), FlatStateful):
        result = stateful_review.review(spec, model, result)
    elif result.status is Status.MISMATCH:
        result = _trials(spec, result)
    if repeats and result.status is Status.PASS:
        result = _repeats(spec, repeats, result)
    if result.status is not Status.PASS:
        return replace(result, caveats=())
    caveats = [final for caveat in result.caveats for final in _caveat(spec, caveat)]
    return replace(result, caveats=tuple(caveats))


def _trials(spec: CellSpec, result: CellResult) -> CellResult:
    if difference := _unrepeatable(spec.row):
        message = (
            "JAX does not agree with itself on this model, so no converter can. Look for random "
            f"numbers or state that are not among its variables or inputs. {difference}"
        )
        return replace(
            result, status=Status.MODEL_ERROR, message=message, accuracy=None, worst_elements=()
        )
    if result.accuracy and result.accuracy.min_snr_db is not None:
        return result
    reference: Reference
    outputs: Sequence[Arrays]
    reference, outputs = store.load(spec.folder / OUTPUTS_FILE)
    disturbed = functools.partial(_disturbed, spec.row, reference, spec.timeout)
    return with_verdict(result, judge(reference, outputs, disturbed=disturbed))


def _repeats(spec: CellSpec, doubts: threads.Doubts, result: CellResult) -> CellResult:
    """Other threads may sum in another order, and that is rounding. A race is not."""
    for difference in doubts.differences:
        assert difference.doubted is not None
        reference, outputs = difference.doubted
        model = replace(spec.row.model, entry=reference.trials[0].entry or spec.row.model.entry)
        row = replace(spec.row, model=model)
        disturbed = functools.partial(_disturbed, row, reference, spec.timeout)
        verdict = judge(reference, [outputs], disturbed=disturbed)
        if verdict.fault:
            return with_verdict(result, replace(verdict, fault=difference.opening + verdict.fault))
    return result


def _caveat(spec: CellSpec, caveat: Caveat) -> Iterator[Caveat]:
    """What is left of a caveat once rounding is allowed for."""
    file = doubts_file(spec, caveat.kind)
    if not file.exists():
        yield caveat
        return
    doubts: Doubts = pickle.loads(file.read_bytes())
    row = replace(spec.row, generic=caveat.kind == CaveatKind.WEIGHTS)
    for index, outputs in doubts.outputs.items():
        reference = loaded.load_beyond(spec.row).references[caveat.kind].only([index])
        disturbed = functools.partial(_disturbed, row, reference, spec.timeout)
        verdict = judge(reference, [outputs], disturbed=disturbed)
        if verdict.fault:
            yield caveat_of(caveat.kind, doubts.opening, "\n".join([verdict.fault, *verdict.notes]))
            return
    if doubts.otherwise:
        yield caveat_of(caveat.kind, doubts.opening, doubts.otherwise)


def _disturbed(row: RowSpec, reference: Reference, limit: float, index: int) -> DisturbedRuns:
    """The runs on one trial, which are kept for the row's other cells."""
    trial = reference.trials[index]
    file = row.folder / f"disturbed-{digest_of(trial.label, row.generic)}.pickle"
    if file.exists():
        kept: DisturbedRuns = pickle.loads(file.read_bytes())
        return kept
    stage(f"running {trial.label} with its roundings disturbed", max(limit, MIN_MODEL_SECONDS))
    own = load_model(row.model)
    model = loaded.load_row(row).model if row.generic else own
    # Weights are arguments of what is compiled, and constants are part of it.
    program = model if row.generic and loaded.load_beyond(row).constants else own
    runs = _compiled(program)([*model.weights, *trial.inputs])
    write_atomically(file, pickle.dumps(runs))
    return runs


@functools.lru_cache(maxsize=1)
def _compiled(model: FlatModel) -> Callable[[Sequence[Any]], DisturbedRuns]:
    split = len(model.weights)
    return disturbed_runs(lambda *flat: model.apply(flat[:split], *flat[split:]))


@functools.cache
def _unrepeatable(row: RowSpec) -> str | None:
    """How JAX in this process, which is not the reference's, differs from the reference."""
    stage("running the model again")
    reference = loaded.load_reference(row).only([0])
    model = load_model(row.model)
    # Traced twice, as by a converter that follows the reference in one worker.
    jax.eval_shape(lambda *inputs: model.apply(model.weights, *inputs), *model.inputs)
    fault = judge(reference, [jitted(model)(reference.trials[0].inputs)]).fault
    return fault and fault.splitlines()[0].replace("the converted model", "a second run")
