"""Converting and loading a model with any converter, and replaying JAX's runs on the result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcross.converters.base import Arrays, Converter, Runner
from jaxcross.converters.loaders.session import Session
from jaxcross.converters.stateful import PLAIN, KnowsState, StatefulProgram
from jaxcross.harness.verdicts.runs import Run
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Fault, FaultKind

# Each announcement wakes the main process, so a run's later calls share one.
_ANNOUNCED_CALLS = 128


class PlacedError(Exception):
    """Says in which entry point or call a converter raised. The cause is the converter's error."""

    def __init__(self, place: Fault) -> None:
        super().__init__(place)
        self.place = place


class NotArraysError(TypeError):
    """A runner returned something other than a list of arrays."""


class Conversion:
    """A converter's work on one row.

    A converter that knows nothing of state gets an instance and a folder for each entry point.

    Args:
        another: Makes each further instance.
        wrap: Is applied to each session that is loaded.
    """

    def __init__(
        self,
        converter: Converter,
        program: StatefulProgram,
        another: Callable[[], Converter] | None = None,
        wrap: Callable[[Session], Session] = lambda session: session,
    ) -> None:
        self.converter, self.program, self._wrap = converter, program, wrap
        self._whole = (
            converter if isinstance(converter, KnowsState) and not program.is_plain else None
        )
        names = [] if self._whole else list(program.entries)
        self._parts = {n: another() if i and another else converter for i, n in enumerate(names)}

    @property
    def is_one_artifact(self) -> bool:
        """Whether the converter wrote the artifact's folder as a whole."""
        return self._whole is not None or self.program.is_plain

    @property
    def notes(self) -> tuple[str, ...]:
        """The remarks of all the converter's instances."""
        notes = [str(note) for each in self._instances() for note in each.notes or ()]
        if len(self._parts) > 1:
            notes.append(
                "Each entry point is a model of its own, with its own copy of the weights."
            )
        return tuple(dict.fromkeys(notes))

    def convert(self, folder: Path) -> None:
        """Writes the artifact into an empty folder."""
        if self._whole:
            self._whole.convert_stateful(self.program, folder)
        for name, converter in self._parts.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            try:
                converter.convert(self.program.entries[name], folder / name)
            except Exception as error:
                if name == PLAIN:
                    raise
                raise PlacedError(Fault(FaultKind.ERROR, entry=name)) from error

    def load(self, folder: Path) -> Session:
        """Loads the artifact, in its initial state."""
        if self._whole:
            return self._wrap(self._whole.load_stateful(folder))
        runners = {name: each.load(folder / name) for name, each in self._parts.items()}
        return self._wrap(RunnerSession(runners, self.program.state))

    def load_again(self, folder: Path, threads: int) -> Session:
        """Frees what was loaded, and loads the artifact on this many threads."""
        for converter in self._instances():
            converter.close()
            object.__setattr__(converter, "threads", threads)  # A plugin may be frozen.
        return self.load(folder)

    def close(self) -> None:
        """Frees what `load` took."""
        for converter in self._instances():
            with contextlib.suppress(Exception):  # A failure to close cannot change the verdict.
                converter.close()

    def _instances(self) -> list[Converter]:
        return list(self._parts.values()) or [self.converter]


class RunnerSession(Session):
    """Carries the state between runners that take it last and return it last."""

    def __init__(self, runners: Mapping[str, Runner], initial: Sequence[Array]) -> None:
        self.runners, self._initial = runners, initial
        self.reset()

    def call(self, entry: str, inputs: Arrays) -> Sequence[Any]:
        results, count = self.runners[entry]([*inputs, *self._state]), len(self._initial)
        if not isinstance(results, list | tuple):
            name = type(results).__name__
            raise NotArraysError(f"the runner returned {name}, not a list of arrays.")
        if (own := len(results) - count) < 0:
            raise NotArraysError(f"the runner's list does not end with {count} arrays of state.")
        self.set_state(results[own:])  # A runtime may reuse its buffers.
        return results[:own]

    def get_state(self) -> Arrays:
        return _copies(self._state)

    def set_state(self, state: Sequence[Array]) -> None:
        self._state = _copies(state)

    def reset(self) -> None:
        self.set_state(self._initial)


def replay(session: Session, run: Run, with_state: bool = True) -> Run:
    """Makes a run's calls on a converted model, which carries its own state.

    Args:
        with_state: Whether to record the state too.

    Raises:
        PlacedError: A call raised.
    """
    step = run.steps[0]
    try:
        if run.resumes:
            session.set_state(_copies(run.initial))
        else:
            session.reset()
        state = session.get_state() if with_state else []
        found = Run(run.label, state)
        for index, step in enumerate(run.steps):
            if index <= _ANNOUNCED_CALLS:
                stage(f"running {step.label if index < _ANNOUNCED_CALLS else run.label}")
            outputs = call(session, step.entry, step.inputs)
            before, state = state, session.get_state() if with_state else []
            found.add(replace(step, outputs=outputs), before, state)
            if [(x.shape, x.dtype) for x in state] != [(x.shape, x.dtype) for x in before]:
                break  # The verdict names the leaf. The next call would only raise.
    except Exception as error:
        raise PlacedError(step.fault(FaultKind.ERROR)) from error
    return found


def call(session: Session, entry: str, inputs: Sequence[Array]) -> Arrays:
    """Makes one call on copies, since a runtime may write to its inputs or reuse its outputs."""
    return _copies(session.call(entry, _copies(inputs)))


def _copies(arrays: Sequence[Any]) -> Arrays:
    return [np.asarray(array).copy() for array in arrays]
