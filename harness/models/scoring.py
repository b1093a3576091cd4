"""Calling a model's metric on batches, and how far its value can be trusted."""

from __future__ import annotations

import copy
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.metric import Metric, UnfitOutputError
from jaxcross.harness.tracebacks import summarize
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.runs import Run
from jaxcross.harness.verdicts.tolerance import Array, is_float, masked, widen
from jaxcross.reports.results import MetricResult

_Z = 1.96  # The normal quantile for a confidence interval of 95%.


class MetricError(UsageError):
    """The metric raised, or gave no finite number."""


class UnfitMetricError(MetricError):
    """A ready metric does not suit the model's output. That is one row's NO, and ends no run."""


@dataclass(frozen=True)
class Scores:
    """The scores of one batch. A lone mean stands for `count` samples."""

    values: Array
    count: int


class Scorer:
    """Gives a metric the model's own pytrees."""

    def __init__(self, model: Model, metric: Metric) -> None:
        self.model, self.metric = model, metric
        self._arguments: dict[str, Any] = {
            name: jax.tree.structure(model.arguments(name)) for name in model.entries
        }
        self._results: dict[str, Any] = {
            name: jax.tree.structure(tree) for name, tree in model.results.items()
        }

    @functools.cached_property
    def needs_labels(self) -> bool:
        """Whether the metric cannot be called without labels."""
        return any(what == "labels" and needed for _, what, needed in _wants(self.metric.fn))

    def takes(self, call: Expectation) -> bool:
        """Whether the metric can score a call, which it cannot without labels that it needs."""
        return call.labels is not None or not self.needs_labels

    def samples(self, run: Run, replay: Run) -> list[tuple[Expectation, Sequence[Any]]]:
        """What the metric scores in a run: JAX's side of each call, with the replay's outputs.

        With `per_run` the whole run is one such call, and its result is the only output.
        """
        pairs = zip(run.steps, replay.steps, strict=True)
        found: list[tuple[Expectation, Sequence[Any]]] = [(a, b.outputs) for a, b in pairs]
        if self.metric.per_run:
            whole = replace(run.steps[0], label=run.label, outputs=[self._result(run)])
            if run.steps[0].step and not (run.cue and run.cue.inputs):
                labels = [step.labels for step in run.steps if step.labels is not None]
                whole = replace(whole, labels=np.concatenate(labels) if labels else None)
            found = [(whole, whole.outputs if replay is run else [self._result(replay)])]
        return [pair for pair in found if self.takes(pair[0])]

    def fitted(self, batches: Sequence[Expectation]) -> Scorer:
        """A scorer whose metric has seen JAX's outputs on all the batches that it will score."""
        batches = [batch for batch in batches if batch.outputs]
        if self.metric.fit is None or not batches:
            return self
        outputs = [self._results[batch.entry].unflatten(batch.outputs) for batch in batches]
        inputs = self._arguments[batches[0].entry].unflatten(batches[0].inputs)
        try:
            fn = self.metric.fit(outputs, inputs)
        except Exception as error:
            opening = f"On JAX's outputs, the metric {self.metric.title}"
            raise MetricError(f"{opening} raised {summarize(error)}") from error
        fitted = copy.copy(self)
        fitted.metric = replace(self.metric, fn=fn, name=self.metric.title, fit=None)
        return fitted

    def scores(self, trial: Expectation, outputs: Sequence[Array]) -> Scores:
        """Scores one call's outputs. Raises a `MetricError` if the metric gives no numbers."""
        values = self._call(self.metric.fn, trial, outputs)
        if values.ndim or self.metric.per_run:
            return Scores(values.ravel(), values.size)
        return Scores(values.ravel(), next((len(y) for y in outputs if y.ndim), 1))

    def distance(self, trial: Expectation, outputs: Sequence[Array]) -> float:
        """A smooth error against JAX, for a search to rank by."""
        if self.metric.distance:
            values = self._call(self.metric.distance, trial, outputs)
            return float(values.mean()) if values.size else 0.0
        pairs = [pair for pair in zip(trial.outputs, outputs, strict=True) if pair[0].size]
        errors = [_noise(widen(own), widen(found)) for own, found in pairs if is_float(own.dtype)]
        return float(np.mean(errors or [np.mean(own != found) for own, found in pairs] or 0))

    def result(self, pairs: Iterable[tuple[Expectation, Sequence[Array]]]) -> MetricResult:
        """JAX's value and the file's, from each batch with the file's outputs."""
        pairs = list(pairs)
        scores = self.fitted([trial for trial, _ in pairs]).scores
        both = [(scores(t, t.outputs), scores(t, outputs)) for t, outputs in pairs]
        return compare(self.metric, both)

    def _result(self, run: Run) -> Any:
        if run.result is not None:
            return run.result
        return [self._results[s.entry].unflatten(s.outputs) for s in run.steps if s.outputs]

    def _structured(self, entry: str, outputs: Sequence[Any]) -> Any:
        if self.metric.per_run:
            return copy.deepcopy(outputs[0])
        return self._results[entry].unflatten(map(np.array, outputs))

    def _call(self, fn: Callable[..., Any], trial: Expectation, outputs: Sequence[Array]) -> Array:
        if not outputs:  # The call only changes the state.
            return np.zeros(0)
        given: dict[str, Callable[[], Any]] = {  # Copies, since a metric may change what it gets.
            "reference": lambda: self._structured(trial.entry, trial.outputs),
            "inputs": lambda: self._arguments[trial.entry].unflatten(map(np.array, trial.inputs)),
            "labels": lambda: np.array(trial.labels),
        }
        wanted = (w for w in _wants(fn) if w[1] != "labels" or trial.labels is not None)
        named = {name: given[what]() for name, what, _ in wanted}
        whose = "JAX's" if outputs is trial.outputs else "the file's"
        opening = f"On {whose} outputs in {trial.label}, the metric {self.metric.title}"
        try:
            returned = fn(self._structured(trial.entry, outputs), **named)
        except UnfitOutputError as error:
            message = f"The metric {self.metric.title} does not suit this model. {error}"
            raise UnfitMetricError(message) from error
        except Exception as error:
            raise MetricError(f"{opening} raised {summarize(error)}") from error
        if not isinstance(
            returned, Sequence | jax.Array | np.ndarray | np.generic | float | int
        ) or (not np.can_cast(np.asarray(returned).dtype, np.float64, "same_kind")):
            raise MetricError(f"{opening} gave {returned!r:.60}. It must return real numbers.")
        values = np.asarray(returned, np.float64)
        if not np.isfinite(values).all():
            raise MetricError(f"{opening} gave NaN or an infinity. It must return finite numbers.")
        return values


