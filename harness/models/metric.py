"""`Metric`: the measure by which a team decides whether a lossy file is good enough."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


class UnfitOutputError(ValueError):
    """A ready metric would say nothing about the output that it was given."""


@dataclass(frozen=True)
class Metric:
    """A score of a model's outputs, and how much worse than JAX's a lossy file's may be.

    Example:
        def accuracy(outputs, labels):
            return outputs["logits"].argmax(-1) == labels

        ModelHarness(apply, variables, [images], metric=Metric(accuracy, max_drop=0.01))

    Attributes:
        fn: Gets one batch's outputs, as the model's own pytree of NumPy arrays. A further
            parameter named `reference` gets JAX's outputs, one named `inputs` the list of
            arguments, and any other the labels. It returns a score for each sample, or their mean.
        max_drop: How much worse than JAX's the mean score may be.
        limit: In the place of `max_drop`: the worst mean score that passes.
        name: For the report. Without it, that of `fn`.
        relative: Whether `max_drop` is a share of JAX's value.
        samples: Without `--inputs`, batches are drawn until they give this many scores.
        finish: Makes the value from the mean score, as `exp` makes a perplexity. It must rise.
        distance: Like `fn`, for a smooth error against `reference`. The search ranks layers by
            it, and without it by the squared error.
        fit: Gets JAX's outputs on all the batches and the first batch's inputs, and returns the
            function to call in the place of `fn`. A ready metric uses this to tell logits from
            probabilities.
        per_run: Whether `fn` scores a whole run of a model with state, and not each call. It then
            gets what the scenario returns when the file answers its calls or, if that is None, the
            list of the calls' outputs.
        also: A second metric that the file must keep to.
    """

    fn: Callable[..., Any]
    max_drop: float | None = None
    limit: float | None = None
    name: str = ""
    higher_is_better: bool = True
    relative: bool = False
    samples: int = 200
    finish: Callable[[float], float] = float
    distance: Callable[..., Any] | None = None
    fit: Callable[[Sequence[Any], Any], Callable[..., Any]] | None = None
    per_run: bool = False
    also: Metric | None = None

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError("A metric needs a function, called as fn(outputs, labels).")
        given = [value for value in (self.max_drop, self.limit) if value is not None]
        if len(given) != 1 or not (isinstance(given[0], numbers.Real) and math.isfinite(given[0])):
            raise ValueError("A metric needs one finite number, as `max_drop` or as `limit`.")
        if self.per_run and (self.distance or self.fit):
            raise ValueError("A metric with `per_run` takes no `distance` and no `fit`.")
        _check_also(self)
        if (self.max_drop or 0) < 0:
            raise ValueError(f"`max_drop` must be 0 or more, not {self.max_drop!r}.")
        if not (isinstance(self.samples, numbers.Integral) and self.samples > 0):
            raise ValueError(f"`samples` must be a whole number above 0, not {self.samples!r}.")

    @property
    def title(self) -> str:
        """The metric's name in the report."""
        own = str(getattr(self.fn, "__name__", ""))
        return self.name or (own if own.isidentifier() else "metric")

    def worst_allowed(self, own: float) -> float:
        """The value that a file must reach, if JAX has this one."""
        if self.max_drop is None:
            return float(self.limit or 0)
        drop = self.max_drop * (abs(own) if self.relative else 1)
        return own - drop if self.higher_is_better else own + drop


def _check_also(metric: Metric) -> None:
    also = metric.also
    if not isinstance(also, Metric | None) or (also and also.per_run != metric.per_run):
        raise ValueError("`also` must be a Metric, with the same `per_run`.")
