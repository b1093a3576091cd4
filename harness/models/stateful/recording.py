"""Running a scenario on JAX, and recording its calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.stateful import StatefulProgram
from jaxcross.harness.models.choice import Chooser
from jaxcross.harness.models.flatten import flat_inputs, leaf_paths
from jaxcross.harness.models.run import Original
from jaxcross.harness.models.sizes import sizes_of
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.models.trials import Purpose, outline_trials
from jaxcross.harness.verdicts.history import History
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.tolerance import tolerances

MOST_CALLS = 5000
_ROUNDS = 4  # Without a scenario, each entry point is called so often.


class _Enough(BaseException):
    """Ends a scenario, even one that catches every Exception."""


class Recorder:
    """Runs one model's scenarios. JAX compiles each entry point once for each size."""

    def __init__(
        self, model: FlatStateful, program: StatefulProgram, say: Callable[[str], None]
    ) -> None:
        self.model, self._program, self.say = model, program, say
        self.originals = {name: Original(entry) for name, entry in model.entries.items()}

    def record(self, label: str, rng: np.random.Generator, calls: int | None = None) -> History:
        """One run. It is cut off after `calls`, if that is given."""
        history, state = History(self.model.state), list(self.model.state)
        scenario = self.model.harness.scenario

        def call(entry: str, inputs: Arrays) -> Arrays:
            if len(history.steps) == (calls or MOST_CALLS):
                raise _Enough
            name = f"{label}, step {len(history.steps) + 1} ({entry})"
            self.say(f"running {name}")
            results = self.originals[entry].run([*inputs, *state])
            outputs, after = (
                results[: len(results) - len(state)],
                results[len(results) - len(state) :],
            )
            history.add(
                Expectation(name, inputs, outputs, (), not scenario, entry=entry), state, after
            )
            state[:] = after
            self.say(f"running the scenario after {name}")
            return outputs

        self.say(f"running the scenario of {label}")
        try:
            if scenario:
                scenario(_Callable(self, call), rng)
            else:
                self._draw(call, rng)
        except _Enough:
            if not calls:
                raise ValueError(
                    f"The scenario does not end: in {label} it made {MOST_CALLS:,} calls, the last "
                    f"to {history.steps[-1].entry}. Give its loop a limit."
                ) from None
        except Exception as error:
            last = (
                f"after step {len(history.steps)} ({history.steps[-1].entry})"
                if history.steps
                else "before any call"
            )
            error.add_note(f"This was in the scenario of {label}, {last}.")
            raise
        if not history.steps:
            names = ", ".join(self.originals)
            raise ValueError(f"The scenario calls nothing. It must call some of: {names}.")
        return self._with_tolerances(history)

    def unchecked(self) -> tuple[str, ...]:
        """For each check that the drawn calls so far could not make, its caveat's message."""
        if self.model.harness.scenario:
            return ()
        return tuple(
            f"In the entry point {name}: {message}"
            for name, chooser in self._choosers.items()
            for message in chooser.unchecked(len(chooser.outline.like) - len(self.model.state))
        )

    def flat(self, entry: str, arguments: tuple[Any, ...]) -> Arrays:
        """A call's arguments, if they are what the entry point takes."""
        program, own = self._program.entries[entry], self.model.harness.entries[entry].inputs
        paths, expected = leaf_paths("inputs", list(arguments)), leaf_paths("inputs", list(own))
        if paths != expected:
            raise TypeError(
                f"The scenario gave {entry} {', '.join(paths) or 'nothing'}, and it takes "
                f"{', '.join(expected) or 'nothing'}. Give arrays, without variables or state."
            )
        inputs, specs = flat_inputs(arguments), program.input_specs
        for index, leaf in enumerate(jax.tree.leaves(arguments)):
            if type(leaf) is int or (type(leaf) is float and specs[index].dtype.kind not in "biu"):
                inputs[index] = np.asarray(leaf, specs[index].dtype)
        fit = sizes_of(program, [x.shape for x in (*inputs, *self.model.state)]) is not None
        if not fit or any(x.dtype != spec.dtype for x, spec in zip(inputs, specs, strict=False)):
            given, taken = (
                ", ".join(f"{x.dtype}[{', '.join(map(str, x.shape))}]" for x in side[: len(inputs)])
                for side in (inputs, specs)
            )
            rules = "".join(f", with {rule}" for rule in program.constraints)
            raise ValueError(
                f"The scenario gave {entry} {given}, and it takes {taken}{rules}. Change the call, "
                "or the entry point's `polymorphic_shapes`."
            )
        return inputs

    @functools.cached_property
    def _choosers(self) -> dict[str, Chooser]:
        found = {}
        for name, original in self.originals.items():
            program = self._program.entries[name]
            outline = outline_trials(original.model, program, 0, _ROUNDS)
            found[name] = Chooser(original, program, outline, self.say)
        return found

    @functools.cached_property
    def _sizes(self) -> dict[str, list[Any]]:
        """Those at which JAX runs each entry point."""
        found = {}
        for name, chooser in self._choosers.items():
            program = self._program.entries[name]
            trials = chooser.choose().trials if program.is_symbolic else []
            found[name] = [sizes_of(program, [x.shape for x in t.inputs]) for t in trials] or [{}]
        return found

    def drawn(self, entry: str, turn: int) -> Arrays:
        """Inputs for one call of an entry point. Its sizes take turns."""
        sizes = self._sizes[entry][turn % _ROUNDS % len(self._sizes[entry])]
        inputs = self._choosers[entry].batch(Purpose.VERDICT, turn, sizes)
        return inputs[: len(inputs) - len(self.model.state)]

    def _draw(self, call: Callable[[str, Arrays], Arrays], rng: np.random.Generator) -> None:
        first = int(rng.integers(2**20)) * _ROUNDS
        for turn in range(first, first + _ROUNDS):
            for name in self.originals:
                call(name, self.drawn(name, turn))

    def _with_tolerances(self, history: History) -> History:
        harness, steps = self.model.harness, history.steps
        for entry in self.originals:
            places = [index for index, step in enumerate(steps) if step.entry == entry]
            columns = zip(*(steps[index].outputs for index in places), strict=True)
            by_output = [tolerances(column, harness.rtol, harness.atol) for column in columns]
            for number, index in enumerate(places):
                steps[index] = replace(
                    steps[index], tolerances=[each[number] for each in by_output]
                )
        return history


class _Callable:
    """What a scenario gets as `model`."""

    def __init__(self, recorder: Recorder, call: Callable[[str, Arrays], Arrays]) -> None:
        self._recorder, self._call = recorder, call

    def __getattr__(self, entry: str) -> Callable[..., Any]:
        results = self._recorder.model.results
        if entry not in results:
            raise AttributeError(f"There is no entry point {entry!r}, only {', '.join(results)}.")

        def method(*arguments: Any) -> Any:
            outputs = self._call(entry, self._recorder.flat(entry, arguments))
            return jax.tree.unflatten(jax.tree.structure(results[entry]), map(np.array, outputs))

        return method
