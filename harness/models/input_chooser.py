"""Turning an outline into trials, by running JAX on drawn inputs until it can take them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.models.draws import Freedom, draw, holds_indices
from jaxcross.harness.models.fingerprint import digest_arrays
from jaxcross.harness.models.jax_function import AnalysisError, JaxFunction
from jaxcross.harness.models.jaxprs.uses import Use
from jaxcross.harness.models.jaxprs.watched import Location, Sighting
from jaxcross.harness.models.sizes import Sizes, shapes_at
from jaxcross.harness.models.trials import (
    Outline,
    Purpose,
    Trial,
    TrialPlan,
    calibration_generator,
    sampled,
)
from jaxcross.harness.tracebacks import describe
from jaxcross.harness.verdicts.tolerance import is_float, not_finite
from jaxcross.reports.words import some

# A loop may take this many times the example's steps, and in any case that many.
_STEPS_FACTOR, _LEAST_STEPS = 20, 1000
_DRAWS_FOR_BRANCHES, _TRIALS_FOR_BRANCHES = 48, 8
_SUPPLY = "Give the harness a `sample` or a `scenario`, or pass --inputs."


@dataclass(frozen=True)
class Evaluation:
    """JAX's outputs on some inputs, and the bodies that ran."""

    inputs: Arrays
    outputs: Arrays
    taken: frozenset[Location] = frozenset()

    @property
    def broken(self) -> set[int]:
        """The outputs that hold a NaN or an infinity."""
        return not_finite(self.outputs)

    @functools.cached_property
    def finite_share(self) -> float:
        """The share of the outputs' elements that are finite, averaged over the outputs."""
        shares = [np.isfinite(y).mean() if y.size else 1 for y in self.outputs]
        return float(np.mean(shares or 1))


