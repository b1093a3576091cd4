"""Long runs of a model that has no scenario, in which a lossy file's error has time to build up."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.harness.models.runs.recording import Recorder
from jaxcross.harness.models.trials import Purpose
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.runs import Run
from jaxcross.harness.verdicts.tolerance import is_float, not_finite, tolerances
from jaxcross.reports.results import call_label

_LABEL = "the long run"
_FEWEST_CALLS, _MOST_CALLS = 128, 2048
# A run reads at most this many elements of weights and state, and keeps that many of outputs.
_MOST_WORK, _MOST_KEPT = 2**33, 2**24
_DRAWS = 64  # The calls take their inputs from so many draws, in a random order.


def long_run(recorder: Recorder, entry: str, feeds: Mapping[str, Iterator[Arrays]]) -> Run:
    """Calls the other entry points once, and then this one again and again. No state is recorded.

    The run ends early where the model does: when an index leaves its range, as in a cache that is
    full, or when an output is no longer finite.

    Args:
        feeds: Yield each entry point's own inputs, without end.
    """
    model, chooser, run = recorder.model, recorder.choosers[entry], Run(_LABEL)
    state = list(model.state)

    def call(name: str, inputs: Arrays) -> Expectation:
        step = len(run.steps) + 1
        label = call_label(_LABEL, step, name)
        recorder.say(f"running {label}")
        outputs, state[:] = model.split(model.functions[name].run([*inputs, *state]))
        return Expectation(label, inputs, outputs, (), True, entry=name, trial=_LABEL, step=step)

    for other in feeds:
        if other != entry:
            run.add(call(other, next(feeds[other])), [], [])
    rng = chooser.outline.generator(Purpose.LONG_RUN)
    draws = list(itertools.islice(feeds[entry], _DRAWS))
    has_positions = not all(is_float(leaf.dtype) for leaf in state)
    usual = chooser.hazards([*draws[0], *state]) if has_positions else frozenset()
    constants = chooser.function.traced([x.shape for x in (*draws[0], *state)]).consts
    work = sum(np.size(x) for x in (*model.weights, *constants, *state))
    first: Expectation | None = None
    for number in range(1, _MOST_CALLS + 1):
        inputs = draws[rng.integers(_DRAWS)]
        if has_positions and chooser.hazards([*inputs, *state]) - usual:
            break
        step = call(entry, inputs)
        first = first or replace(step, tolerances=[tolerances([y])[0] for y in step.outputs])
        if not_finite(step.outputs) - not_finite(first.outputs):
            break
        run.add(replace(step, tolerances=first.tolerances), [], [])
        kept = sum(y.size for y in step.outputs)
        if number >= _FEWEST_CALLS and (number * work > _MOST_WORK or number * kept > _MOST_KEPT):
            break
    return run
