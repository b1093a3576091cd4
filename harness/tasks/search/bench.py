"""Trying recipes in the real runtime, on the tuning batches, within a time limit."""

from __future__ import annotations

import math
import shutil
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxcross.converters.columns.quantised import Quantisable
from jaxcross.converters.folders import size_of
from jaxcross.converters.quantising.recipe import Recipe
from jaxcross.harness.models.scoring import MetricError, Scorer, Scores, compare
from jaxcross.harness.tasks.conversion import Conversion, replay
from jaxcross.harness.tasks.lossy import free_running_result
from jaxcross.harness.verdicts.runs import Run
from jaxcross.harness.workers.child import say
from jaxcross.reports import words
from jaxcross.reports.results import MetricResult


class SearchTimeoutError(Exception):
    """Another recipe could not be tried within the limit."""


@dataclass(frozen=True)
class TriedRecipe:
    """A recipe and what its file gave.

    Attributes:
        distance: The smooth error, by which recipes are ranked.
        metric: None if it gave no number.
    """

    title: str
    recipe: Recipe
    size: int
    float_size: int
    seconds: float
    distance: float
    metric: MetricResult | None


class Bench:
    """Writes and runs one file at a time.

    Attributes:
        tried: The recipes that have run on all the batches.
    """

    def __init__(
        self,
        conversion: Conversion,
        draft: Quantisable,
        scorer: Scorer,
        runs: Sequence[Run],
        folder: Path,
        deadline: float,
    ) -> None:
        self.tried: list[TriedRecipe] = []
        samples = [sample for run in runs for sample, _ in scorer.samples(run, run)]
        self._conversion, self._draft, self._runs = conversion, draft, runs
        self._scorer = scorer.fitted(samples)
        self._own = [self._scorer.scores(sample, sample.outputs) for sample in samples]
        self._counts_flips = all(np.isin(own.values, (0, 1)).all() for own in self._own)
        self._folder, self._deadline, self._lengths = folder, deadline, list[float]()

    @property
    def seconds_left(self) -> float:
        """The seconds until the search's time limit."""
        return self._deadline - time.monotonic()

    @property
    def seconds_a_try(self) -> float:
        """The seconds of the quickest try. The others had to calibrate, or to round anew."""
        return min(self._lengths, default=0)

    def meets(self, tried: TriedRecipe) -> bool:
        """Whether a recipe meets the limit with room to spare, as the verdict is on other runs.

        A count of flipped samples is noisy, and the luckiest recipe would win. So it must also
        meet the limit by the trend of all, in which flips go with the root of the smooth error.
        """
        if (metric := tried.metric) is None:
            return False
        room, allowed = metric.room, metric.room + metric.drop
        if self._counts_flips:
            known = [(t.metric.drop, math.sqrt(max(t.distance, 0))) for t in self.tried if t.metric]
            drops, roots = np.sum(known, 0)
            room = min(room, allowed - drops * math.sqrt(max(tried.distance, 0)) / (roots or 1))
        return room >= min((metric.margin or 0) * 0.75, allowed * 0.4)

    def run(self, title: str, recipe: Recipe) -> TriedRecipe:
        """Tries a recipe on all the batches, unless that has been done."""
        if known := next((each for each in self.tried if each.recipe == recipe), None):
            return known
        if self.tried and self.seconds_left < self.seconds_a_try:
            raise SearchTimeoutError
        started, scores, distances, times = time.monotonic(), list[Scores](), list[float](), []
        size, float_size = self._write(recipe)
        session = self._conversion.load(self._folder)
        try:
            for run in self._runs:
                before, found = time.perf_counter(), replay(session, run, with_state=False)
                times.append((time.perf_counter() - before) / len(run.steps))
                found.result = free_running_result(session, self._scorer.model, run)
                scores += (self._scorer.scores(*pair) for pair in self._scorer.samples(run, found))
                distances += self._distances(run, found)
            metric = compare(self._scorer.metric, list(zip(self._own, scores, strict=True)))
        except MetricError:
            metric, distances = None, [math.inf]
        seconds, distance = statistics.median(times), self._mean(distances)
        self.tried.append(TriedRecipe(title, recipe, size, float_size, seconds, distance, metric))
        self._lengths.append(time.monotonic() - started)
        value = f"{metric.name} {words.precise(metric.value)}" if metric else "no value"
        left = max(0, self.seconds_left)
        say(f"Search: {title}: {words.size(size)}, {value}. {left:.0f} s are left.")
        return self.tried[-1]

    def distance(self, recipe: Recipe, count: int) -> float:
        """A recipe's smooth error on the first `count` calls."""
        if self.seconds_left < self.seconds_a_try:
            raise SearchTimeoutError
        self._write(recipe)
        session, distances = self._conversion.load(self._folder), list[float]()
        try:
            for run in self._runs:
                if steps := run.steps[: count - len(distances)]:
                    start = replace(run, steps=steps)
                    distances += self._distances(start, replay(session, start, with_state=False))
        except MetricError:
            return math.inf
        return self._mean(distances)

    def _distances(self, run: Run, found: Run) -> list[float]:
        pairs = zip(run.steps, found.steps, strict=True)
        return [self._scorer.distance(a, b.outputs) for a, b in pairs if self._scorer.takes(a)]

    def _mean(self, distances: Sequence[float]) -> float:
        """The mean over the first calls, weighted by their samples if the metric scores calls."""
        weights = [own.count + 1e-9 for own in self._own[: len(distances)]]
        return float(
            np.average(distances, weights=None if self._scorer.metric.per_run else weights)
        )

    def _write(self, recipe: Recipe) -> tuple[int, int]:
        self._conversion.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        summary = self._draft.write(recipe, self._folder)
        return size_of(self._folder), summary.float_bytes
