"""Making calls on JAX, and recording them as runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from jaxcross.converters.base import Arrays
from jaxcross.converters.stateful import PLAIN, StatefulProgram
from jaxcross.harness.digests import digest_of
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.fingerprint import digest_arrays
from jaxcross.harness.models.input_chooser import Evaluation, InputChooser
from jaxcross.harness.models.jaxprs.watched import Location
from jaxcross.harness.models.trials import Outline
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.runs import Run, Suite
from jaxcross.harness.verdicts.tolerance import Array, Tolerance, not_finite, tolerances
from jaxcross.reports.results import call_label

# Runs that begin with this many equal calls count as the same. Calibration sees no more of most.
FIRST_CALLS = 3

# Runs an entry point on its inputs and state, or returns None if JAX has no reliable answer there.
Attempt: TypeAlias = Callable[[str, Arrays], Evaluation | None]


class RunBuilder:
    """A run in progress.

    Attributes:
        state: The state after the last call.
        taken: The branches and loop bodies that are known to have run, by entry point.
    """

    def __init__(self, model: Model, label: str, keeps_state: bool = True) -> None:
        self.run, self.state = Run(label, model.state if keeps_state else ()), list(model.state)
        self.taken: set[tuple[str, Location]] = set()
        self._model = model

    def call(self, entry: str, inputs: Arrays, **facts: Any) -> Arrays:
        """Makes the next call on JAX, and returns the entry point's own outputs."""
        results = self._model.functions[entry].run([*inputs, *self.state])
        return self.add(self.next_call(entry, inputs, **facts), results)

    def next_call(self, entry: str, inputs: Arrays, **facts: Any) -> Expectation:
        """The next call, still without outputs. `facts` are further fields of `Expectation`."""
        trial, step = self.run.label, None if entry == PLAIN else len(self.run.steps) + 1
        label = call_label(trial, step, entry)
        return Expectation(label, inputs, (), (), entry=entry, trial=trial, step=step, **facts)

    def add(self, call: Expectation, results: Arrays) -> Arrays:
        """Records a call with JAX's flat results, and returns the entry point's own outputs."""
        outputs, after = self._model.split(results)
        self.run.add(replace(call, outputs=outputs), self.state if self.run.initial else (), after)
        self.state = after
        return outputs


