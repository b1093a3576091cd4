"""Turning an outline into trials, by running JAX on drawn inputs until it can take them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.models.draws import Freedom, draw, holds_indices
from jaxcross.harness.models.fingerprint import digest_arrays
from jaxcross.harness.models.jaxprs.derived import derived_outputs
from jaxcross.harness.models.jaxprs.uses import Use
from jaxcross.harness.models.jaxprs.watched import Place, Sighting
from jaxcross.harness.models.run import AnalysisError, Original
from jaxcross.harness.models.sizes import Sizes, shapes_at
from jaxcross.harness.models.trials import (
    Draft,
    Outline,
    Purpose,
    Trial,
    Trials,
    calibration_generator,
    sampled,
)
from jaxcross.harness.tracebacks import describe
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.tolerance import is_float
from jaxcross.reports.words import some

# A loop may take this many times the example's steps, and in any case that many.
_STEPS_FACTOR, _LEAST_STEPS = 20, 1000
_DRAWS_FOR_BRANCHES, _TRIALS_FOR_BRANCHES = 48, 8
_SUPPLY = "Give the harness a `sample` or a `scenario`, or pass --inputs."


@dataclass(frozen=True)
class Run:
    """JAX's outputs on some inputs, and the bodies that ran."""

    inputs: Arrays
    outputs: Arrays
    taken: frozenset[Place] = frozenset()

    @property
    def broken(self) -> set[int]:
        """The outputs that hold a NaN or an infinity."""
        floats = ((n, y) for n, y in enumerate(self.outputs) if is_float(y.dtype))
        return {n for n, y in floats if not np.isfinite(y).all()}


