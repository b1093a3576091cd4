"""What a row is checked on after its trials: probes, generic weights and large scatters."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxcross.converters.base import Arrays
from jaxcross.converters.jax_compat import is_literal, opened
from jaxcross.harness.models import probes
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.jaxprs import structure
from jaxcross.harness.models.jaxprs.watched import Location
from jaxcross.harness.models.large_scatters import large_trial
from jaxcross.harness.models.runs.generic_weights import GenericWeights, with_generic_weights
from jaxcross.harness.models.runs.recording import Recorder, RunBuilder
from jaxcross.harness.models.runs.reference import RowReference
from jaxcross.harness.models.runs.timed_calls import seconds_in_jax, timed_calls
from jaxcross.harness.models.untrained import untrained
from jaxcross.harness.tracebacks import describe
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.runs import Suite
from jaxcross.harness.verdicts.tolerance import is_float
from jaxcross.reports.results import CaveatKind
from jaxcross.reports.words import some

_SEED = 2
# With state, a probe calls each entry point twice, so that what the first call wrote is also read.
_CALLS_WITH_STATE = 2


@dataclass(frozen=True)
class ExtraChecks:
    """What a cell that has passed its trials is tried on next.

    Attributes:
        suites: JAX's runs on the probes and with generic weights, by the kind of their caveat.
        probed: The branches and loop bodies that a probe ran, each with its entry point.
        unchecked: For each of these checks that could not be made, the message of its caveat.
        scatters: The entry points that have a scatter whose updates may collide.
        large_calls: Calls with so many such updates that a runtime shares them among threads. JAX
            has not run them.
        jax_seconds: The time of a call of each entry point, to which a file's is compared.
    """

    suites: Mapping[str, Suite] = field(default_factory=dict)
    generic: GenericWeights = field(default_factory=GenericWeights)
    probed: frozenset[tuple[str, Location]] = frozenset()
    unchecked: tuple[str, ...] = ()
    scatters: frozenset[str] = frozenset()
    large_calls: Sequence[Expectation] = ()
    jax_seconds: Mapping[str, float] = field(default_factory=dict)


def extra_checks(recorder: Recorder, reference: RowReference) -> ExtraChecks:
    """Runs JAX on the probes of a row whose trials are recorded, and with generic weights."""
    model, trials, errors = recorder.model, reference.trials, list[Exception]()
    recorder.say("running the probes")
    traces = {
        call.entry: model.functions[call.entry].traced(
            [x.shape for x in (*call.inputs, *model.state)]
        )
        for call in trials.first_calls(1)
    }
    builders = list(_probes(recorder, trials, errors))
    probed = [builder.run for builder in builders]
    scatters = [entry for entry, traced in traces.items() if structure.colliding_scatters(traced)]
    large_calls = list(_large_calls(recorder, scatters))
    recorder.say("running the model with generic weights")
    generic, again = with_generic_weights(recorder, trials, probed)
    unchecked = [*_unprobed(traces, errors, bool(probed)), *_not_replaced(model, generic)]
    if not reference.unchecked:  # Inputs that could not be drawn would explain equal outputs.
        unchecked += _unchanging(model, trials.with_runs([*trials.runs, *probed, *again]), traces)
    explored = {CaveatKind.PROBE: probed, CaveatKind.WEIGHTS: again}
    timed = () if recorder.clients_only else timed_calls(trials)
    return ExtraChecks(
        {kind: recorder.exploratory(trials, runs) for kind, runs in explored.items() if runs},
        generic,
        frozenset(body for builder in builders for body in builder.taken),
        tuple(unchecked),
        frozenset(scatters),
        large_calls,
        {entry: seconds_in_jax(model, single) for entry, single in timed},
    )


def _probes(recorder: Recorder, trials: Suite, errors: list[Exception]) -> Iterator[RunBuilder]:
    """Yields the trials' first calls with other floats. The state follows from those inputs."""
    calls = trials.first_calls(_CALLS_WITH_STATE if recorder.model.state else 1)
    references = trials.references()
    for number, name in enumerate(probes.PROBES, 1):
        generators = {
            e: each.outline.generator(_SEED, number) for e, each in recorder.choosers.items()
        }
        planned, is_changed = [], False
        for call in calls:
            base = _with_other_integers(call, references[call.entry].trials, number)
            uses = recorder.choosers[call.entry].uses()
            candidates = list(probes.candidates(generators[call.entry], name, base, uses))
            planned.append((call.entry, candidates or [base]))
            is_changed |= bool(candidates)
        if is_changed:
            found = recorder.explore(f"probe {number} ({name})", planned, recorder.attempt, errors)
            if found.run.steps:
                yield found


def _with_other_integers(call: Expectation, others: Sequence[Expectation], turn: int) -> Arrays:
    """The example's integers may leave much out, as a mask of zeros or a flag that is off does."""
    shapes = [x.shape for x in call.inputs]
    alike = [each.inputs for each in others if [x.shape for x in each.inputs] == shapes]
    pairs = zip(call.inputs, alike[turn % len(alike)], strict=True)
    return [own if is_float(own.dtype) else other for own, other in pairs]


def _large_calls(recorder: Recorder, entries: Sequence[str]) -> Iterator[Expectation]:
    for entry in entries:
        if trial := large_trial(recorder.choosers[entry]):
            inputs = recorder.model.split(trial.inputs)[0]
            yield RunBuilder(recorder.model, trial.label).next_call(entry, inputs)


def _unprobed(
    traces: Mapping[str, Any], errors: Sequence[Exception], some_ran: bool
) -> Iterator[str]:
    """A model with a callback may refuse some probes, as a guard does. No other has cause to."""
    equations = (each for traced in traces.values() for _, each in structure.sites(traced))
    if errors and not (some_ran and any("callback" in each.primitive.name for each in equations)):
        cause = describe(errors[0]).partition("\n")[0]
        yield (
            f"{'Some probes were not' if some_ran else 'No probe was'} tried, as JAX raised "
            f"({cause}). Pass --inputs that span the values which the model will meet."
        )


def _not_replaced(model: Model, generic: GenericWeights) -> Iterator[str]:
    """A constant that cannot take other values is no weight, but a variable is one."""
    if kept := [index for index in untrained(model.weights) if index not in generic.weights]:
        paths = model.weight_paths
        yield (
            f"No generic values were tried for {some([paths[index] for index in kept])}, which may "
            "be untrained, as JAX then raises or gives NaN. Check the trained checkpoint."
        )


def _unchanging(model: Model, everything: Suite, traces: Mapping[str, Any]) -> Iterator[str]:
    """Finds an entry point whose inputs lead only to outputs that never change."""
    for entry, reference in everything.references().items():
        if not reference.is_unchanging:
            continue
        body = opened(traces[entry])[0]
        inputs = set(model.split(body.invars[len(model.weights) :])[0])
        outputs, state = model.split(body.outvars)
        if _reads(body, inputs, outputs) and not _reads(body, inputs, state):
            yield (
                "JAX's outputs are the same on every trial and probe, so a file that ignores its "
                "inputs would pass. Give the harness a `sample`, or pass --inputs, that "
                "changes them."
            )
            return


def _reads(body: Any, inputs: set[Any], outputs: Sequence[Any]) -> bool:
    """Whether the values of some of a jaxpr's inputs lead to some of its outputs."""
    needed = structure.leading_to(body, (), outputs).values()
    atoms = itertools.chain(outputs, *(equation.invars for equation in needed))
    return any(not is_literal(atom) and atom in inputs for atom in atoms)
