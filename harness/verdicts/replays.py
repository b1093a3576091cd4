"""The verdict on a converted model's replays of JAX's runs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxcross.harness.verdicts.judge import Verdict, combined, judge
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.harness.verdicts.rounding import DisturbedRuns
from jaxcross.harness.verdicts.runs import Run, Suite, Write
from jaxcross.harness.verdicts.tolerance import Array, is_float

# Gives JAX's disturbed results, outputs and then state, at the call of that index in a run.
Disturb = Callable[[Run, int], DisturbedRuns]


@dataclass(frozen=True)
class ComparedCall:
    """A call of a run, with the converted model's answer to it.

    Attributes:
        places: For each leaf of the state, the flat places that either side wrote. None stands for
            the whole leaf. The other elements were compared when they last changed.
        expected: JAX's outputs, followed by its state at those places.
        found: The converted model's outputs and state, likewise.
    """

    run: Run
    index: int
    places: Sequence[Array | None]
    expected: Expectation
    found: list[Array]

    def disturbed(self, disturb: Disturb) -> DisturbedRuns:
        """JAX's disturbed results at this call, cut to the same places."""
        count = len(self.run.steps[self.index].outputs)

        def cut(results: Sequence[Array]) -> list[Array]:
            return [*results[:count], *_at(self.places, results[count:])]

        groups = vars(disturb(self.run, self.index)).values()
        return DisturbedRuns(*(list(map(cut, group)) for group in groups))


@dataclass(frozen=True)
class Replayed:
    """A suite, with a converted model's replay of each of its runs."""

    suite: Suite
    replays: Sequence[Run]

    def only(self, keep: Callable[[Run, Run], bool]) -> Replayed:
        """The runs for which `keep(run, replay)` holds."""
        pairs = [pair for pair in self.pairs() if keep(*pair)]
        runs, replays = [run for run, _ in pairs], [replay for _, replay in pairs]
        return replace(self, suite=self.suite.with_runs(runs), replays=replays)

    def pairs(self) -> Iterator[tuple[Run, Run]]:
        """Yields each of JAX's runs with its replay."""
        return zip(self.suite.runs, self.replays, strict=True)

    def by_entry(self) -> Iterator[tuple[Reference, list[ComparedCall]]]:
        """Yields each entry point's calls as the trials of one reference, state included."""
        suite = self.suite
        every = [call for run, replay in self.pairs() for call in self._compared(run, replay)]
        for entry, paths in suite.outputs.items():
            if not (calls := [call for call in every if call.expected.entry == entry]):
                continue
            cut = {n for call in calls for n, at in enumerate(call.places) if at is not None}
            reference = Reference(
                [*paths, *suite.state],
                [call.expected for call in calls],
                suite.final,
                suite.derived.get(entry, frozenset()),
                partial=frozenset(len(paths) + leaf for leaf in cut),
                suggests_tolerance=not suite.exploratory,
            )
            yield reference, calls

    def verdict(self, disturb: Disturb | None = None) -> Verdict:
        """Judges every call. The fault, if any, is the earliest among the entry points.

        Args:
            disturb: Without it, no second opinion on rounding is asked.
        """

        def judged(reference: Reference, calls: Sequence[ComparedCall]) -> Verdict:
            found = [call.found for call in calls]
            if disturb is None:
                return judge(reference, found)
            return judge(reference, found, disturbed=lambda index: calls[index].disturbed(disturb))

        verdicts = itertools.starmap(judged, self.by_entry())
        order = {run.steps[0].trial: number for number, run in enumerate(self.suite.runs)}

        def position(verdict: Verdict) -> tuple[int, int]:
            fault = verdict.fault
            return (order.get(fault.trial, 0), fault.step or 0) if fault else (0, 0)

        return combined(sorted(verdicts, key=position))

    def _compared(self, run: Run, replay: Run) -> Iterator[ComparedCall]:
        # A replay ends early if its state changes shape.
        states = itertools.islice(zip(run.states(), replay.states(), strict=False), 1, None)
        for index in range(min(len(run.steps), len(replay.steps))):
            step, found = run.steps[index], list(replay.steps[index].outputs)
            places: list[Array | None] = []
            if self.suite.state:
                own_state, found_state = next(states)
                places = [None] * len(own_state)
                if len(found_state) == len(own_state):
                    places = list(map(_written, run.writes[index], replay.writes[index]))
                    found += _at(places, found_state)
                step = replace(
                    step,
                    outputs=[*step.outputs, *_at(places, own_state)],
                    tolerances=[*step.tolerances, *step.state_tolerances],
                )
            if self.suite.exploratory:
                found = _where_finite(step.outputs, found)
            yield ComparedCall(run, index, places, step, found)


def _at(places: Sequence[Array | None], state: Sequence[Array]) -> list[Array]:
    pairs = zip(places, state, strict=False)
    return [leaf.copy() if at is None else leaf.ravel()[at] for at, leaf in pairs]


def _written(one: Write, other: Write) -> Array | None:
    if one.places is None or other.places is None:
        return None
    return np.union1d(one.places, other.places)


def _where_finite(expected: Sequence[Array], found: list[Array]) -> list[Array]:
    """The converted model's outputs, with JAX's own wherever those are NaN or infinite."""
    if [(y.shape, y.dtype) for y in expected] != [(y.shape, y.dtype) for y in found]:
        return found
    return [
        np.where(np.isfinite(own), other, own) if is_float(own.dtype) else other
        for own, other in zip(expected, found, strict=True)
    ]
