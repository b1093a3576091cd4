"""A row's reference: JAX's runs, and what is known of how much they check."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxcross.converters.base import Arrays
from jaxcross.converters.stateful import StatefulProgram
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.jaxprs.derived import derived_outputs
from jaxcross.harness.models.jaxprs.watched import Location
from jaxcross.harness.models.runs.recording import opening_digest
from jaxcross.harness.models.runs.scripts import Script
from jaxcross.harness.models.trials import check_calibration_batch
from jaxcross.harness.verdicts.reference import weaknesses
from jaxcross.harness.verdicts.runs import Run, Suite
from jaxcross.reports.words import count, some

# A quantiser sees evenly spread calls of each run: this many, or more if there are few runs.
_CALLS_A_RUN, _CALLS_IN_ALL = 16, 128


@dataclass(frozen=True)
class RecordedTrials:
    """A script's trials, with the message of a caveat for each check that they could not make."""

    runs: Sequence[Run]
    unchecked: Sequence[str]

    @classmethod
    def of(cls, script: Script) -> RecordedTrials:
        """Runs JAX on the trials."""
        runs = script.trials()
        script.recorder.set_tolerances(runs)
        return cls(runs, script.recorder.unchecked())


@dataclass(frozen=True)
class RowReference:
    """What JAX computed for one row, less its calibration runs, probes and generic weights.

    Attributes:
        notes: Say why the check is weak, or what was ignored.
        unchecked: For each check that the trials could not make, the message of its caveat.
        untaken: The branches and loop bodies that no trial ran, each with its entry point.
        real_inputs: Whether the user supplied the inputs, and jaxcross did not draw them.
        real_calibration: Whether that also holds for the calibration runs.
        judged_on_calibration: Whether no trial could be found that is not a calibration run.
        further: More runs for the verdict on a lossy file.
        tuning: The runs on which a search compares recipes.
        long: The runs in which a lossy file's error has time to build up.
    """

    trials: Suite
    notes: tuple[str, ...]
    unchecked: tuple[str, ...]
    untaken: Sequence[tuple[str, Location]]
    real_inputs: bool
    real_calibration: bool
    judged_on_calibration: bool
    further: Sequence[Run] = ()
    tuning: Sequence[Run] = ()
    long: Sequence[Run] = ()

    @property
    def uncalled(self) -> list[str]:
        """The entry points that no trial calls."""
        return [entry for entry in self.trials.outputs if not any(self.trials.calls(entry))]


def row_reference(
    script: Script,
    recorded: RecordedTrials,
    calibration: Sequence[Run],
    paths: Mapping[str, Sequence[str]],
) -> RowReference:
    """Assembles the reference, given the paths of each entry point's own outputs."""
    recorder, harness = script.recorder, script.model.harness
    seen = set(map(opening_digest, calibration))
    apart = [
        replace(r, held_out=r.held_out and opening_digest(r) not in seen) for r in recorded.runs
    ]
    flatters = not any(run.held_out for run in apart)
    trials = Suite(
        paths,
        recorded.runs if flatters else apart,
        script.model.state_paths,
        final=harness.rtol is not None or harness.atol is not None,
    )
    references, derived = trials.references(), {}
    for entry, reference in references.items():
        shapes = [x.shape for x in (*reference.trials[0].inputs, *script.model.state)]
        traced = script.model.functions[entry].traced(shapes)
        derived[entry] = derived_outputs(traced) & frozenset(range(len(paths[entry])))
    untaken = recorder.untaken(trials)
    unchecked = [*recorded.unchecked, *recorder.unchecked()]
    if nan := [path for reference in references.values() for path in reference.all_nan]:
        unchecked.append(
            f"No number of {some(nan)} was compared, as JAX gives only NaN there. Give example "
            "inputs on which it is finite."
        )
    notes = [note for chooser in recorder.choosers.values() for note in chooser.outline.notes]
    return RowReference(
        replace(trials, derived=derived),
        tuple(dict.fromkeys([*notes, *weaknesses(references.values())])),
        tuple(dict.fromkeys(unchecked)),
        untaken,
        script.has_real_inputs,
        script.has_real_calibration,
        flatters,
    )


def trial_labels(runs: Sequence[Run]) -> tuple[str, ...]:
    """Names the trials for the report."""
    return tuple(
        f"{run.label} ({count(len(run.steps), 'step')})" if run.steps[0].step else run.label
        for run in runs
    )


def with_calibration(
    model: Model, program: StatefulProgram, runs: Callable[[], Sequence[Run]], is_real: bool
) -> StatefulProgram:
    """The program, with calls of these runs to calibrate on. Each call has JAX's state.

    Args:
        runs: Is called each time that a converter asks for calibration batches.
    """

    def calls() -> Iterator[tuple[str, Arrays]]:
        recorded, numbers = runs(), itertools.count(1)
        most = max(_CALLS_A_RUN, _CALLS_IN_ALL // max(len(recorded), 1))
        for run in recorded:
            pairs = zip(run.steps, run.states(), strict=False)
            for step, state in itertools.islice(pairs, 0, None, math.ceil(len(run.steps) / most)):
                inputs = [*step.inputs, *(leaf.copy() for leaf in state)]
                check_calibration_batch(model.entries[step.entry], inputs, next(numbers))
                yield step.entry, inputs

    def batches(entry: str) -> list[Arrays]:
        return [inputs for name, inputs in calls() if name == entry]

    entries = {
        name: replace(each, calibration=functools.partial(batches, name), real_calibration=is_real)
        for name, each in program.entries.items()
    }
    if program.language:
        program = replace(program, calibration_texts=lambda: [r.steps[0].inputs[0] for r in runs()])
    return replace(program, entries=entries, calibration=calls, real_calibration=is_real)
