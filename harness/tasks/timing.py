"""Measuring one runtime on one row, in a process that has done nothing else."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil

from jaxcross.converters.base import Arrays, Runner, SelfTimed
from jaxcross.harness.models.run import jitted
from jaxcross.harness.tasks import handover, loaded
from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.reports.results import Timing

_WARMUP_SECONDS, _WARMUP_CALLS = 0.2, (2, 200)
_TIMED_SECONDS, _TIMED_CALLS = 1.0, (10, 2000)


def time_jax(row: RowSpec) -> Timing:
    """Times the model under `jax.jit`, from NumPy inputs to NumPy outputs like the others."""
    model = handover.load_model(row.model)
    return _measure(lambda: jitted(model), loaded.load_trials(row).trials[0].inputs)


def time_artifact(row: RowSpec, column: ColumnSpec, artifact_dir: Path) -> Timing:
    """Times a converted model in its runtime."""
    converter = make_converter(column)
    with contextlib.closing(converter):
        inputs = loaded.load_trials(row).trials[0].inputs
        return _measure(lambda: converter.load(artifact_dir), inputs)


def _measure(load: Callable[[], Runner], inputs: Arrays) -> Timing:
    with _memory_samples() as memory:
        started = time.perf_counter()
        runner = load()
        load_seconds = time.perf_counter() - started
        (first,) = _time_calls(runner, inputs, 1)
        (second,) = _time_calls(runner, inputs, 1)
    warm = _time_calls(runner, inputs, int(np.clip(_WARMUP_SECONDS / second, *_WARMUP_CALLS)))
    calls = int(np.clip(_TIMED_SECONDS / np.median(warm), *_TIMED_CALLS))
    p25, median, p75, p95 = np.percentile(_time_calls(runner, inputs, calls), [25, 50, 75, 95])
    return Timing(
        load_seconds=load_seconds,
        first_call_seconds=first,
        median_seconds=float(median),
        p25_seconds=float(p25),
        p75_seconds=float(p75),
        p95_seconds=float(p95),
        calls=calls,
        peak_memory_bytes=max(memory) - memory[0],
    )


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
