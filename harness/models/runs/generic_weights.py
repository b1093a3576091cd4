"""Running a row again with generic values in the place of weights that look untrained."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import jax

from jaxcross.converters.base import Arrays
from jaxcross.harness.models.constants import Constant, replaceable_constants, with_constants
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.input_chooser import Evaluation
from jaxcross.harness.models.jax_function import JaxFunction
from jaxcross.harness.models.runs.recording import Attempt, Recorder, broken_outputs
from jaxcross.harness.models.untrained import generic, most_of, untrained
from jaxcross.harness.verdicts.runs import Run, Suite
from jaxcross.harness.verdicts.tolerance import Array

_SEED = 3
_CALLS = 8  # How many calls of each entry point are made again, in each run.

# A weight by its index, or an array that an entry point closes over.
_Key: TypeAlias = int | tuple[str, Constant]


@dataclass(frozen=True)
class GenericWeights:
    """Values that stand in for weights, by index, and for constants, by entry point."""

    weights: Mapping[int, Array] = field(default_factory=dict)
    constants: Mapping[tuple[str, Constant], Array] = field(default_factory=dict)

    def applied_to(self, model: Model) -> Model:
        """The model with these values."""
        model = model.with_weights(
            [
                jax.device_put(self.weights[index]) if index in self.weights else weight
                for index, weight in enumerate(model.weights)
            ]
        )
        entries = {
            name: with_constants(entry, {c: x for (e, c), x in self.constants.items() if e == name})
            for name, entry in model.entries.items()
        }
        return replace(model, entries=entries)

    def names(self, model: Model) -> list[str]:
        """Names the replaced arrays for a message."""
        paths = model.weight_paths
        return [*(paths[index] for index in self.weights), *(str(c) for _, c in self.constants)]


def with_generic_weights(
    recorder: Recorder, trials: Suite, probes: Sequence[Run]
) -> tuple[GenericWeights, list[Run]]:
    """Replaces as many untrained weights as JAX can run with, and records the runs again."""
    if not (own := _untrained_arrays(recorder, trials)):
        return GenericWeights(), []
    values: dict[bool, dict[_Key, Array]] = {}
    for signed in (True, False):
        rng = next(iter(recorder.choosers.values())).outline.generator(_SEED)
        values[signed] = {key: generic(rng, array, signed) for key, array in own.items()}

    def again(run: Run, attempt: Attempt) -> Run:
        calls = trials.with_runs([run]).first_calls(_CALLS)
        return recorder.explore(
            run.label, [(c.entry, [list(c.inputs)]) for c in calls], attempt, []
        ).run

    def is_sound(attempt: Attempt) -> bool:
        """Whether the first trial keeps its finite outputs, and every entry point that it ran."""
        trial, found = trials.runs[0], again(trials.runs[0], attempt)
        lost = _entries(trial) - _entries(found)
        if not found.steps or (lost and lost & _entries(again(trial, recorder.attempt))):
            return False
        return broken_outputs(found) <= broken_outputs(trial)

    def changing(
        keys: Sequence[_Key], signed: bool = False
    ) -> tuple[GenericWeights, Attempt] | None:
        """The generic values for these keys, unless they spoil the outputs of the first trial."""
        found = GenericWeights(
            {key: values[signed][key] for key in keys if isinstance(key, int)},
            {key: values[signed][key] for key in keys if isinstance(key, tuple)},
        )
        attempt = _attempt_with(recorder, found)
        return (found, attempt) if is_sound(attempt) else None

    keys = list(own)
    changed = changing(keys, signed=True) or changing(keys) or most_of(keys, changing)
    if not changed:
        return GenericWeights(), []
    runs = (again(run, changed[1]) for run in (*trials.runs, *probes))
    return changed[0], [run for run in runs if run.steps]


def _entries(run: Run) -> set[str]:
    return {step.entry for step in run.steps}


def _untrained_arrays(recorder: Recorder, trials: Suite) -> dict[_Key, Any]:
    model = recorder.model
    found: dict[_Key, Any] = {index: model.weights[index] for index in untrained(model.weights)}
    for entry, reference in trials.references().items():
        shapes = (tuple(x.shape for x in (*c.inputs, *model.state)) for c in reference.trials)
        traces = map(model.functions[entry].traced, dict.fromkeys(shapes))
        constants = replaceable_constants(recorder.program.entries[entry], traces)
        found.update(((entry, constant), array) for constant, array in constants.items())
    return found


def _attempt_with(recorder: Recorder, values: GenericWeights) -> Attempt:
    """Weights are arguments of what JAX has compiled. Other constants need a new compilation."""
    model = values.applied_to(recorder.model)
    others = {entry: JaxFunction(model.entries[entry]) for entry, _ in values.constants}

    def attempt(entry: str, inputs: Arrays) -> Evaluation | None:
        return recorder.choosers[entry].attempt(inputs, model.weights, others.get(entry))

    return attempt