class Recorder:
    """Runs one row on JAX.

    Attributes:
        say: Is called with a description of what is about to run.
        clients_only: Whether the runs are only for a language model's clients.
        lossy_only: Whether every file will also be judged on further runs.
        choosers: Each entry point's source of valid inputs.
    """

    def __init__(
        self,
        model: Model,
        program: StatefulProgram,
        outlines: Mapping[str, Outline],
        say: Callable[[str], None],
        clients_only: bool = False,
        lossy_only: bool = False,
    ) -> None:
        self.model, self.program, self.say = model, program, say
        self.clients_only, self.lossy_only = clients_only, lossy_only
        self.choosers = {
            name: InputChooser(model.functions[name], program.entries[name], outlines[name], say)
            for name in model.entries
        }

    def call(self, builder: RunBuilder, entry: str, inputs: Arrays, **facts: Any) -> Arrays:
        """Announces the next call of a run, and makes it."""
        self.say(f"running {builder.next_call(entry, inputs).label}")
        return builder.call(entry, inputs, **facts)

    def set_tolerances(self, runs: Sequence[Run]) -> None:
        """Gives each call its tolerances. A call whose output is all zeros borrows a scale."""
        harness = self.model.harness
        for entry in self.model.entries:
            calls = [(r, n) for r in runs for n, step in enumerate(r.steps) if step.entry == entry]
            columns = zip(*(_results(run, index) for run, index in calls), strict=True)
            allowed = [tolerances(column, harness.rtol, harness.atol) for column in columns]
            for number, (run, index) in enumerate(calls):
                self._allow(run, index, [each[number] for each in allowed])

    def unchecked(self) -> list[str]:
        """The caveats' messages for the checks that the inputs chosen so far could not make."""
        return [
            message if name == PLAIN else f"In the entry point {name}: {message}"
            for name, chooser in self.choosers.items()
            for message in chooser.unchecked()
        ]

    def untaken(self, suite: Suite) -> list[tuple[str, Location]]:
        """The branches and loop bodies, in the entry points that are called, that never ran."""
        left = {entry: self.choosers[entry].branches for entry in suite.references()}
        for run in suite.runs if any(left.values()) else ():
            for step, state in zip(run.steps, run.states(), strict=False):
                if left[step.entry]:
                    taken = self.choosers[step.entry].taken([*step.inputs, *state])
                    left[step.entry] = [body for body in left[step.entry] if body not in taken]
        return [(entry, body) for entry, bodies in left.items() for body in bodies]

    def attempt(self, entry: str, inputs: Arrays) -> Evaluation | None:
        """The `Attempt` with the model's own weights."""
        return self.choosers[entry].attempt(inputs)

    def explore(
        self,
        label: str,
        calls: Iterable[tuple[str, Iterable[Arrays]]],
        attempt: Attempt,
        errors: list[Exception],
    ) -> RunBuilder:
        """Records a run on unusual inputs or weights, without the calls that JAX cannot answer.

        The run ends early if its state overflows.

        Args:
            calls: Each call's entry point, with candidates for its inputs.
            errors: Collects what JAX raises.
        """
        builder, initial = RunBuilder(self.model, label), not_finite(self.model.state)
        for entry, candidates in calls:
            inputs = ([*candidate, *builder.state] for candidate in candidates)
            if best := _most_finite(attempt, entry, inputs, errors):
                own = self.model.split(best.inputs)[0]
                builder.add(builder.next_call(entry, own, lenient=True), best.outputs)
                builder.taken |= {(entry, body) for body in best.taken}
            if not_finite(builder.state) - initial:
                break
        return builder

    def exploratory(self, trials: Suite, runs: Sequence[Run]) -> Suite:
        """A suite of explored runs. The user's tolerances are for usual outputs, and only add."""
        harness = self.model.harness

        def tolerance(output: Array, usual: Array) -> Tolerance:
            own = tolerances([output, usual])[0]
            return Tolerance(max(own.rtol, harness.rtol or 0), max(own.atol, harness.atol or 0))

        for run in runs:
            for index, step in enumerate(run.steps):
                usual = _results(*next(trials.calls(step.entry)))
                self._allow(run, index, list(map(tolerance, _results(run, index), usual)))
        return replace(trials, runs=runs, final=False, exploratory=True)

    def _allow(self, run: Run, index: int, allowed: Sequence[Tolerance]) -> None:
        own, of_state = self.model.split(allowed)
        run.steps[index] = replace(run.steps[index], tolerances=own, state_tolerances=of_state)


def digest_calls(calls: Sequence[Expectation]) -> str:
    """A digest of the entry points and inputs of some calls."""
    return digest_of([(call.entry, digest_arrays(call.inputs)) for call in calls])


def opening_digest(run: Run) -> str:
    """A digest that tells whether two runs begin alike."""
    return digest_calls(run.steps[:FIRST_CALLS])


def broken_outputs(run: Run) -> set[tuple[str, int]]:
    """The outputs and leaves, by entry point and place, that ever hold a NaN or an infinity."""
    steps = enumerate(run.steps)
    return {(step.entry, place) for n, step in steps for place in not_finite(_results(run, n))}


def _results(run: Run, index: int) -> list[Array]:
    """A call's outputs, and then what it wrote to each leaf of the state."""
    return [*run.steps[index].outputs, *(write.values for write in run.writes[index])]


def _most_finite(
    attempt: Attempt, entry: str, candidates: Iterable[Arrays], errors: list[Exception]
) -> Evaluation | None:
    """Picks the first candidate that JAX takes and that leaves most of its outputs finite."""
    best, most = None, 0.0
    for inputs in candidates:
        try:
            found = attempt(entry, inputs)
        except Exception as error:
            errors.append(error)
            continue
        if found and found.finite_share > most:
            best, most = found, found.finite_share
        if most == 1:
            break
    return best
