"""What a row is checked on beyond its trials: probes and generic weights, with JAX's outputs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.jax_compat import is_literal, opened
from jaxcross.harness.models import probes
from jaxcross.harness.models.choice import Chooser, Run
from jaxcross.harness.models.constants import Constant, replaceable_constants, with_constants
from jaxcross.harness.models.crowded import crowded_trial
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.jaxprs import structure
from jaxcross.harness.models.jaxprs.watched import Place
from jaxcross.harness.models.run import Original
from jaxcross.harness.models.trials import Trial
from jaxcross.harness.models.untrained import generic, most_of, untrained
from jaxcross.harness.tracebacks import describe
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.harness.verdicts.tolerance import Array, Tolerance, is_float, tolerances
from jaxcross.reports.results import CaveatKind
from jaxcross.reports.words import some

_PROBES, _WEIGHTS = 2, 3

_Attempt: TypeAlias = Callable[[Arrays], Run | None]
_Changed: TypeAlias = "tuple[Beyond, _Attempt]"


@dataclass(frozen=True)
class Beyond:
    """What a cell that has passed its trials is tried on next.

    Attributes:
        references: For the probes, and for the generic weights, if there are any.
        weights: The generic weights, by their index among the model's.
        constants: Those that stand in for arrays which `apply` closes over.
        untaken: The bodies that no trial ran, each with whether a probe did.
        unchecked: For each of these checks that could not be made, the message of its caveat.
        scatters: Whether the program has a scatter whose updates may collide.
        crowded: Inputs with so many of those updates that a runtime shares them among threads.
    """

    references: Mapping[str, Reference] = field(default_factory=dict)
    weights: Mapping[int, Array] = field(default_factory=dict)
    constants: Mapping[Constant, Array] = field(default_factory=dict)
    untaken: Mapping[Place, bool] = field(default_factory=dict)
    unchecked: tuple[str, ...] = ()
    scatters: bool = False
    crowded: Trial | None = None

    def replacing(self, weights: Sequence[Any]) -> list[Any]:
        """The model's weights, with the generic ones in their places."""
        return [
            jax.device_put(self.weights[index]) if index in self.weights else weight
            for index, weight in enumerate(weights)
        ]

    def generic_model(self, model: FlatModel) -> FlatModel:
        """The model with all the generic weights."""
        return with_constants(replace(model, weights=self.replacing(model.weights)), self.constants)


def look_beyond(chooser: Chooser, trials: Reference, say: Callable[[str], None]) -> Beyond:
    """Runs JAX on the probes of a row whose trials have been chosen, and with generic weights."""
    say("running the probes")
    traced = chooser.original.traced([x.shape for x in chooser.runs[0].inputs])
    errors: list[Exception] = []
    probed = dict(_probes(chooser, errors))
    taken = {place for run in probed.values() for place in run.taken}
    scatters = bool(structure.colliding_scatters(traced))
    found = Beyond(
        {CaveatKind.PROBE: _reference(chooser, trials, probed)} if probed else {},
        untaken={place: place in taken for place in chooser.untaken()},
        unchecked=tuple(_unprobed(traced, errors, bool(probed))),
        scatters=scatters,
        crowded=crowded_trial(chooser) if scatters else None,
    )
    say("running the model with generic weights")
    labels = (trial.label for trial in trials.trials)
    runs = {**dict(zip(labels, chooser.runs, strict=True)), **probed}
    found = _with_generic_weights(chooser, trials, runs, found)
    further = [trial for reference in found.references.values() for trial in reference.trials]
    everything = replace(trials, trials=[*trials.trials, *further])
    is_explained = bool(trials.unchecked)  # As by inputs that could not be drawn.
    if (
        everything.is_unchanging
        and not is_explained
        and _reads_inputs(traced, len(chooser.runs[0].inputs))
    ):
        message = (
            "JAX's outputs are the same on every trial and probe, so a file that ignores its "
            "inputs would pass. Give the harness a `sample`, or pass --inputs, that changes them."
        )
        return replace(found, unchecked=(*found.unchecked, message))
    return found


