"""Long runs of a model that has no scenario, in which a lossy file's error has time to build up."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.harness.models.runs.recording import Recorder, RunBuilder
from jaxcross.harness.models.trials import Purpose, Trial
from jaxcross.harness.verdicts.runs import Run
from jaxcross.harness.verdicts.tolerance import is_float, not_finite, tolerances

_FEWEST_CALLS, _MOST_CALLS = 128, 2048
# A run reads at most this many elements of weights and state, and keeps that many of outputs.
_MOST_WORK, _MOST_KEPT = 2**33, 2**24
_DRAWS = 64  # The calls take their inputs from so many draws, in a random order.


def long_run(recorder: Recorder, entry: str, feeds: Mapping[str, Iterator[Trial]]) -> Run:
    """Calls the other entry points once, and then this one again and again. No state is recorded.

    The run ends early where the model does: when an index leaves its range, as in a cache that is
    full, or when an output is no longer finite.

    Args:
        feeds: Yield inputs for each entry point, without end.
    """
    model, chooser = recorder.model, recorder.choosers[entry]
    builder = RunBuilder(model, "the long run", keeps_state=False)

    def own(trial: Trial) -> Arrays:
        return model.split(trial.inputs)[0]

    recorder.say(f"running the long run of {entry}")
    for other in feeds:
        if other != entry:
            builder.call(other, own(next(feeds[other])), lenient=True)
    rng, steps = chooser.outline.generator(Purpose.LONG_RUN), builder.run.steps
    draws, start = list(itertools.islice(feeds[entry], _DRAWS)), len(steps)
    has_positions = not all(is_float(leaf.dtype) for leaf in model.state)
    usual = chooser.hazards([*own(draws[0]), *builder.state]) if has_positions else frozenset()
    share = _share_of_budget(recorder, entry, own(draws[0]))
    for number in range(1, _MOST_CALLS + 1):
        trial = draws[rng.integers(_DRAWS)]
        if number > 1 and has_positions and chooser.hazards([*own(trial), *builder.state]) - usual:
            break
        outputs = builder.call(entry, own(trial), lenient=True, labels=trial.labels)
        if not_finite(outputs) - not_finite(steps[start].outputs):
            del steps[-1], builder.run.writes[-1]
            break
        if number >= _FEWEST_CALLS and number * share > 1:
            break
    allowed = [tolerances([y])[0] for y in steps[start].outputs]
    steps[start:] = [replace(step, tolerances=allowed) for step in steps[start:]]
    return builder.run


def _share_of_budget(recorder: Recorder, entry: str, inputs: Arrays) -> float:
    """The share that one call takes of a run's work, or of the outputs that it may keep."""
    model = recorder.model
    traced = model.functions[entry].traced([x.shape for x in (*inputs, *model.state)])
    work = sum(map(np.size, (*model.weights, *traced.consts, *model.state)))
    kept = sum(int(aval.size) for aval in model.split(traced.out_avals)[0])
    return max(work / _MOST_WORK, kept / _MOST_KEPT)
