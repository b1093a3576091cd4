"""Timing one runtime on a row's first trial, in a process that has done nothing else."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from jaxcross.converters.base import Arrays, SelfTimed
from jaxcross.converters.loaders.session import Session
from jaxcross.converters.runtimes.hosts.device import DeviceSession
from jaxcross.converters.stateful import PLAIN
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.tasks.conversion import Conversion, RunnerSession
from jaxcross.harness.tasks.row_store import load_row
from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.reports.results import EntryTiming, Timing

# The seconds of each phase, and the fewest and the most calls in it.
_WARMUP, _TIMED = (0.2, 2, 200), (1.0, 10, 2000)
_FEWEST_TIMED_RUNS = 3


class JaxSession(Session):
    """The model under `jax.jit`, with its state donated so that it is updated in place."""

    def __init__(self, model: Model) -> None:
        def jitted(entry: FlatModel) -> Any:
            return jax.jit(lambda w, xs, state: entry.apply(w, *xs, *state), donate_argnums=2)

        self._model, self._calls = model, {n: jitted(e) for n, e in model.entries.items()}
        self._state: list[Any] = []
        self.reset()

    def call(self, entry: str, inputs: Arrays) -> Sequence[Any]:
        results = self._calls[entry](self._model.weights, inputs, self._state)
        outputs, self._state = self._model.split(results)
        results[-1].block_until_ready()
        return outputs

    def get_state(self) -> Arrays:
        return [np.array(leaf) for leaf in self._state]

    def set_state(self, state: Sequence[Array]) -> None:
        self._state = [jax.numpy.array(leaf) for leaf in state]

    def reset(self) -> None:
        self.set_state(self._model.state)


def time_jax(spec: RowSpec) -> Timing:
    """Times the model under `jax.jit`, from NumPy inputs to NumPy outputs like the others."""
    row = load_row(spec)
    return _measure(lambda: JaxSession(row.model), row.reference.trials.runs[0].steps)


def time_artifact(spec: RowSpec, column: ColumnSpec, artifact_dir: Path) -> Timing:
    """Times a converted model in its runtime, which keeps the state between calls."""
    row, make = load_row(spec), functools.partial(make_converter, column)
    with contextlib.closing(Conversion(make(), row.program, make)) as conversion:
        return _measure(lambda: conversion.load(artifact_dir), row.reference.trials.runs[0].steps)


def _measure(load: Callable[[], Session], steps: Sequence[Expectation]) -> Timing:
    """The percentiles are those of the entry point that is called most."""

    def runs_for(phase: tuple[float, int, int], table: Array) -> int:
        seconds, *calls = phase
        fewest, most = (math.ceil(each / len(steps)) for each in calls)
        return int(np.clip(seconds / np.median(table.sum(1)), fewest, most))

    with _memory_samples() as memory:
        started = time.perf_counter()
        session = load()
        load_seconds = time.perf_counter() - started
        first, second = _time_runs(session, steps, 1), _time_runs(session, steps, 1)
    peak = max(memory) - memory[0]
    if isinstance(runner := _runner_of(session), DeviceSession):
        load_seconds, peak = runner.cost()  # This machine's figures would be those of ssh.
    warm = _time_runs(session, steps, runs_for(_WARMUP, second))
    table = _time_runs(session, steps, max(runs_for(_TIMED, warm), _FEWEST_TIMED_RUNS))
    names, counts = np.array([step.entry for step in steps]), Counter(step.entry for step in steps)
    usual = table[:, names == counts.most_common(1)[0][0]]
    p25, median, p75, p95 = map(float, np.percentile(usual, [25, 50, 75, 95]))
    timing = Timing(load_seconds, float(first[0, 0]), median, p25, p75, p95, usual.size, peak)
    if PLAIN in counts:
        return timing
    entries = (EntryTiming(n, c, float(np.median(table[:, names == n]))) for n, c in counts.items())
    answers = next((index for index, step in enumerate(steps) if step.outputs), 0)
    waited = float(np.median(table[:, : answers + 1].sum(1)))
    return replace(timing, entries=tuple(entries), first_output_seconds=waited)


def _runner_of(session: Session) -> object:
    """What a plain model's converter loaded, or else the session itself."""
    return session.runners.get(PLAIN) if isinstance(session, RunnerSession) else session


def _time_runs(session: Session, steps: Sequence[Expectation], count: int) -> Array:
    """Makes the calls `count` times. Returns their seconds, with a row for each time."""
    if isinstance(session, RunnerSession) and isinstance(runner := _runner_of(session), SelfTimed):
        return np.maximum(runner.time_calls(list(steps[0].inputs), count), 1e-9)[:, None]
    table = np.empty((count, len(steps)))
    for times in table:
        session.reset()
        for index, step in enumerate(steps):
            inputs, started = list(step.inputs), time.perf_counter()
            for output in session.call(step.entry, inputs):
                np.asarray(output)  # Waits for a result that is still being computed.
            elapsed, own = time.perf_counter() - started, session.own_seconds
            times[index] = elapsed if own is None else max(own, 1e-9)
    return table


@contextlib.contextmanager
def _memory_samples() -> Iterator[list[int]]:
    """Samples the memory of this process and its children, such as Node, during the block."""
    own = psutil.Process()
    family, done = [own, *own.children(recursive=True)], threading.Event()

    def held() -> int:
        total = 0
        for process in family:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def watch() -> None:
        while not done.wait(0.005):
            samples.append(held())

    samples, watcher = [held()], threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()
        family = [own, *own.children(recursive=True)]
        samples.append(held())
