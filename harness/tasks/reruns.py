"""Running JAX again for a second opinion: with its roundings disturbed, or in float64."""

from __future__ import annotations

import functools
import pickle
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from jaxcross.harness.digests import digest_of
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.jaxprs.disturbed import disturbed_runs
from jaxcross.harness.models.jaxprs.doubled import in_doubles
from jaxcross.harness.tasks.model_store import load_model
from jaxcross.harness.tasks.row_store import load_row
from jaxcross.harness.tasks.specs import MIN_MODEL_SECONDS, CellSpec, RowSpec
from jaxcross.harness.verdicts import drift
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.harness.verdicts.rounding import DisturbedRuns
from jaxcross.harness.verdicts.runs import Run, Suite
from jaxcross.harness.workers.child import stage
from jaxcross.reports.files import write_atomically

_Value = TypeVar("_Value")


class Disturbances:
    """Gives JAX's disturbed results at a call of a run. Each disturbed run has its own state."""

    def __init__(self, spec: RowSpec, limit: float) -> None:
        self._spec, self._limit = spec, max(limit, MIN_MODEL_SECONDS)
        self._run: Run | None = None
        self._done, self._last = 0, DisturbedRuns((), (), ())

    def __call__(self, run: Run, index: int) -> DisturbedRuns:
        if not run.initial:  # With no state the results are small, and other cells can use them.
            step = run.steps[index]
            name = f"disturbed-{digest_of(step.label, self._spec.generic)}.pickle"
            return _shared(self._spec.folder / name, lambda: self._call(step, [[]]))
        if run is not self._run or index + 1 < self._done:
            self._run, self._done = run, 0
        for step in run.steps[self._done : index + 1]:
            results = [each for group in vars(self._last).values() for each in group]
            states = [each[len(each) - len(run.initial) :] for each in results]
            self._last = self._call(step, states if self._done else [run.initial])
            self._done += 1
        return self._last

    def _call(self, step: Expectation, states: Sequence[Sequence[Any]]) -> DisturbedRuns:
        stage(f"running {step.label} with its roundings disturbed", self._limit)
        row = load_row(self._spec)
        # Weights are arguments of what is compiled, and constants are part of it.
        compiled = row.model if row.extra.generic.constants else load_model(self._spec.model)
        return _disturbed(compiled)[step.entry]([*row.model.weights, *step.inputs], states)


def drifts_like_jax(spec: CellSpec, suite: Suite, run: Run, replay: Run) -> bool:
    """Whether a replay agrees with JAX, or lies about as far off as JAX does from float64."""
    suite = suite.with_runs([run])
    found = drift.drifts(Replayed(suite, [replay]))
    if not any(each.outside for each in found.values()):
        return True
    if suite.final:
        return False

    def own_drift() -> drift.Drifts:
        stage(f"running {run.label} in float64", max(spec.timeout, MIN_MODEL_SECONDS))
        try:
            return drift.drifts(Replayed(suite, [_in_float64(load_model(spec.row.model), run)]))
        except Exception:  # Some op has no float64. The disturbed runs still decide.
            traceback.print_exc()
            return {}

    own = _shared(spec.row.folder / f"drift-{digest_of(run.label)}.pickle", own_drift)
    return drift.is_like_jax(found, own)


def _in_float64(model: Model, run: Run) -> Run:
    """The run with its own state in float64. What is recorded is rounded to the model's dtypes."""
    exact, state, before = Run(run.label, model.state), list(model.state), list(model.state)
    for step in run.steps:
        results = _doubled(model)(step.entry, [*step.inputs, *state], model.state)
        pairs = zip(results, (*step.outputs, *model.state), strict=True)
        outputs, after = model.split([y.astype(like.dtype) for y, like in pairs])
        exact.add(replace(step, outputs=outputs), before, after)
        state, before = model.split(results)[1], after
    return exact


def _shared(file: Path, compute: Callable[[], _Value]) -> _Value:
    """Computes a value once for all the cells of a row."""
    if not file.exists():
        write_atomically(file, pickle.dumps(compute()))
    value: _Value = pickle.loads(file.read_bytes())
    return value


@functools.lru_cache(maxsize=1)
def _disturbed(model: Model) -> Mapping[str, Callable[..., DisturbedRuns]]:
    return {name: disturbed_runs(_flat(entry)) for name, entry in model.entries.items()}


@functools.lru_cache(maxsize=1)
def _doubled(model: Model) -> Callable[..., list[Any]]:
    return in_doubles({name: _flat(entry) for name, entry in model.entries.items()}, model.weights)


def _flat(entry: FlatModel) -> Callable[..., Sequence[Any]]:
    split = len(entry.weights)
    return lambda *flat: entry.apply(flat[:split], *flat[split:])