def takes_labels(metric: Metric) -> bool:
    """Whether the metric's function has a parameter for labels."""
    return any(what == "labels" for _, what, _ in _wants(metric.fn))


def _wants(fn: Callable[..., Any]) -> list[tuple[str, str, bool]]:
    """Lists the parameters after the outputs: the name, what is passed, and if it is required."""
    found = []
    for name, parameter in list(inspect.signature(fn).parameters.items())[1:]:
        needed = parameter.default is parameter.empty
        if name in ("reference", "inputs", "labels"):
            found.append((name, name, needed))
        elif needed and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found.append((name, "labels", True))
    return found


def _noise(own: Array, found: Array) -> float:
    plain = np.isfinite(own) & ~masked(np.nan_to_num(own))
    error = np.square(abs(found[plain] - own[plain])).sum() / (
        np.square(abs(own[plain])).sum() + 1e-30
    )
    return float(error) if np.isfinite(error) else math.inf


def compare(metric: Metric, batches: Sequence[tuple[Scores, Scores]]) -> MetricResult:
    """Compares JAX's scores with the file's. The margin comes from their paired differences."""
    batches = [(a, b) for a, b in batches if a.values.size and b.values.size]
    if not batches:
        raise MetricError(f"The metric {metric.title} gave no score on any batch.")
    counts = np.array([own.count for own, _ in batches])
    means = np.array([[side.values.mean() for side in batch] for batch in batches])
    own, found = np.average(means, 0, counts)
    spreads = list(_spreads(batches, (means[:, 1] - means[:, 0] - (found - own)) * counts))
    try:
        reference, value = float(metric.finish(own)), float(metric.finish(found))
        margin = float(metric.finish(found + max(spreads))) - value if spreads else None
    except (ArithmeticError, ValueError) as error:
        raise MetricError(f"The metric {metric.title} has no value: {error}.") from error
    limit = metric.worst_allowed(reference)
    return MetricResult(
        metric.title, reference, value, limit, int(counts.sum()), margin, metric.higher_is_better
    )


def _spreads(batches: Sequence[tuple[Scores, Scores]], deviations: Array) -> Iterator[float]:
    """Yields estimates of the margin, given each batch's total deviation from the mean drop."""
    total = sum(own.count for own, _ in batches)
    if len(batches) > 1:  # The samples of a batch, such as a text's tokens, may go together.
        yield _Z * math.sqrt(
            np.square(deviations / total).sum() * len(batches) / (len(batches) - 1)
        )
    if all(a.values.size == b.values.size == a.count for a, b in batches) and total > 1:
        pairs = np.concatenate([[a.values, b.values] for a, b in batches], 1)
        yield _Z * (pairs[1] - pairs[0]).std(ddof=1) / math.sqrt(total)
        if np.isin(pairs, (0, 1)).all():  # The rule of three: later samples may still flip.
            yield min(1.0, 3 / total)
