"""The second opinion on a stateful run: JAX replays it in float64 and, if need be, disturbed."""

from __future__ import annotations

import functools
import pickle
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from jaxcross.harness.models import store
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.jaxprs.disturbed import disturbed_runs
from jaxcross.harness.models.jaxprs.doubled import in_doubles
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.tasks.specs import MIN_MODEL_SECONDS, CellSpec, RowSpec
from jaxcross.harness.tasks.stateful import row
from jaxcross.harness.tasks.stateful.cell import DOUBTS_FILE, Doubted
from jaxcross.harness.verdicts import drift, steps
from jaxcross.harness.verdicts.history import History
from jaxcross.harness.verdicts.rounding import DisturbedRuns
from jaxcross.harness.workers.child import stage
from jaxcross.reports.files import write_atomically
from jaxcross.reports.results import CellResult, Status


def review(spec: CellSpec, model: FlatStateful, result: CellResult) -> CellResult:
    """The final result of a cell that differs from JAX."""
    runs, doubts = row.load_runs(spec.row), list[Doubted](store.load(spec.folder / DOUBTS_FILE))
    for doubt in doubts:
        run = runs.trials[doubt.trial]
        limit = max(spec.timeout, MIN_MODEL_SECONDS)
        stage(f"running trial {doubt.trial + 1} in float64", limit)
        own = _own_drift(spec.row, model, doubt.trial)
        found = own and drift.drifts(runs.rules, run, doubt.found)
        if own and found and drift.is_like_jax(found, own):
            continue
        disturbed = _Disturbed(model, run, limit)
        for index, verdict in enumerate(
            steps.step_verdicts(runs.rules, run, doubt.found, disturbed)
        ):
            if verdict.fault:
                message, notes = steps.diagnosed(doubt.alone, index, verdict), verdict.notes
                result = replace(result, worst_elements=verdict.worst)
                return replace(result, message=message, notes=(*result.notes, *notes), caveats=())
    ratio = result.accuracy and result.accuracy.error_ratio
    size = f"up to {ratio:.3g} times the default tolerance" if ratio and ratio > 1 else "near ties"
    note = f"Rounding: {size}. JAX's own roundings move it about as far."
    result = replace(result, worst_elements=())
    return replace(result, status=Status.PASS, message="", notes=(*result.notes, note))


def _own_drift(spec: RowSpec, model: FlatStateful, trial: int) -> drift.Drifts | None:
    """How far JAX's run lies from the same in float64. It is kept for the row's other cells."""
    file = spec.folder / f"drift-{trial}.pickle"
    if not file.exists():
        runs = row.load_runs(spec)
        try:
            found = drift.drifts(runs.rules, runs.trials[trial], _exact(model, runs.trials[trial]))
        except Exception:  # Some op has no float64. The disturbed runs still decide.
            traceback.print_exc()
            found = None
        write_atomically(file, pickle.dumps(found))
    kept: drift.Drifts | None = pickle.loads(file.read_bytes())
    return kept


def _exact(model: FlatStateful, run: History) -> History:
    """With its own state. What is recorded is rounded to the model's dtypes."""
    history, state, before = History(model.state), list(model.state), list(model.state)
    for step in run.steps:
        results = _in_doubles(model)(step.entry, [*step.inputs, *state], model.state)
        pairs = zip(results, (*step.outputs, *model.state), strict=True)
        rounded, own = [y.astype(like.dtype) for y, like in pairs], len(step.outputs)
        history.add(replace(step, outputs=rounded[:own]), before, rounded[own:])
        state, before = results[own:], rounded[own:]
    return history


@functools.lru_cache(maxsize=1)
def _in_doubles(model: FlatStateful) -> Callable[..., list[Any]]:
    functions = {name: _flat(entry) for name, entry in model.entries.items()}
    return in_doubles(functions, model.weights)


def _flat(entry: FlatModel) -> Callable[..., Sequence[Any]]:
    split = len(entry.weights)
    return lambda *flat: entry.apply(flat[:split], *flat[split:])


class _Disturbed:
    """Gives the disturbed runs at one call after another, and goes no further than it is asked."""

    def __init__(self, model: FlatStateful, run: History, limit: float) -> None:
        self._model, self._steps, self._limit = model, run.steps, limit
        self._done, self._last = 0, DisturbedRuns((), (), ())

    def __call__(self, index: int) -> DisturbedRuns:
        model, count = self._model, len(self._model.state)
        for step in self._steps[self._done : index + 1]:
            stage(f"running {step.label} with its roundings disturbed", self._limit)
            before = [run for each in vars(self._last).values() for run in each]
            states = [run[len(run) - count :] for run in before] or [model.state]
            self._last = _compiled(model.entries[step.entry])(
                [*model.weights, *step.inputs], states
            )
            self._done += 1
        return self._last


@functools.lru_cache(maxsize=8)
def _compiled(entry: FlatModel) -> Callable[[Sequence[Any], Sequence[Any]], DisturbedRuns]:
    return disturbed_runs(_flat(entry))
