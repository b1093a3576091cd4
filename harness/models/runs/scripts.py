"""Which calls make up a run. This is all that differs between the kinds of harness.

Each entry point's `InputChooser` supplies inputs: the example's, the user's or drawn ones. A script
arranges those into runs.
"""

from __future__ import annotations

import abc
import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.stateful import PLAIN
from jaxcross.harness.models.runs.long_runs import long_run
from jaxcross.harness.models.runs.recording import FIRST_CALLS, Recorder, RunBuilder, opening_digest
from jaxcross.harness.models.runs.scenario import Cue, asks_for, play
from jaxcross.harness.models.trials import Outline, Purpose, Trial, calibration_generator
from jaxcross.harness.verdicts.runs import Run

_MOST_FURTHER_BATCHES, _MOST_FURTHER_RUNS = 256, 31
_MOST_REPEATS = 3  # After so many known runs in a row, a script has no new ones.
_ROUNDS = 4  # In a run without a scenario, each entry point is called so often.
# A scenario calibrates on some whole runs, and on the first calls of more.
_WHOLE_RUNS, _SHORT_RUNS = 2, 22


class Script(abc.ABC):
    """Records the runs of one row.

    Attributes:
        count: The number of trials that is asked for.
    """

    def __init__(self, recorder: Recorder, seed: int, count: int) -> None:
        self.recorder, self.model, self.seed, self.count = recorder, recorder.model, seed, count

    @property
    def is_given(self) -> bool:
        """Whether `--inputs` feeds some entry point."""
        return any(chooser.outline.is_given for chooser in self.recorder.choosers.values())

    @property
    def has_real_inputs(self) -> bool:
        """Whether the user supplies the inputs of every entry point."""
        return all(outline.is_given or outline.calibration for outline in self._outlines)

    @property
    def has_real_calibration(self) -> bool:
        """Whether the user supplies the inputs of the calibration runs."""
        return all(outline.calibration for outline in self._outlines)

    @abc.abstractmethod
    def trials(self) -> list[Run]:
        """The runs on which every column is judged, still without their tolerances."""

    @abc.abstractmethod
    def calibration(self) -> list[Run]:
        """The runs that a quantiser may see. They are the same for every seed."""

    @abc.abstractmethod
    def further(self, purpose: Purpose, first: Run, seen: set[str]) -> Iterator[Run]:
        """Yields new runs for a lossy verdict or a search, with their tolerances.

        Args:
            first: The first trial.
            seen: The `opening_digest` of each run so far. Those of the new ones are added.
        """

    def long_runs(self) -> list[Run]:
        """The runs in which a lossy file's error has time to build up."""
        return []

    @property
    def _outlines(self) -> list[Outline]:
        """The outlines of the entry points whose inputs the script must supply."""
        choosers = self.recorder.choosers.values()
        taking = [each.outline for each in choosers if each.function.model.own_inputs]
        return taking or [each.outline for each in choosers]

    def _facts(self, entry: str, trial: Trial) -> dict[str, Any]:
        """The fields of a call's `Expectation` that follow from where its inputs come from."""
        chooser = self.recorder.choosers[entry]
        # The example may be a stand-in, such as zeros, if the user gives inputs in another way.
        is_stand_in = trial.is_example and chooser.function.model.harness.sample is not None
        return {
            "lenient": trial.drawn,
            "labels": trial.labels,
            "typical": bool(trial.batch) if chooser.outline.is_given else not is_stand_in,
        }

    def _while_new(self, runs: Iterable[Run], seen: set[str]) -> Iterator[Run]:
        repeats = 0
        for run in itertools.islice(runs, _MOST_FURTHER_RUNS):
            repeats = repeats + 1 if opening_digest(run) in seen else 0
            if repeats == _MOST_REPEATS:
                return
            if not repeats:
                seen.add(opening_digest(run))
                self.recorder.set_tolerances([run])
                yield run