class InputChooser:
    """Chooses valid inputs for one function. A state among its inputs stays the initial one.

    Args:
        say: Is called with a description of what is about to run.

    Attributes:
        evaluations: JAX's outputs on each trial that has been chosen.
    """

    def __init__(
        self, function: JaxFunction, program: Program, outline: Outline, say: Callable[[str], None]
    ) -> None:
        self.function, self.outline = function, outline
        self.evaluations: list[Evaluation] = []
        self.program, self._say = program, say
        self._trials: list[Trial] = []
        self._own = outline.plans[0][0].sizes
        self._uses: dict[object, list[Use]] = {}
        self._gaps: list[str] = []
        self._analysis_error = ""
        self._freest: Freedom | None = None  # The freest of the draws that a verdict rests on.

    def choose(self) -> list[Trial]:
        """Runs JAX on every trial. Raises what JAX raises on the last stand-in for one."""
        for turn, plans in enumerate(self.outline.plans, -1):
            if not self._fill(plans, turn):
                self._gaps.append(_left_out(plans[-1]))
        if self.outline.plans[-1][0].inputs is None:
            self._reach_branches()
        return self._trials

    def unchecked(self) -> tuple[str, ...]:
        """The caveats' messages for the checks that the inputs chosen so far could not make."""
        gaps = [*(self.outline.unchecked if self._trials else ()), *self._gaps]
        kept = self._never_drawn()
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

    def _never_drawn(self) -> list[str]:
        """The paths of the integers, flags and keys that should have varied, and have not."""
        if self._freest is None or self.outline.freedom >= Freedom.FLOATS:
            return []
        inputs = zip(self.function.model.input_paths, self.outline.like, self.uses(), strict=True)
        return [
            path
            for path, x, use in itertools.islice(inputs, len(self.function.model.own_inputs))
            if x.size and holds_indices(x, use) and (use.opaque or self._freest >= Freedom.FLOATS)
        ]

    def calibration(self) -> Sequence[Arrays]:
        """The user's batches, or drawn ones."""
        if self.outline.calibration:
            return self.outline.calibration
        turns, like = enumerate(self.outline.calibration_sizes), digest_arrays(self.outline.like)
        drawn = [self.batch(Purpose.CALIBRATION, turn, sizes) for turn, sizes in turns]
        return [batch for batch in drawn if digest_arrays(batch) != like] or drawn

    def batches(self, purpose: Purpose, sizes: Sequence[Sizes] = ()) -> Iterator[Arrays]:
        """Yields inputs without end, at each of these sizes in turn, or else at the example's."""
        model, rng = self.function.model, self.outline.generator(purpose)
        for turn, each in enumerate(itertools.cycle(sizes or [self._own])):
            yield sampled(model, self.program, rng, each) or self.batch(purpose, turn, each)

    def uses(self, sizes: Sizes | None = None) -> list[Use]:
        """What the program does with each input, at the example's sizes or at others."""
        shapes = tuple(shapes_at(self.program, self._own if sizes is None else sizes))
        if shapes not in self._uses:
            found = [Use(opaque=True) for _ in shapes]
            with self._analysing():
                found = self.function.uses(shapes, self.outline.like)
            self._uses[shapes] = found
        return self._uses[shapes]

    def attempt(
        self, inputs: Arrays, weights: Sequence[Any] | None = None, other: JaxFunction | None = None
    ) -> Evaluation | None:
        """JAX's run, unless the inputs are such that runtimes may honestly differ, or hang.

        Args:
            other: The same model with other constants, to be run in its place.
        """
        function = other or self.function
        seen = self._watched(inputs, weights, function)
        return Evaluation(inputs, function.run(inputs, weights), seen.taken) if seen else None

    def is_valid(self, inputs: Arrays) -> bool:
        """Whether the inputs keep indices in range and loops short, as the example's do."""
        return self._watched(inputs) is not None

    def hazards(self, inputs: Arrays) -> frozenset[Location]:
        """The operations that meet an index out of range, or the like, on these inputs."""
        return self._sighting(inputs).hazards

    def taken(self, inputs: Arrays) -> frozenset[Location]:
        """The branches and loop bodies that run on these inputs."""
        return self._sighting(inputs).taken

    @functools.cached_property
    def branches(self) -> list[Location]:
        """The bodies that run or not, as the inputs and the state decide."""
        with self._analysing():
            return self.function.branches()
        return []

    def _sighting(self, inputs: Arrays) -> Sighting:
        with self._analysing():
            return self.function.watch(inputs)
        return Sighting()

    def _untaken(self) -> set[Location]:
        return set(self.branches).difference(*(each.taken for each in self.evaluations))

    @contextlib.contextmanager
    def _analysing(self) -> Iterator[None]:
        """Goes on after a failure of the analysis, which `unchecked` then reports."""
        try:
            yield
        except AnalysisError as error:
            if not self._analysis_error:
                traceback.print_exception(error)
                self._analysis_error = str(error).partition("\n")[0]

    def _fill(self, plans: Sequence[TrialPlan], turn: int) -> bool:
        for plan in plans:
            label = plan.label(len(self._trials) + 1)
            self._say(f"running {label}")
            try:
                run = self._drawn(plan, turn) if plan.inputs is None else self._given(plan.inputs)
            except Exception as error:
                if plan is not plans[-1]:
                    self._gaps.append(_refused(plan, error))
                    continue
                if self.evaluations and self.program.is_symbolic:
                    error.add_note("If that size is not valid, add `polymorphic_constraints`.")
                error.add_note(f"This was in {label}.")
                raise
            if run:
                self._keep(plan, run)
                return True
        return False

    def _keep(self, plan: TrialPlan, evaluation: Evaluation) -> None:
        trial = Trial(
            plan.label(len(self._trials) + 1),
            evaluation.inputs,
            plan.after_calibration,
            drawn=plan.inputs is None,
            tunes=plan.tunes,
            batch=plan.batch,
            sizes=plan.sizes,
            is_example=not self._trials,
        )
        self._trials.append(trial)
        self.evaluations.append(evaluation)

    def _given(self, inputs: Arrays) -> Evaluation:
        outputs = self.function.run(inputs)
        return Evaluation(inputs, outputs, self.taken(inputs) if self.branches else frozenset())

    def _drawn(self, plan: TrialPlan, turn: int) -> Evaluation | None:
        """The freest draw that runs. One that gives no new NaN or infinity is preferred."""
        best: tuple[Freedom, Evaluation] | None = None
        errors = []
        for freedom, inputs in self._draws(plan.sizes, Purpose.TRIALS, turn):
            try:
                run = self.attempt(inputs)
            except Exception as error:
                errors.append(error)
                continue
            if run and run.broken <= self.evaluations[0].broken:
                best = freedom, run
                break
            if run and not best:
                best = freedom, run
        if best:
            self._took(best[0])
            return best[1]
        if errors and plan.sizes != self._own:
            raise errors[-1]
        return None

    def _took(self, freedom: Freedom) -> None:
        self._freest = min(self._freest or freedom, freedom)

    def _draws(self, sizes: Sizes, purpose: Purpose, turn: int) -> Iterator[tuple[Freedom, Arrays]]:
        like, shapes, uses = self.outline.like, shapes_at(self.program, sizes), self.uses(sizes)
        own = len(self.function.model.own_inputs)
        first = Freedom.FLOATS if self._example is None else self.outline.freedom
        for freedom in (each for each in Freedom if each >= first):
            fixed = purpose is Purpose.CALIBRATION
            rng = (calibration_generator if fixed else self.outline.generator)(
                purpose, turn, freedom
            )
            drawn = draw(rng, like[:own], shapes[:own], uses[:own], freedom, turn)
            yield freedom, [*drawn, *like[own:]]

    def _watched(
        self, inputs: Arrays, weights: Sequence[Any] | None = None, other: JaxFunction | None = None
    ) -> Sighting | None:
        if (example := self._example) is None:
            return Sighting()
        most = min(max(_STEPS_FACTOR * example.steps, _LEAST_STEPS), 2**30)
        seen = Sighting()
        with self._analysing():
            seen = (other or self.function).watch(inputs, most, weights)
        return seen if seen.hazards <= example.hazards and seen.steps < most else None

    @functools.cached_property
    def _example(self) -> Sighting | None:
        with self._analysing():
            return self.function.watch(self.function.model.inputs)
        return None

    def _reach_branches(self) -> None:
        """Adds trials that run bodies which the others have not."""
        start, limit = len(self.outline.plans), len(self._trials) + _TRIALS_FOR_BRANCHES
        for turn in range(start, start + _DRAWS_FOR_BRANCHES):
            if not (wanted := self._untaken()) or len(self._trials) == limit:
                return
            _, inputs = next(self._draws(self._own, Purpose.TRIALS, turn))
            with contextlib.suppress(Exception):  # A body that stays untaken gets its caveat.
                seen = self._watched(inputs)
                if seen and seen.taken & wanted:
                    self._keep(
                        TrialPlan(self._own),
                        Evaluation(inputs, self.function.run(inputs), seen.taken),
                    )

    def batch(self, purpose: Purpose, turn: int, sizes: Sizes) -> Arrays:
        """Draws a batch as the trials are drawn. Inputs that are all floats need no watching."""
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
            self._gaps.append(_left_out(TrialPlan(sizes)))
        return self.outline.like if sizes == self._own else self.batch(purpose, turn, self._own)


def _left_out(plan: TrialPlan) -> str:
    return (
        f"{plan.label()} is left out, as all that was drawn for "
        f"it raises, takes an index out of range or does not end. {_SUPPLY}"
    )


def _refused(plan: TrialPlan, error: Exception) -> str:
    cause = describe(error).partition("\n")[0]
    return (
        f"{plan.label()} is left out, as JAX raised on it "
        f"({cause}). If that size is not valid, add `polymorphic_constraints`."
    )
