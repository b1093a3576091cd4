"""Converting and loading a stateful model with any converter, and replaying calls on it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcross.converters.base import Arrays, Converter, Runner
from jaxcross.converters.stateful import KnowsState, Session, StatefulProgram
from jaxcross.harness.tasks.threads import reset_threads
from jaxcross.harness.verdicts.history import History
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.harness.workers.child import stage


class StepError(Exception):
    """An entry point could not be converted or run. The cause is the converter's own error."""


class Column:
    """A converter that knows nothing of state gets an instance and a folder for each entry point.

    Attributes:
        converter: The first instance.
        session: What it loaded last.
    """

    def __init__(self, make: Callable[[], Converter], program: StatefulProgram) -> None:
        self.converter, self._program = make(), program
        self.session: Session | None = None
        first, *others = program.entries
        is_whole = isinstance(self.converter, KnowsState)
        self._each = {} if is_whole else {first: self.converter, **{n: make() for n in others}}

    @property
    def notes(self) -> tuple[str, ...]:
        """Those of all its instances."""
        notes = [str(note) for each in self._instances() for note in each.notes or ()]
        if len(self._each) > 1:
            notes.append(
                "Each entry point is a model of its own, with its own copy of the weights."
            )
        return tuple(dict.fromkeys(notes))

    def convert(self, folder: Path) -> None:
        """Writes the artifact."""
        if isinstance(self.converter, KnowsState):
            self.converter.convert_stateful(self._program, folder)
        for name, converter in self._each.items():
            (folder / name).mkdir()
            try:
                converter.convert(self._program.entries[name], folder / name)
            except Exception as error:
                raise StepError(f"In the entry point {name}: ") from error

    def load(self, folder: Path) -> Session:
        """In its initial state."""
        if isinstance(self.converter, KnowsState):
            self.session = self.converter.load_stateful(folder)
        else:
            runners = {name: each.load(folder / name) for name, each in self._each.items()}
            self.session = _Carrier(runners, self._program.state)
        return self.session

    def load_again(self, folder: Path, threads: int) -> Session:
        """Frees what was loaded, and loads it on this many threads."""
        for converter in self._instances():
            reset_threads(converter, threads)
        return self.load(folder)

    def close(self) -> None:
        """Frees what `load` took."""
        for converter in self._instances():
            with contextlib.suppress(Exception):  # The verdict is in; failing to tidy is no part.
                converter.close()

    def _instances(self) -> list[Converter]:
        return list(self._each.values()) or [self.converter]


class _Carrier(Session):
    def __init__(self, runners: dict[str, Runner], initial: Sequence[Array]) -> None:
        self._runners, self._initial = runners, initial
        self.reset()

    def call(self, entry: str, inputs: Arrays) -> Sequence[Any]:
        results, count = self._runners[entry]([*inputs, *self._state]), len(self._initial)
        if not isinstance(results, list | tuple) or len(results) < count:
            raise TypeError(
                f"The runner must return a list that ends with {count} arrays of state."
            )
        self.set_state(results[len(results) - count :])  # A runtime may reuse its buffers.
        return results[: len(results) - count]

    def get_state(self) -> Arrays:
        return [leaf.copy() for leaf in self._state]

    def set_state(self, state: Sequence[Array]) -> None:
        self._state = [np.asarray(leaf).copy() for leaf in state]

    def reset(self) -> None:
        self.set_state(self._initial)


def replay(session: Session, run: History, with_state: bool, alone: bool = False) -> History:
    """The converted model's run on the same calls.

    Args:
        with_state: Whether to record its state too.
        alone: Whether each call starts from JAX's state, and not from its own.
    """
    session.reset()
    state = session.get_state() if with_state else []
    found, theirs = History(state), run.states()
    for step in run.steps:
        stage(f"running {step.label}")
        try:
            if alone:
                session.set_state(next(theirs))
            outputs = call(session, step)
            before, state = state, session.get_state() if with_state else []
        except Exception as error:
            raise StepError(f"In {step.label}: ") from error
        found.add(replace(step, outputs=outputs), before, state)
        if [(x.shape, x.dtype) for x in state] != [(x.shape, x.dtype) for x in before]:
            break  # The verdict names the leaf. The next call would only raise.
    return found


def call(session: Session, step: Expectation) -> Arrays:
    """Copies both ways: a runtime may write to its inputs, or reuse its output buffers."""
    return [np.asarray(y).copy() for y in session.call(step.entry, [x.copy() for x in step.inputs])]
