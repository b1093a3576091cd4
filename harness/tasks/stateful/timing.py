"""Timing each entry point as the first trial calls it, with the state left in the runtime."""

from __future__ import annotations

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.stateful import Session
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.tasks.measuring import memory_samples, timing_of
from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.tasks.stateful import row, sessions
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.reports.results import EntryTiming, Timing

_TIMED_SECONDS, _TIMED_RUNS = 1.0, (3, 200)


class JaxSession(Session):
    """The model under `jax.jit`, with its state donated so that it is updated in place."""

    def __init__(self, model: FlatStateful) -> None:
        def jitted(entry: Any) -> Any:
            return jax.jit(lambda w, xs, state: entry.apply(w, *xs, *state), donate_argnums=2)

        self._model, self._calls = model, {n: jitted(e) for n, e in model.entries.items()}
        self._state: list[Any] = []
        self.reset()

    def call(self, entry: str, inputs: Arrays) -> Sequence[Any]:
        results = self._calls[entry](self._model.weights, inputs, self._state)
        results[-1].block_until_ready()
        own = len(results) - len(self._state)
        self._state = results[own:]
        return list(results[:own])

    def get_state(self) -> Arrays:
        return [np.array(leaf) for leaf in self._state]

    def set_state(self, state: Sequence[Array]) -> None:
        self._state = [jax.numpy.array(leaf) for leaf in state]

    def reset(self) -> None:
        self.set_state(self._model.state)


def time_jax(spec: RowSpec, model: FlatStateful) -> Timing:
    """Times the model itself."""
    return _measure(spec, lambda: JaxSession(model))


def time_artifact(spec: RowSpec, model: FlatStateful, column: ColumnSpec, folder: Path) -> Timing:
    """Times a converted model."""
    made = sessions.Column(
        functools.partial(make_converter, column), model.program(spec.registered)
    )
    with contextlib.closing(made):
        return _measure(spec, lambda: made.load(folder))


def _measure(spec: RowSpec, load: Callable[[], Session]) -> Timing:
    """The timing itself is that of the entry point that is called most."""
    steps = row.load_runs(spec).trials[0].steps

    def run() -> list[float]:
        session.reset()
        times = []
        for step in steps:
            started = time.perf_counter()
            for output in session.call(step.entry, list(step.inputs)):
                np.asarray(output)
            elapsed, own = time.perf_counter() - started, session.own_seconds
            times.append(elapsed if own is None else max(own, 1e-9))
        return times

    with memory_samples() as memory:
        started = time.perf_counter()
        session = load()
        load_seconds, first = time.perf_counter() - started, run()
    times = [run()]
    times += [run() for _ in range(int(np.clip(_TIMED_SECONDS / sum(times[0]), *_TIMED_RUNS)) - 1)]
    names, table = np.array([step.entry for step in steps]), np.array(times)
    counts = Counter(step.entry for step in steps)
    entries = tuple(
        EntryTiming(n, c, float(np.median(table[:, names == n]))) for n, c in counts.items()
    )
    answers = next((index for index, step in enumerate(steps) if step.outputs), 0)
    usual = table[:, names == counts.most_common(1)[0][0]].ravel()
    timing = timing_of(load_seconds, first[0], usual.tolist(), memory)
    waited = float(np.median(table[:, : answers + 1].sum(1)))
    return replace(timing, entries=entries, first_output_seconds=waited)
