"""Measuring one runtime on one row, in a process that has done nothing else."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxcross.converters.base import Arrays, Runner, SelfTimed
from jaxcross.harness.models.run import jitted
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.tasks import handover, loaded
from jaxcross.harness.tasks.measuring import memory_samples, timing_of
from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.tasks.stateful import timing as stateful
from jaxcross.reports.results import Timing

_WARMUP_SECONDS, _WARMUP_CALLS = 0.2, (2, 200)
_TIMED_SECONDS, _TIMED_CALLS = 1.0, (10, 2000)


def time_jax(row: RowSpec) -> Timing:
    """Times the model under `jax.jit`, from NumPy inputs to NumPy outputs like the others."""
    if isinstance(model := handover.load_any(row.model), FlatStateful):
        return stateful.time_jax(row, model)
    return _measure(lambda: jitted(model), loaded.load_trials(row).trials[0].inputs)


def time_artifact(row: RowSpec, column: ColumnSpec, artifact_dir: Path) -> Timing:
    """Times a converted model in its runtime."""
    if row.is_stateful and isinstance(model := handover.load_any(row.model), FlatStateful):
        return stateful.time_artifact(row, model, column, artifact_dir)
    converter = make_converter(column)
    with contextlib.closing(converter):
        inputs = loaded.load_trials(row).trials[0].inputs
        return _measure(lambda: converter.load(artifact_dir), inputs)


def _measure(load: Callable[[], Runner], inputs: Arrays) -> Timing:
    with memory_samples() as memory:
        started = time.perf_counter()
        runner = load()
        load_seconds = time.perf_counter() - started
        (first,) = _time_calls(runner, inputs, 1)
        (second,) = _time_calls(runner, inputs, 1)
    warm = _time_calls(runner, inputs, int(np.clip(_WARMUP_SECONDS / second, *_WARMUP_CALLS)))
    calls = int(np.clip(_TIMED_SECONDS / np.median(warm), *_TIMED_CALLS))
    return timing_of(load_seconds, first, _time_calls(runner, inputs, calls), memory)


def _time_calls(runner: Runner, inputs: Arrays, count: int) -> list[float]:
    if isinstance(runner, SelfTimed):
        return [max(seconds, 1e-9) for seconds in runner.time_calls(inputs, count)]
    times = []
    for _ in range(count):
        started = time.perf_counter()
        for output in runner(inputs):
            np.asarray(output)  # Waits for a result that is still being computed.
        times.append(time.perf_counter() - started)
    return times
