"""Trying recipes in the real runtime, on the tuning batches, within a time limit."""

from __future__ import annotations

import math
import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.columns.quantised import Quantisable
from jaxcross.converters.folders import size_of
from jaxcross.converters.quantising.recipe import Recipe
from jaxcross.harness.models.scoring import MetricError, Scorer, compare
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.workers.child import say
from jaxcross.reports import words
from jaxcross.reports.results import MetricResult


class OutOfTimeError(Exception):
    """Another recipe could not be tried within the limit."""


@dataclass(frozen=True)
class Tried:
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


@dataclass(frozen=True)
class Tuning:
    """What recipes are tried on. `load` gives a function on the batches, in order."""

    scorer: Scorer | None
    batches: Sequence[Expectation]
    load: Callable[[Path], Callable[[Expectation], Arrays]]


class Bench:
    """Writes and runs one file at a time.

    Attributes:
        tried: The recipes that have run on all the batches.
    """

    def __init__(
        self,
        column: ColumnConverter,
        draft: Quantisable,
        scorer: Scorer,
        tuning: Tuning,
        folder: Path,
        deadline: float,
    ) -> None:
        self.tried: list[Tried] = []
        batches, self._load = tuning.batches, tuning.load
        scorer = scorer.fitted(batches)
        self.batches, self._column, self._draft, self._scorer = batches, column, draft, scorer
        self._own = [scorer.scores(batch, batch.outputs) for batch in batches]
        self._counts_flips = all(np.isin(own.values, (0, 1)).all() for own in self._own)
        self._folder, self._deadline, self._lengths = folder, deadline, list[float]()

    @property
    def seconds_left(self) -> float:
        """Until the limit."""
        return self._deadline - time.monotonic()

    @property
    def seconds_a_try(self) -> float:
        """What the quickest so far took. Others have had to calibrate, or to round anew."""
        return min(self._lengths, default=0)

    def meets(self, tried: Tried) -> bool:
        """With room to spare, since the verdict will be on other batches.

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

    def run(self, title: str, recipe: Recipe) -> Tried:
        """Tries a recipe on all the batches, unless that has been done."""
        if known := next((each for each in self.tried if each.recipe == recipe), None):
            return known
        if self.tried and self.seconds_left < self.seconds_a_try:
            raise OutOfTimeError
        started, scores, distances, times = time.monotonic(), [], [], []
        size, float_size = self._write(recipe)
        try:
            for batch, outputs, seconds in self._outputs(self.batches):
                times.append(seconds)
                scores.append(self._scorer.scores(batch, outputs))
                distances.append(self._scorer.distance(batch, outputs))
            metric = compare(self._scorer.metric, list(zip(self._own, scores, strict=True)))
        except MetricError:
            metric, distances = None, [math.inf]
        seconds, distance = statistics.median(times), self._mean(distances)
        self.tried.append(Tried(title, recipe, size, float_size, seconds, distance, metric))
        self._lengths.append(time.monotonic() - started)
        value = f"{metric.name} {words.precise(metric.value)}" if metric else "no value"
        left = max(0, self.seconds_left)
        say(f"Search: {title}: {words.size(size)}, {value}. {left:.0f} s are left.")
        return self.tried[-1]

    def distance(self, recipe: Recipe, count: int) -> float:
        """A recipe's smooth error on the first batches."""
        if self.seconds_left < self.seconds_a_try:
            raise OutOfTimeError
        self._write(recipe)
        try:
            runs = self._outputs(self.batches[:count])
            return self._mean([self._scorer.distance(batch, ys) for batch, ys, _ in runs])
        except MetricError:
            return math.inf

    def _mean(self, distances: Sequence[float]) -> float:
        """Over the first batches, each weighted by its samples."""
        return float(
            np.average(distances, weights=[s.count + 1e-9 for s in self._own[: len(distances)]])
        )

    def _write(self, recipe: Recipe) -> tuple[int, int]:
        self._column.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        summary = self._draft.write(recipe, self._folder)
        return size_of(self._folder), summary.float_bytes

    def _outputs(
        self, batches: Sequence[Expectation]
    ) -> Iterator[tuple[Expectation, Arrays, float]]:
        run = self._load(self._folder)
        for batch in batches:
            started = time.perf_counter()
            outputs = run(batch)
            yield batch, outputs, time.perf_counter() - started
