"""JAX's look at a difference: is the model itself not repeatable, or is it rounding?"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

import jax

from jaxcross.harness.models import store
from jaxcross.harness.models.jax_function import JaxFunction
from jaxcross.harness.tasks.attempt import with_verdict
from jaxcross.harness.tasks.reruns import Disturbances, drifts_like_jax
from jaxcross.harness.tasks.row_store import load_row
from jaxcross.harness.tasks.specs import CellSpec, Check, CheckedCell, Doubt, RowSpec
from jaxcross.harness.verdicts.judge import Verdict, judge
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Caveat, CellResult, Fault, FaultKind, Status

# An initial state of zeros may hide a random factor, so later calls are repeated too.
_REPEATED_WITH_STATE = 4


def review(spec: CellSpec, checked: CheckedCell) -> CellResult:
    """The final result of a cell that differs from JAX in a trial, on threads or in a probe."""
    result = replace(checked.result, status=Status.PASS, message="", fault=None)
    for doubt in checked.doubts:
        if doubt.check is Check.TRIALS:
            result = _trials(spec, checked.result, doubt)
        elif doubt.check is Check.THREADS and result.status is Status.PASS:
            result = _threads(spec, result, doubt)
    if result.status is not Status.PASS:
        return replace(result, caveats=())
    doubts = {str(doubt.check): doubt for doubt in checked.doubts}
    caveats = [
        kept
        for caveat in result.caveats
        for kept in (_caveat(spec, doubts[caveat.kind]) if caveat.kind in doubts else [caveat])
    ]
    return replace(result, caveats=tuple(caveats))


def _trials(spec: CellSpec, result: CellResult, doubt: Doubt) -> CellResult:
    if fault := _unrepeatable(spec.row):
        message = (
            "JAX does not agree with itself on this model, so no converter can. Look for random "
            f"numbers or state that are not among its variables or inputs. {fault.message}"
        )
        result = replace(result, fault=None, accuracy=None, worst_elements=())
        return replace(result, status=Status.MODEL_ERROR, message=message)
    if doubt.is_lossy:
        return result  # A lossy file's differences are no rounding.
    runs, *single_calls = store.load(doubt.file)
    if single_calls:
        return with_verdict(result, _with_state(spec, runs, single_calls[0]))
    return with_verdict(result, runs.verdict(Disturbances(spec.row, spec.timeout)))


def _with_state(spec: CellSpec, runs: Replayed, single_calls: Replayed) -> Verdict:
    """Judges each call from JAX's state, as a plain trial, and then the error that built up."""
    disturb = Disturbances(spec.row, spec.timeout)
    alone = single_calls.verdict(disturb)
    if alone.fault:
        remark = "This one step is wrong: it differs even when given JAX's state."
        return replace(alone, fault=_remarked(alone.fault, remark))
    left = runs.only(lambda run, replay: not drifts_like_jax(spec, runs.suite, run, replay))
    if not left.replays:
        accuracy = runs.verdict().accuracy
        ratio = accuracy.error_ratio or 0 if accuracy else 0
        size = f"up to {ratio:.3g} times the default tolerance"
        return Verdict(
            None, accuracy, (f"Rounding: {size}. JAX's own roundings move it about as far.",)
        )
    verdict = left.verdict(disturb)
    if not verdict.fault:
        return verdict
    worst = alone.accuracy.error_ratio or 0 if alone.accuracy else 0
    remark = (
        "An error grew from call to call. Given JAX's state, no call up to this one is off by "
        f"more than {worst:.2g} times the tolerance."
    )
    return replace(verdict, fault=replace(_remarked(verdict.fault, remark), kind=FaultKind.DRIFT))


def _remarked(fault: Fault, remark: str) -> Fault:
    return replace(fault, remarks=(*fault.remarks, remark))


def _threads(spec: CellSpec, result: CellResult, doubt: Doubt) -> CellResult:
    """Other threads may sum in another order, and that is rounding. A race is not."""
    (replayed,) = store.load(doubt.file)
    verdict = replayed.verdict(Disturbances(spec.row, spec.timeout))
    if not verdict.fault:
        return result
    return replace(with_verdict(result, verdict), message=doubt.opening + verdict.message)


def _caveat(spec: CellSpec, doubt: Doubt) -> Iterator[Caveat]:
    """Yields what is left of a caveat once rounding is allowed for."""
    disturb = Disturbances(replace(spec.row, generic=doubt.check is Check.WEIGHTS), spec.timeout)
    for replayed in store.load(doubt.file):
        if (verdict := replayed.verdict(disturb)).fault:
            message = doubt.opening + "\n".join([verdict.message, *verdict.notes])
            yield Caveat(doubt.check.value, message, verdict.fault)
            return
    if doubt.otherwise:
        yield doubt.otherwise


@functools.cache
def _unrepeatable(spec: RowSpec) -> Fault | None:
    """How JAX in this process, which is not the reference's, differs from the reference."""
    stage("running the model again")
    row = load_row(spec)
    trials, count = row.reference.trials, _REPEATED_WITH_STATE if row.model.state else 1
    for entry, model in row.model.entries.items():
        # Traced twice, as by a converter that follows the reference in one worker.
        jax.eval_shape(functools.partial(model.apply, model.weights), *model.inputs)
        function = JaxFunction(model)
        for run, index in list(trials.calls(entry))[:count]:
            reference = replace(
                trials.flat_reference(run.single_call(index)), subject="a second run"
            )
            if fault := judge(reference, [function.run(reference.trials[0].inputs)]).fault:
                return replace(fault, remarks=())
    return None
