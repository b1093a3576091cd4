"""Long runs of a model that has no scenario, in which a lossy file's error has time to build up."""

from __future__ import annotations

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.harness.models.jaxprs.watched import Place
from jaxcross.harness.models.run import AnalysisError, Original
from jaxcross.harness.models.stateful.recording import Recorder
from jaxcross.harness.verdicts.history import History
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.tolerance import is_float, tolerances

_FEWEST_CALLS, _MOST_CALLS = 128, 2048
# A run reads at most this many elements of weights and state, and keeps that many of outputs.
_MOST_WORK, _MOST_KEPT = 2**33, 2**24
_DRAWS = 64  # The calls take their inputs from so many draws, in a random order.


def long_run(recorder: Recorder, entry: str, rng: np.random.Generator) -> History:
    """Calls the other entry points once, and then this one again and again. No state is recorded.

    The run ends early where the model does: when an index leaves its range, as in a cache that is
    full, or when an output is no longer finite.
    """
    state, history = list(recorder.model.state), History([])
    for other, original in recorder.originals.items():
        if other != entry:
            inputs = recorder.drawn(other, int(rng.integers(2**20)))
            results = original.run([*inputs, *state])
            outputs, state = _split(results, len(state))
            label = f"the long run of {entry}, before its first step ({other})"
            history.add(Expectation(label, inputs, outputs, (), True, entry=other), [], [])
    original = recorder.originals[entry]
    draws = [recorder.drawn(entry, int(rng.integers(2**20))) for _ in range(_DRAWS)]
    has_positions = not all(is_float(leaf.dtype) for leaf in state)
    usual = _hazards(original, [*draws[0], *state]) if has_positions else frozenset()
    constants = original.traced([x.shape for x in (*draws[0], *state)]).consts
    work = sum(np.size(x) for x in (*original.model.weights, *constants, *state))
    first: Expectation | None = None
    for number in range(1, _MOST_CALLS + 1):
        inputs = draws[rng.integers(_DRAWS)]
        if has_positions and _hazards(original, [*inputs, *state]) - usual:
            break
        label = f"the long run, step {number} ({entry})"
        recorder.say(f"running {label}")
        outputs, state = _split(original.run([*inputs, *state]), len(state))
        allowed = first.tolerances if first else [tolerances([y])[0] for y in outputs]
        step = Expectation(label, inputs, outputs, allowed, True, entry=entry)
        first = first or step
        if _broken(step) - _broken(first):
            break
        history.add(step, [], [])
        kept = sum(y.size for y in outputs)
        if number >= _FEWEST_CALLS and (number * work > _MOST_WORK or number * kept > _MOST_KEPT):
            break
    return history


def _hazards(original: Original, inputs: Arrays) -> frozenset[Place]:
    try:
        return original.watch(inputs).hazards
    except AnalysisError:  # The drawing of the trials has met it too, and made it a caveat.
        return frozenset()


def _split(results: Arrays, leaves: int) -> tuple[Arrays, Arrays]:
    return results[: len(results) - leaves], results[len(results) - leaves :]


def _broken(step: Expectation) -> set[int]:
    floats = ((index, y) for index, y in enumerate(step.outputs) if is_float(y.dtype))
    return {index for index, y in floats if not np.isfinite(y).all()}
