"""The runs, besides its trials, on which a lossy file is judged or a search is tuned."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace

from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.runs.recording import opening_digest
from jaxcross.harness.models.runs.reference import RowReference
from jaxcross.harness.models.runs.scripts import Script
from jaxcross.harness.models.scoring import Scorer, UnfitMetricError
from jaxcross.harness.models.trials import Purpose
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.runs import Run, Suite
from jaxcross.harness.verdicts.tolerance import Array, is_float
from jaxcross.harness.verdicts.variation import is_one_for_each_row

_FEWEST_CALLS = 8
_FOR_AGREEMENT = 200  # Elements of each integer output.
_FOR_NOISE = 64  # Values of each channel of a float output.


def with_held_out(
    script: Script, reference: RowReference, calibration: Sequence[Run], tunes: bool
) -> RowReference:
    """Adds the runs for a lossy verdict and for tuning. No run is in both, or in the calibration.

    Raises:
        UsageError: The metric does not work on JAX's own outputs.
    """
    model, trials = script.model, reference.trials
    reference = replace(reference, long=script.long_runs())
    try:
        scorer = _tested_scorer(model, trials)
    except UnfitMetricError:  # Each lossy cell meets the error again, and reports it.
        return replace(reference, tuning=[run for run in trials.runs if run.held_out and tunes])
    if script.is_given:
        return replace(reference, tuning=[run for run in trials.runs if run.tunes])
    seen = set(map(opening_digest, (*calibration, *trials.runs)))

    def enough(purpose: Purpose) -> list[Run]:
        runs, total, calls = [], 0.0, 0
        for run in script.further(purpose, trials.runs[0], seen):
            runs.append(run)
            total, calls = total + _share(run, trials, scorer), calls + len(run.steps)
            if total >= 1 and calls >= _FEWEST_CALLS:
                break
        return runs

    further = enough(Purpose.VERDICT)
    tuning = enough(Purpose.TUNING) if tunes and scorer else []
    return replace(reference, further=further, tuning=tuning)


def _tested_scorer(model: Model, trials: Suite) -> Scorer | None:
    """The scorer of the model's metric, once that has scored JAX's own outputs."""
    if model.harness.metric is None:
        return None
    scorer = Scorer(model, model.harness.metric)
    every = [sample for run in trials.runs for sample, _ in scorer.samples(run, run)]
    if scorer.needs_labels and not every:
        raise UsageError(
            f"The metric {scorer.metric.title} needs labels. Give --inputs an npz file with an "
            "array named `labels`, or choose a metric against JAX, such as top1_agreement."
        )
    scorer = scorer.fitted(every)
    judged = [pair for run in trials.runs if run.held_out for pair in scorer.samples(run, run)]
    scorer.result([(x, x.outputs) for x in every if x.labels is not None] or judged)
    return scorer


def _share(run: Run, trials: Suite, scorer: Scorer | None) -> float:
    """The share that one run gives of the samples that the noise and the metric need."""
    by_entry = defaultdict[str, float](float)
    for step in run.steps:
        by_entry[step.entry] += _share_for_noise(step, trials.derived.get(step.entry, ()))
    if scorer is None:
        return min(by_entry.values())
    scores = sum(scorer.scores(*pair).count for pair in scorer.samples(run, run))
    return min(scores / scorer.metric.samples, *by_entry.values())


def _share_for_noise(call: Expectation, derived: Container[int]) -> float:
    def share(index: int, y: Array) -> float:
        if index in derived:
            return y.size / _FOR_AGREEMENT
        channels = 1 if not y.ndim or is_one_for_each_row(y, call.inputs) else y.shape[-1]
        return y.size / channels / _FOR_NOISE if is_float(y.dtype) else 1

    return min((share(index, y) for index, y in enumerate(call.outputs) if y.size), default=1)
