"""The calls that every run times, in JAX and in each file that passes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from jaxcross.harness.models.entries import Model
from jaxcross.harness.verdicts.runs import Run, Suite

_MOST_CALLS, _JAX_SECONDS = 4, 0.01


def timed_calls(trials: Suite) -> Iterator[tuple[str, Run]]:
    """Yields each entry point with its last call in the first trial that has one."""
    for entry in trials.references():
        run, _ = next(trials.calls(entry))
        yield entry, run.single_call(max(i for i, x in enumerate(run.steps) if x.entry == entry))


def repeated(seconds: Callable[[], float], budget: float, least: int = 1) -> Iterator[float]:
    """Yields the times of a few calls, or of `least` calls if those use up the budget."""
    for turn in range(_MOST_CALLS):
        if turn < least or budget > 0:
            yield (taken := seconds())
            budget -= taken


def seconds_in_jax(model: Model, single: Run) -> float:
    """The least CPU time of a call that JAX has compiled already."""

    def seconds() -> float:
        (step,), started = single.steps, time.process_time()
        model.functions[step.entry].run([*step.inputs, *single.initial])
        return time.process_time() - started

    return min(repeated(seconds, _JAX_SECONDS))
