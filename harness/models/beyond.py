"""What a row is checked on beyond its trials: probes and generic weights, with JAX's outputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.harness.models import probes
from jaxcross.harness.models.choice import Chooser, Run
from jaxcross.harness.models.jaxprs.watched import Place
from jaxcross.harness.models.untrained import generic, untrained
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.harness.verdicts.tolerance import Array, Tolerance, is_float, tolerances
from jaxcross.reports.results import CaveatKind

_PROBES, _WEIGHTS = 2, 3


@dataclass(frozen=True)
class Beyond:
    """What a cell that has passed its trials is tried on next.

    Attributes:
        references: For the probes, and for the generic weights, if there are any.
        weights: The generic weights, by their index among the model's.
        untaken: The bodies that no trial ran, each with whether a probe did.
    """

    references: Mapping[str, Reference] = field(default_factory=dict)
    weights: Mapping[int, Array] = field(default_factory=dict)
    untaken: Mapping[Place, bool] = field(default_factory=dict)

    def replacing(self, weights: Sequence[Any]) -> list[Any]:
        """The model's weights, with the generic ones in their places."""
        return [
            jax.device_put(self.weights[index]) if index in self.weights else weight
            for index, weight in enumerate(weights)
        ]


def look_beyond(chooser: Chooser, trials: Reference, say: Callable[[str], None]) -> Beyond:
    """Runs JAX on the probes of a row whose trials have been chosen, and with generic weights."""
    say("running the probes")
    probed = dict(_probes(chooser))
    taken = {place for run in probed.values() for place in run.taken}
    found = Beyond(
        {CaveatKind.PROBE: _reference(chooser, trials, probed)} if probed else {},
        untaken={place: place in taken for place in chooser.untaken()},
    )
    own = chooser.original.model.weights
    if not (indices := untrained(own)):
        return found
    say("running the model with generic weights")
    labels = (trial.label for trial in trials.trials)
    runs = {**dict(zip(labels, chooser.runs, strict=True)), **probed}
    for signed in (True, False):
        rng = chooser.outline.generator(_WEIGHTS)
        changed = replace(found, weights={n: generic(rng, own[n], signed) for n in indices})
        weights = changed.replacing(own)
        again = {
            label: run
            for label, before in runs.items()
            if (run := _best(chooser, [before.inputs], weights))
        }
        first = again.get(trials.trials[0].label)
        if first and first.broken <= chooser.runs[0].broken:
            reference = _reference(chooser, trials, again)
            return replace(changed, references={**found.references, CaveatKind.WEIGHTS: reference})
    return found


def _probes(chooser: Chooser) -> Iterator[tuple[str, Run]]:
    # The example's integers may leave much out, as a mask of zeros or a flag that is off does.
    shapes = [x.shape for x in chooser.runs[0].inputs]
    bases = [run.inputs for run in chooser.runs if [x.shape for x in run.inputs] == shapes]
    for number, name in enumerate(probes.PROBES, 1):
        rng, example = chooser.outline.generator(_PROBES, number), bases[0]
        other = bases[number % len(bases)]
        base = [x if is_float(x.dtype) else y for x, y in zip(example, other, strict=True)]
        if run := _best(chooser, probes.candidates(rng, name, base, chooser.uses())):
            yield f"probe {number} ({name})", run


def _best(
    chooser: Chooser, candidates: Iterable[Arrays], weights: Sequence[Any] | None = None
) -> Run | None:
    """Of the inputs that JAX takes, the first that leave most of its outputs finite."""
    best, most = None, 0.0
    for inputs in candidates:
        with contextlib.suppress(Exception):  # The model refuses them.
            if (run := chooser.attempt(inputs, weights)) and (share := _finite_share(run)) > most:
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