class Chooser:
    """Chooses a row's trials.

    Args:
        say: Hears what is about to run.

    Attributes:
        runs: JAX's run on each trial that has been chosen.
    """

    def __init__(
        self, original: Original, program: Program, outline: Outline, say: Callable[[str], None]
    ) -> None:
        self.original, self.outline = original, outline
        self.runs: list[Run] = []
        self._program, self._say = program, say
        self._trials: list[Trial] = []
        self._own = outline.drafts[0][0].sizes
        self._uses: dict[object, list[Use]] = {}
        self._gaps: list[str] = []
        self._analysis_error = ""
        self._freest: Freedom | None = None  # Of the draws that a verdict stands on.

    @property
    def program(self) -> Program:
        """The row's program, which may be symbolic."""
        return self._program

    def choose(self) -> Trials:
        """Runs JAX on every trial. Raises what JAX raises on the last stand-in for one."""
        for turn, drafts in enumerate(self.outline.drafts, -1):
            if not self._fill(drafts, turn):
                self._gaps.append(_left_out(drafts[-1]))
        if self.outline.drafts[-1][0].inputs is None:
            self._reach_branches()
        calibration = self.calibration()
        seen = set(map(digest_arrays, calibration))
        apart = [
            replace(
                t, after_calibration=t.after_calibration and digest_arrays(t.inputs) not in seen
            )
            for t in self._trials
        ]
        flatters = not any(trial.after_calibration for trial in apart)
        trials, real = self._trials if flatters else apart, bool(self.outline.calibration)
        return Trials(trials, calibration, self.outline.notes, real, flatters)

    def unchecked(self, own_inputs: int | None = None) -> tuple[str, ...]:
        """For each check that the inputs chosen so far could not make, its caveat's message.

        Args:
            own_inputs: How many of the inputs are not state, in a model that has state.
        """
        gaps = [*self.outline.unchecked, *self._gaps]
        kept = self._never_drawn(own_inputs)
        if self._analysis_error:
            lost = f", and {some(kept)} kept the example's values" if kept else ""
            gaps.append(
                f"It is not known which indices are valid or which branches ran{lost}, as jaxcross "
                f"could not analyse the program ({self._analysis_error}). Please report that. "
                + (_SUPPLY if kept else "")
            )
        elif kept:
            why = (
                "they go into code that jaxcross cannot read, such as a callback or a kernel"
                if self._freest and self._freest < Freedom.FLOATS
                else "the model could not take any that were drawn"
            )
            gaps.append(
                f"No values but the example's were tried for {some(kept)}, as {why}. {_SUPPLY}"
            )
        return tuple(dict.fromkeys(gap.strip() for gap in gaps))

    def _never_drawn(self, count: int | None) -> list[str]:
        """The paths of the integers, flags and keys that should have varied, and have not."""
        if self._freest is None or self.outline.freedom >= Freedom.FLOATS:
            return []
        inputs = zip(self.original.model.input_paths, self.outline.like, self.uses(), strict=True)
        return [
            path
            for path, x, use in itertools.islice(inputs, count)
            if x.size and holds_indices(x, use) and (use.opaque or self._freest >= Freedom.FLOATS)
        ]

    def calibration(self) -> Sequence[Arrays]:
        """The user's batches, or drawn ones."""
        if self.outline.calibration:
            return self.outline.calibration
        turns, like = enumerate(self.outline.calibration_sizes), digest_arrays(self.outline.like)
        drawn = [self.batch(Purpose.CALIBRATION, turn, sizes) for turn, sizes in turns]
        return [batch for batch in drawn if digest_arrays(batch) != like] or drawn

    def batches(self, purpose: Purpose) -> Iterator[Arrays]:
        """Of the example's sizes, without end."""
        model, rng = self.original.model, self.outline.generator(purpose)
        for turn in itertools.count():
            given = sampled(model, self._program, rng, self._own)
            yield given or self.batch(purpose, turn, self._own)

    def reference(self, paths: Sequence[str]) -> Reference:
        """The chosen trials, with JAX's outputs at these paths."""
        harness, pairs = self.original.model.harness, zip(self._trials, self.runs, strict=True)
        runs = [(trial.label, run.inputs, run.outputs) for trial, run in pairs]
        drawn = {trial.label for trial in self._trials if trial.drawn}
        reference = Reference.of(paths, runs, harness.rtol, harness.atol, drawn)
        labelled = [
            replace(expected, labels=trial.batch.labels) if trial.batch else expected
            for trial, expected in zip(self._trials, reference.trials, strict=True)
        ]
        traced = self.original.traced([x.shape for x in self.runs[0].inputs])
        gaps = list(self.unchecked())
        if nan := reference.all_nan:
            gaps.append(
                f"No number of {some(nan)} was compared, as JAX gives only NaN there. Give example "
                "inputs on which it is finite."
            )
        derived = derived_outputs(traced)
        return replace(reference, trials=labelled, derived=derived, unchecked=tuple(gaps))

    def uses(self, sizes: Sizes | None = None) -> list[Use]:
        """What the program does with each input, at the example's sizes or at others."""
        shapes = tuple(shapes_at(self._program, self._own if sizes is None else sizes))
        if shapes not in self._uses:
            found = [Use(opaque=True) for _ in shapes]
            with self._analysing():
                found = self.original.uses(shapes, self.outline.like)
            self._uses[shapes] = found
        return self._uses[shapes]

    def attempt(
        self, inputs: Arrays, weights: Sequence[Any] | None = None, other: Original | None = None
    ) -> Run | None:
        """JAX's run, unless the inputs are such that runtimes may honestly differ, or hang.

        Args:
            other: The same model with other constants, to be run in its place.
        """
        original = other or self.original
        seen = self._watched(inputs, weights, original)
        return Run(inputs, original.run(inputs, weights), seen.taken) if seen else None

    def untaken(self) -> list[Place]:
        """The bodies that the inputs steer, and that no trial so far has run."""
        taken = {place for run in self.runs for place in run.taken}
        return [place for place in self._branches if place not in taken]

    @contextlib.contextmanager
    def _analysing(self) -> Iterator[None]:
        """Goes on after a failure of the analysis, which `unchecked` then reports."""
        try:
            yield
        except AnalysisError as error:
            if not self._analysis_error:
                traceback.print_exception(error)
                self._analysis_error = str(error).partition("\n")[0]

    @functools.cached_property
    def _branches(self) -> list[Place]:
        with self._analysing():
            return self.original.branches()
        return []

    def _fill(self, drafts: Sequence[Draft], turn: int) -> bool:
        for draft in drafts:
            label = draft.label(len(self._trials) + 1)
            self._say(f"running {label}")
            try:
                run = (
                    self._drawn(draft, turn) if draft.inputs is None else self._given(draft.inputs)
                )
            except Exception as error:
                if draft is not drafts[-1]:
                    self._gaps.append(_refused(draft, error))
                    continue
                if self.runs and self._program.is_symbolic:
                    error.add_note("If that size is not valid, add `polymorphic_constraints`.")
                error.add_note(f"This was in {label}.")
                raise
            if run:
                self._keep(draft, run)
                return True
        return False

    def _keep(self, draft: Draft, run: Run) -> None:
        label = draft.label(len(self._trials) + 1)
        self._trials.append(
            Trial(
                label,
                run.inputs,
                draft.after_calibration,
                draft.inputs is None,
                draft.tunes,
                draft.batch,
            )
        )
        self.runs.append(run)

    def _given(self, inputs: Arrays) -> Run:
        outputs = self.original.run(inputs)
        with self._analysing():
            if self._branches:
                return Run(inputs, outputs, self.original.watch(inputs).taken)
        return Run(inputs, outputs)

    def _drawn(self, draft: Draft, turn: int) -> Run | None:
        """The freest draw that runs. One that gives no new NaN or infinity is preferred."""
        best: tuple[Freedom, Run] | None = None
        errors = []
        for freedom, inputs in self._draws(draft.sizes, Purpose.TRIALS, turn):
            try:
                run = self.attempt(inputs)
            except Exception as error:
                errors.append(error)
                continue
            if run and run.broken <= self.runs[0].broken:
                best = freedom, run
                break
            if run and not best:
                best = freedom, run
        if best:
            self._took(best[0])
            return best[1]
        if errors and draft.sizes != self._own:
            raise errors[-1]
        return None

    def _took(self, freedom: Freedom) -> None:
        self._freest = min(self._freest or freedom, freedom)

    def _draws(self, sizes: Sizes, purpose: Purpose, turn: int) -> Iterator[tuple[Freedom, Arrays]]:
        like, shapes, uses = self.outline.like, shapes_at(self._program, sizes), self.uses(sizes)
        first = Freedom.FLOATS if self._example is None else self.outline.freedom
        for freedom in (each for each in Freedom if each >= first):
            fixed = purpose is Purpose.CALIBRATION
            rng = (calibration_generator if fixed else self.outline.generator)(
                purpose, turn, freedom
            )
            yield freedom, draw(rng, like, shapes, uses, freedom, turn)

    def _watched(
        self, inputs: Arrays, weights: Sequence[Any] | None = None, other: Original | None = None
    ) -> Sighting | None:
        if (example := self._example) is None:
            return Sighting()
        most = min(max(_STEPS_FACTOR * example.steps, _LEAST_STEPS), 2**30)
        seen = Sighting()
        with self._analysing():
            seen = (other or self.original).watch(inputs, most, weights)
        return seen if seen.hazards <= example.hazards and seen.steps < most else None

    @functools.cached_property
    def _example(self) -> Sighting | None:
        with self._analysing():
            return self.original.watch(self.original.model.inputs)
        return None

    def _reach_branches(self) -> None:
        """Adds trials that run bodies which the others have not."""
        start, limit = len(self.outline.drafts), len(self._trials) + _TRIALS_FOR_BRANCHES
        for turn in range(start, start + _DRAWS_FOR_BRANCHES):
            if not (wanted := set(self.untaken())) or len(self._trials) == limit:
                return
            _, inputs = next(self._draws(self._own, Purpose.TRIALS, turn))
            with contextlib.suppress(Exception):  # A body that stays untaken gets its caveat.
                seen = self._watched(inputs)
                if seen and seen.taken & wanted:
                    self._keep(Draft(self._own), Run(inputs, self.original.run(inputs), seen.taken))

    def batch(self, purpose: Purpose, turn: int, sizes: Sizes) -> Arrays:
        """Drawn as the trials are. If the inputs are all floats, they need no watching."""
        floats = all(is_float(x.dtype) for x in self.outline.like)
        judges = purpose is Purpose.VERDICT
        with contextlib.suppress(Exception):  # The model need not take other sizes.
            for freedom, inputs in self._draws(sizes, purpose, turn):
                with contextlib.suppress(Exception):  # Nor every draw.
                    if floats or self._watched(inputs):
                        if judges:
                            self._took(freedom)
                        return inputs
        if judges:
            self._gaps.append(_left_out(Draft(sizes)))
        return self.outline.like if sizes == self._own else self.batch(purpose, turn, self._own)


def _left_out(draft: Draft) -> str:
    return (
        f"A trial{draft.label(0).removeprefix('trial 0')} is left out, as all that was drawn for "
        f"it raises, takes an index out of range or does not end. {_SUPPLY}"
    )


def _refused(draft: Draft, error: Exception) -> str:
    cause = describe(error).partition("\n")[0]
    return (
        f"A trial{draft.label(0).removeprefix('trial 0')} is left out, as JAX raised on it "
        f"({cause}). If that size is not valid, add `polymorphic_constraints`."
    )
