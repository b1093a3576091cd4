"""Runs: sequences of calls to a model's entry points, with how each call changed the state.

A plain model's trial is a run of one call, with an empty state.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.harness.verdicts.tolerance import Array

# A call changes little of a leaf that is larger, such as a cache, so only that much is kept.
_SMALL = 2**12


@dataclass(frozen=True)
class Write:
    """A leaf's new elements at these flat places. With no places, `values` is the whole leaf."""

    values: Array
    places: Array | None = None

    @staticmethod
    def between(old: Array, new: Array) -> Write:
        """The write that turns `old` into `new`."""
        if new.size <= _SMALL or (old.shape, old.dtype) != (new.shape, new.dtype):
            return Write(new.copy())
        bits = f"u{new.itemsize}" if new.itemsize <= 8 else new.dtype
        places = np.flatnonzero(old.ravel().view(bits) != new.ravel().view(bits))
        if 2 * places.size > new.size:
            return Write(new.copy())
        return Write(new.ravel()[places], places.astype(np.min_scalar_type(new.size)))


@dataclass
class Run:
    """The calls of one trial or probe, as JAX or a converted model answered them.

    Attributes:
        initial: The state before the first call.
        steps: Each call, with its entry point's own inputs and outputs.
        writes: For each call, one for each leaf of the state.
        resumes: Whether `initial` is from the middle of another run, and not the model's own.
        held_out: Whether the run may judge a file that was calibrated.
        tunes: Whether a search may tune on the run.
        cue: What the scenario needs to make this run again, if the metric scores whole runs.
        result: What the scenario returned, likewise.
    """

    label: str
    initial: Sequence[Array] = ()
    steps: list[Expectation] = field(default_factory=list)
    writes: list[list[Write]] = field(default_factory=list)
    resumes: bool = False
    held_out: bool = True
    tunes: bool = False
    cue: Any = None
    result: Any = None

    @classmethod
    def of_call(cls, call: Expectation) -> Run:
        """A run of one call, with no state."""
        return cls(call.label, (), [call], [[]])

    def add(self, step: Expectation, before: Sequence[Array], after: Sequence[Array]) -> None:
        """Records a call, given the state before and after it."""
        self.steps.append(step)
        self.writes.append(list(map(Write.between, before, after)))

    def states(self) -> Iterator[list[Array]]:
        """Yields the initial state, and the state after each call. Each holds until the next."""
        state = [np.array(leaf) for leaf in self.initial]
        yield state
        for writes in self.writes:
            for index, write in enumerate(writes):
                if write.places is None:
                    state[index] = np.array(write.values)
                else:
                    state[index].reshape(-1)[write.places] = write.values
            yield state

    def single_calls(self, indices: Iterable[int] | None = None) -> Iterator[Run]:
        """Yields each call, or those at `indices`, as a run that resumes from the state before."""
        wanted = set(range(len(self.steps)) if indices is None else indices)
        calls = zip(self.steps, self.writes, self.states(), strict=False)
        for index, (step, writes, state) in enumerate(calls):
            if index in wanted:
                before = [leaf.copy() for leaf in state]
                yield Run(step.label, before, [step], [writes], bool(before), self.held_out)

    def single_call(self, index: int) -> Run:
        """The call at `index`, as a run that resumes from the state before it."""
        return next(self.single_calls([index]))

    def answered(self, results: Sequence[Array]) -> Run:
        """A replay of a run of one call, from that call's outputs followed by the state."""
        found, own = Run(self.label, self.initial), len(results) - len(self.initial)
        found.add(replace(self.steps[0], outputs=results[:own]), self.initial, results[own:])
        return found

    def flat_outputs(self) -> list[Array]:
        """The outputs of the last call, followed by the whole state after it."""
        *_, state = self.states()
        return [*self.steps[-1].outputs, *state]


@dataclass(frozen=True)
class Suite:
    """Runs on JAX, with the rules by which a converted model's replays of them are judged.

    Attributes:
        outputs: The paths of each entry point's own outputs.
        state: The paths of the state's leaves. Empty if the state is not to be compared.
        final: Whether the user set a tolerance, so that floats get no second opinion.
        derived: The places of each entry point's integer outputs that come from floats.
        exploratory: Whether the runs go beyond the model's usual inputs or weights, as probes do.
            Only JAX's finite values count then, and no tolerance is suggested.
    """

    outputs: Mapping[str, Sequence[str]]
    runs: Sequence[Run]
    state: Sequence[str] = ()
    final: bool = False
    derived: Mapping[str, frozenset[int]] = field(default_factory=dict)
    exploratory: bool = False

    @classmethod
    def of(cls, reference: Reference) -> Suite:
        """The trials of a plain function, each as a run of one call."""
        runs = list(map(Run.of_call, reference.trials))
        return cls({"": reference.paths}, runs, (), reference.final, {"": reference.derived})

    def with_runs(self, runs: Iterable[Run]) -> Suite:
        """A suite of other runs, with the same rules."""
        return replace(self, runs=list(runs))

    def calls(self, entry: str) -> Iterator[tuple[Run, int]]:
        """Yields the run and the index of each call to an entry point."""
        for run in self.runs:
            yield from ((run, n) for n, step in enumerate(run.steps) if step.entry == entry)

    def first_calls(self, count: int) -> list[Expectation]:
        """The first `count` calls to each entry point, in the order in which they were made."""
        chosen = {
            id(run.steps[index])
            for entry in self.outputs
            for run, index in itertools.islice(self.calls(entry), count)
        }
        return [step for run in self.runs for step in run.steps if id(step) in chosen]

    def references(self) -> dict[str, Reference]:
        """The calls of each entry point that has any, with their own outputs and no state."""
        found = {}
        for entry, paths in self.outputs.items():
            if steps := [run.steps[index] for run, index in self.calls(entry)]:
                derived = self.derived.get(entry, frozenset())
                found[entry] = Reference(paths, steps, self.final, derived)
        return found

    def flat_reference(self, call: Run) -> Reference:
        """A run of one call as a plain trial, with the whole state last on both sides."""
        (step,) = call.steps
        trial = replace(
            step,
            inputs=[*step.inputs, *call.initial],
            outputs=call.flat_outputs(),
            tolerances=[*step.tolerances, *step.state_tolerances],
        )
        return Reference([*self.outputs[step.entry], *self.state], [trial], self.final)