class SingleCalls(Script):
    """The script for a plain model: each set of inputs is a run of one call."""

    def trials(self) -> list[Run]:
        chooser, runs = self.recorder.choosers[PLAIN], []
        for trial, evaluation in zip(chooser.choose(), chooser.evaluations, strict=True):
            run = self._run(
                trial.label, trial.inputs, evaluation.outputs, self._facts(PLAIN, trial)
            )
            runs.append(replace(run, held_out=trial.after_calibration, tunes=trial.tunes))
        return runs

    def calibration(self) -> list[Run]:
        # With no state to compute, JAX need not run these.
        batches = enumerate(self.recorder.choosers[PLAIN].calibration(), 1)
        return [self._run(f"calibration batch {n}", inputs, [], {}) for n, inputs in batches]

    def further(self, purpose: Purpose, first: Run, seen: set[str]) -> Iterator[Run]:
        chooser, (example,), count = self.recorder.choosers[PLAIN], first.steps, 0
        for inputs in itertools.islice(chooser.batches(purpose), _MOST_FURTHER_BATCHES):
            label = f"{_further_word(purpose)} batch {count + 1}"
            if (digest := opening_digest(self._run(label, inputs, [], {}))) in seen:
                continue
            seen.add(digest)
            self.recorder.say(f"running {label}")
            outputs = chooser.function.run(inputs)
            if [y.shape for y in outputs] == [y.shape for y in example.outputs]:
                (call,) = self._run(label, inputs, outputs, {}).steps
                count += 1
                yield Run.of_call(replace(call, tolerances=example.tolerances))

    def _run(self, label: str, inputs: Arrays, outputs: Arrays, facts: Mapping[str, Any]) -> Run:
        builder = RunBuilder(self.model, label)
        builder.add(builder.next_call(PLAIN, inputs, **facts), outputs)
        return builder.run


class Rounds(Script):
    """The script for a model with no scenario: a run calls each entry point in turn."""

    def trials(self) -> list[Run]:
        labels = _labels("trial")
        own = {name: [t for t in chosen if not t.batch] for name, chosen in self._chosen.items()}
        feeds = self._filled(own, _ROUNDS * (1 if self.is_given else self.count))
        runs = [replace(r, held_out=not self.is_given) for r in self._runs(labels, feeds, _ROUNDS)]
        return [*runs, *self.streams(labels)]

    def streams(self, labels: Iterator[str]) -> Iterator[Run]:
        """Yields the batches of `--inputs` as consecutive calls: one run for each of their uses."""
        for use in ((True, False), (False, True), (False, False)):
            batches = {
                name: [t for t in chosen if t.batch and (t.after_calibration, t.tunes) == use]
                for name, chosen in self._chosen.items()
            }
            for run in self._runs(labels, self._filled(batches, 0), None):
                yield replace(run, held_out=use[0], tunes=use[1])

    def calibration(self) -> list[Run]:
        batches = {name: each.calibration() for name, each in self.recorder.choosers.items()}
        rounds = max(map(len, batches.values()))
        feeds = {
            name: [Trial("", inputs) for inputs in itertools.islice(itertools.cycle(own), rounds)]
            for name, own in batches.items()
        }
        length = None if self.is_given else _ROUNDS
        return list(self._runs(_labels("calibration run"), feeds, length))

    def further(self, purpose: Purpose, first: Run, seen: set[str]) -> Iterator[Run]:
        feeds = {name: self._drawn(name, purpose) for name in self.model.entries}
        labels = _labels(f"{_further_word(purpose)} run")
        return self._while_new(self._runs(labels, feeds, _ROUNDS), seen)

    def long_runs(self) -> list[Run]:
        def inputs(entry: str) -> Iterator[Trial]:
            given = [t for t in self._chosen[entry] if t.batch and t.after_calibration]
            return itertools.cycle(given) if given else self._drawn(entry, Purpose.LONG_RUN)

        feeds = {entry: inputs(entry) for entry in self.model.entries}
        answering = [name for name, result in self.model.results.items() if jax.tree.leaves(result)]
        return [long_run(self.recorder, entry, feeds) for entry in answering if self.model.state]

    @functools.cached_property
    def _chosen(self) -> dict[str, list[Trial]]:
        """The trials that each entry point would have as a plain model."""
        return {name: chooser.choose() for name, chooser in self.recorder.choosers.items()}

    def _drawn(self, entry: str, purpose: Purpose) -> Iterator[Trial]:
        chooser = self.recorder.choosers[entry]
        sizes = [trial.sizes for trial in self._chosen[entry] if not trial.batch]
        is_drawn = chooser.function.model.harness.sample is None
        return (Trial("", inputs, drawn=is_drawn) for inputs in chooser.batches(purpose, sizes))

    def _filled(self, feeds: Mapping[str, Sequence[Trial]], least: int) -> dict[str, list[Trial]]:
        """Fills the feeds up with drawn inputs, to one length of at least `least`."""
        length, filled = max(least, *map(len, feeds.values())), {}
        for name, own in feeds.items():
            more = itertools.islice(self._drawn(name, Purpose.ROUNDS), length - len(own))
            filled[name] = [*own, *more]
        return filled

    def _runs(
        self, labels: Iterator[str], feeds: Mapping[str, Iterable[Trial]], length: int | None
    ) -> Iterator[Run]:
        """Yields runs of `length` rounds. A run ends sooner if its state is full, as a cache is."""
        builder = None
        for number, trials in enumerate(zip(*feeds.values(), strict=True), 1):
            for entry, trial in zip(feeds, trials, strict=True):
                inputs = self.model.split(trial.inputs)[0]
                if builder and self._is_full(entry, inputs, builder.state):
                    yield builder.run
                    builder = None
                builder = builder or RunBuilder(self.model, next(labels))
                self.recorder.call(builder, entry, inputs, **self._facts(entry, trial))
            if builder and length and number % length == 0:
                yield builder.run
                builder = None
        if builder:
            yield builder.run

    def _is_full(self, entry: str, inputs: Arrays, state: Arrays) -> bool:
        """Whether a call is valid from the initial state, and no longer from this one."""
        is_valid = self.recorder.choosers[entry].is_valid
        return not is_valid([*inputs, *state]) and is_valid([*inputs, *self.model.state])