def _with_generic_weights(
    chooser: Chooser, trials: Reference, runs: Mapping[str, Run], found: Beyond
) -> Beyond:
    """Adds generic weights, if some look untrained, and JAX's outputs with them on the runs."""
    model = chooser.original.model
    shapes = dict.fromkeys(tuple(x.shape for x in run.inputs) for run in chooser.runs)
    constants = replaceable_constants(chooser.program, map(chooser.original.traced, shapes))
    indices = untrained(model.weights)
    own: dict[int | Constant, Any] = {n: model.weights[n] for n in indices}
    own.update(constants.items())
    if not own:
        return found
    values: dict[bool, dict[int | Constant, Array]] = {}
    for signed in (True, False):
        rng = chooser.outline.generator(_WEIGHTS)
        values[signed] = {key: generic(rng, array, signed) for key, array in own.items()}

    def changing(keys: Sequence[int | Constant], signed: bool = False) -> _Changed | None:
        """The model with these replaced, unless that spoils its outputs on the example."""
        new = values[signed]
        beyond = replace(
            found,
            weights={key: new[key] for key in keys if isinstance(key, int)},
            constants={key: new[key] for key in keys if isinstance(key, Constant)},
        )
        other = Original(with_constants(model, beyond.constants)) if beyond.constants else None
        weights = beyond.replacing(model.weights)
        attempt = functools.partial(chooser.attempt, weights=weights, other=other)
        first = _best(attempt, [chooser.runs[0].inputs], [])
        return (beyond, attempt) if first and first.broken <= chooser.runs[0].broken else None

    keys = list(own)
    changed = changing(keys, signed=True) or changing(keys) or most_of(keys, changing)
    if changed:
        found, attempt = changed
        again = {
            label: run
            for label, before in runs.items()
            if (run := _best(attempt, [before.inputs], []))
        }
        reference = _reference(chooser, trials, again)
        found = replace(found, references={**found.references, CaveatKind.WEIGHTS: reference})
    # A constant that cannot take other values is no weight, but a variable is one.
    if kept := [model.weight_paths[n] for n in indices if n not in found.weights]:
        message = (
            f"No generic values were tried for {some(kept)}, which may be untrained, as JAX then "
            "raises or gives NaN. Check the trained checkpoint."
        )
        return replace(found, unchecked=(*found.unchecked, message))
    return found


def _probes(chooser: Chooser, errors: list[Exception]) -> Iterator[tuple[str, Run]]:
    # The example's integers may leave much out, as a mask of zeros or a flag that is off does.
    shapes = [x.shape for x in chooser.runs[0].inputs]
    bases = [run.inputs for run in chooser.runs if [x.shape for x in run.inputs] == shapes]
    for number, name in enumerate(probes.PROBES, 1):
        rng, example = chooser.outline.generator(_PROBES, number), bases[0]
        other = bases[number % len(bases)]
        base = [x if is_float(x.dtype) else y for x, y in zip(example, other, strict=True)]
        candidates = probes.candidates(rng, name, base, chooser.uses())
        if run := _best(chooser.attempt, candidates, errors):
            yield f"probe {number} ({name})", run


def _unprobed(traced: Any, errors: Sequence[Exception], some_ran: bool) -> Iterator[str]:
    """A model with a callback may refuse some probes, as a guard does. No other has cause to."""
    may_refuse = any("callback" in each.primitive.name for _, each in structure.sites(traced))
    if errors and not (may_refuse and some_ran):
        cause = describe(errors[0]).partition("\n")[0]
        yield (
            f"{'Some probes were not' if some_ran else 'No probe was'} tried, as JAX raised "
            f"({cause}). Pass --inputs that span the values which the model will meet."
        )


def _reads_inputs(traced: Any, count: int) -> bool:
    """Whether the values of the last `count` arguments lead to an output."""
    body = opened(traced)[0]
    needed = structure.leading_to(body, (), body.outvars).values()
    atoms = itertools.chain(body.outvars, *(equation.invars for equation in needed))
    inputs = set(body.invars[len(body.invars) - count :])
    return any(not is_literal(atom) and atom in inputs for atom in atoms)


def _best(attempt: _Attempt, candidates: Iterable[Arrays], errors: list[Exception]) -> Run | None:
    """Of the inputs that JAX takes, the first that leave most of its outputs finite.

    What JAX raises is added to `errors`.
    """
    best, most = None, 0.0
    for inputs in candidates:
        try:
            run = attempt(inputs)
        except Exception as error:
            errors.append(error)
            continue
        if run and (share := _finite_share(run)) > most:
            best, most = run, share
        if most == 1:
            break
    return best


def _finite_share(run: Run) -> float:
    return float(np.mean([np.isfinite(y).mean() if y.size else 1 for y in run.outputs]))


def _reference(chooser: Chooser, trials: Reference, runs: Mapping[str, Run]) -> Reference:
    """The user's tolerances are for the model's usual outputs, so here they can only add."""
    harness = chooser.original.model.harness

    def tolerance(output: Array, usual: Array) -> Tolerance:
        own = tolerances([output, usual])[0]
        return Tolerance(max(own.rtol, harness.rtol or 0), max(own.atol, harness.atol or 0))

    usual = chooser.runs[0].outputs
    expectations = [
        Expectation(label, run.inputs, run.outputs, list(map(tolerance, run.outputs, usual)), True)
        for label, run in runs.items()
    ]
    return Reference(trials.paths, expectations)
