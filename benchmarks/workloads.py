"""Times our ONNX and LiteRT files of twelve workloads against jitted JAX, on one core.

    python -m benchmarks.workloads --output=docs/results/workloads.md
    python -m benchmarks.workloads --rows mel photo --columns onnx --profile

Each file's numbers are checked first. JAX and the files are then timed in turns, and a time is the
least CPU time of a call over the turns. jax2onnx converts in a process of its own.
"""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import os
import tempfile
import time
import timeit
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.workloads_models import WORKLOADS, Workload, long_scan
from benchmarks.workloads_page import Measured, page
from jaxcross.converters.columns.profilers import litert, onnxruntime
from jaxcross.converters.columns.profilers.calls import ProfiledCall, shares
from jaxcross.converters.program import Program
from jaxcross.converters.registry import new_converter

_THEIRS = "jax2onnx"
_TURN_SECONDS = 0.005  # A quick function is called often enough to fill this time.
_SLOW = 4  # A file of ours that takes this many times JAX's time is always profiled.


def _convert(column: str, build: Callable[[], Workload], folder: Path) -> None:
    fn, inputs = build()
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
    converter = new_converter(column)
    converter.start()
    folder.mkdir(parents=True)
    converter.convert(Program("workload", lambda _, *xs: [fn(*xs)], [], specs), folder)


def _checked_call(column: str, folder: Path, inputs: list[Any], expected: Any) -> Callable[[], Any]:
    """Loads a file on one thread, and raises unless it gives JAX's numbers."""
    converter = new_converter(column)
    converter.threads = 1
    call = functools.partial(converter.load(folder), inputs)
    np.testing.assert_allclose(call()[0], expected, rtol=1e-4, atol=1e-4)
    return call


def _least_seconds(calls: dict[str, Callable[[], Any]], turns: int) -> dict[str, float]:
    """The least CPU time that each function takes for a call, when all are run in turns."""
    timers = {name: timeit.Timer(call, timer=time.process_time) for name, call in calls.items()}
    counts = {name: 1 + int(_TURN_SECONDS / timer.timeit(1)) for name, timer in timers.items()}
    # The order alternates, so that no file always runs straight after JAX.
    orders = (list(calls)[:: -1 if turn % 2 else 1] for turn in range(turns))
    rounds = [{n: timers[n].timeit(counts[n]) / counts[n] for n in order} for order in orders]
    return {name: min(times[name] for times in rounds) for name in calls}


def _jax_call(workload: Workload) -> Callable[[], Any]:
    jitted, arrays = jax.jit(workload[0]), jax.device_put(workload[1])
    return lambda: jitted(*arrays).block_until_ready()


def _costliest_ops(folder: Path, inputs: list[Any]) -> str:
    profiler = onnxruntime.profile if any(folder.glob("*.onnx")) else litert.profile
    kinds = defaultdict[str, float](float)
    for op, share in shares(profiler, ProfiledCall.of(folder, "", inputs, ())).items():
        kinds[op.kind] += share
    return ", ".join(f"{kind} {share:.0%}" for kind, share in Counter(kinds).most_common(8))


def _measure(row: str, folder: Path, pool: Any, flags: argparse.Namespace) -> Measured:
    """Times a workload in JAX, and in each column whose file gives JAX's numbers."""
    workload = WORKLOADS[row]()
    calls = {"jax": _jax_call(workload)}
    inputs, expected = workload[1], np.asarray(calls["jax"]())
    for column in flags.columns:
        if column != _THEIRS:
            _convert(column, WORKLOADS[row], folder / column)
            calls[column] = _checked_call(column, folder / column, inputs, expected)
        else:
            try:
                pool.submit(_convert, column, WORKLOADS[row], folder / column).result()
                calls[column] = _checked_call(column, folder / column, inputs, expected)
            except Exception as error:  # Another project's failure is a result.
                print(f"{row}, {column}: {' '.join(str(error).split())[:200]}")
    seconds = _least_seconds(calls, flags.turns)
    slow = {c for c, taken in seconds.items() if taken > _SLOW * seconds["jax"]} - {_THEIRS}
    profiled = (c for c in flags.columns if c in slow or (flags.profile and c in calls))
    return Measured(seconds, {c: _costliest_ops(folder / c, inputs) for c in profiled})


def _growth(column: str, folder: Path, turns: int) -> float:
    """How many times as long a scan takes with ten times the steps."""
    calls = {}
    for name, steps in (("short", 3200), ("long", 32_000)):
        build = functools.partial(long_scan, steps)
        _convert(column, build, folder / name)
        calls[name] = _checked_call(column, folder / name, build()[1], _jax_call(build())())
    seconds = _least_seconds(calls, turns)
    return seconds["long"] / seconds["short"]


def main() -> None:
    """Prints the page of results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--columns", nargs="+", default=["onnx", "litert", _THEIRS])
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--profile", action="store_true", help="Profile every file.")
    parser.add_argument("--output", type=Path, help="Where to write the page.")
    flags = parser.parse_args()
    os.environ["PJRT_NPROC"] = "1"  # XLA reads this when it first computes.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as pool:
        found = {row: _measure(row, Path(folder, row), pool, flags) for row in flags.rows}
        ours = [c for c in flags.columns if c != _THEIRS and "long_scan" in found]
        growth = {c: _growth(c, Path(folder, c), flags.turns) for c in ours}
    print(text := page(found, growth, flags.columns))
    if flags.output:
        flags.output.write_text(text)


if __name__ == "__main__":
    main()