class ScenarioRuns(Script):
    """The user's scenario makes the calls.

    A scenario with the parameter `inputs` runs once for each set of one entry point's inputs. For
    any other, the batches of `--inputs` make runs of their own, as they do without a scenario.
    """

    def trials(self) -> list[Run]:
        chosen: Iterable[Trial | None] = itertools.repeat(None, self.count)
        if self._feed:
            chosen = self.recorder.choosers[self._feed].choose()
        labels, runs = _labels("trial"), []
        for number, trial in enumerate(chosen, 1):
            runs.append(self._run(next(labels), Purpose.TRIALS, number, trial))
        return [*runs, *(self._rounds.streams(labels) if self._rounds else ())]

    def calibration(self) -> list[Run]:
        batches: Sequence[Trial | None] = [None] * (_WHOLE_RUNS + _SHORT_RUNS)
        if self._feed:
            batches = [Trial("", x) for x in self.recorder.choosers[self._feed].calibration()]
        runs = [
            self._run(f"calibration run {number}", Purpose.CALIBRATION, number, trial)
            for number, trial in enumerate(batches, 1)
        ]
        return [*runs, *(self._rounds.calibration() if self._rounds else ())]

    def further(self, purpose: Purpose, first: Run, seen: set[str]) -> Iterator[Run]:
        batches: Iterable[Trial | None] = itertools.repeat(None)
        if self._feed:
            batches = (Trial("", x) for x in self.recorder.choosers[self._feed].batches(purpose))
        runs = (
            self._run(f"{_further_word(purpose)} run {number}", purpose, number, trial)
            for number, trial in enumerate(batches, 1)
        )
        return self._while_new(runs, seen)

    @functools.cached_property
    def _feed(self) -> str | None:
        """The entry point whose inputs the scenario gets: the first that `--inputs` fits."""
        if not asks_for(self.model, "inputs"):
            return None
        choosers = self.recorder.choosers

        def preference(name: str) -> tuple[bool, bool]:
            return choosers[name].outline.is_given, bool(self.model.entries[name].own_inputs)

        return max(choosers, key=preference)

    @property
    def _outlines(self) -> list[Outline]:
        return [self.recorder.choosers[self._feed].outline] if self._feed else []

    @functools.cached_property
    def _rounds(self) -> Rounds | None:
        has_streams = self.is_given and not self._feed
        return Rounds(self.recorder, self.seed, self.count) if has_streams else None

    def _run(self, label: str, purpose: Purpose, number: int, trial: Trial | None) -> Run:
        builder, facts, arguments = RunBuilder(self.model, label), {}, None
        if trial and self._feed:
            structure = jax.tree.structure(self.model.arguments(self._feed))
            arguments = jax.tree.unflatten(structure, self.model.split(trial.inputs)[0])
            facts = self._facts(self._feed, trial) if purpose is Purpose.TRIALS else {}

        def answer(entry: str, inputs: Arrays) -> Arrays:
            outputs = self.recorder.call(builder, entry, inputs, **facts)
            self.recorder.say(f"running the scenario after {builder.run.steps[-1].label}")
            return outputs

        self.recorder.say(f"running the scenario of {label}")
        cue = Cue(label, self._generator(purpose, number), purpose, arguments)
        is_short = purpose is Purpose.CALIBRATION and number > _WHOLE_RUNS
        result = play(self.model, cue, answer, FIRST_CALLS if is_short else None)
        run, metric = builder.run, self.model.harness.metric
        if metric and metric.per_run:
            run = replace(run, cue=cue, result=result)
        return replace(run, held_out=trial.after_calibration, tunes=trial.tunes) if trial else run

    def _generator(self, purpose: Purpose, number: int) -> np.random.Generator:
        if purpose is Purpose.CALIBRATION:
            return calibration_generator(number)
        entropy = hashlib.sha256(f"{self.seed}:{self.recorder.program.name}".encode()).digest()
        return np.random.default_rng([*entropy, purpose, number])


def _labels(word: str) -> Iterator[str]:
    return (f"{word} {number}" for number in itertools.count(1))


def _further_word(purpose: Purpose) -> str:
    return "tuning" if purpose is Purpose.TUNING else "further"
