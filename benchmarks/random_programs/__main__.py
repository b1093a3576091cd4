"""Runs seeded random programs in the real runtimes, and cuts down those that fail.

    python -m benchmarks.random_programs --count=3000
    python -m benchmarks.random_programs --start=17 --count=1 --columns=onnx:23,tfjs:cpu
    python -m benchmarks.random_programs --layers

Exits with 1 if any program gives other numbers, crashes, or fails to convert or to run.
"""

from __future__ import annotations

import argparse
import enum
import functools
import multiprocessing
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from benchmarks.random_programs.generating import generate, shrink
from benchmarks.random_programs.judging import LOSSY_COLUMNS, Judge, culprit, fault, is_refused
from benchmarks.random_programs.programs import Script
from jaxcross.converters.passes.pipeline import VERIFY_VARIABLE

# A process is replaced after so many, since JAX keeps what it has compiled.
_BATCH = 150


class _Outcome(enum.Enum):
    PASSED = "passed"
    FAILED = "failed"
    CRASHED = "crashed"
    REFUSED = "refused"
    UNJUDGED = "with no trial that counts"


_FAULTS = _Outcome.FAILED, _Outcome.CRASHED
_Counts = Counter[tuple[str, _Outcome]]


@functools.lru_cache(maxsize=1)
def _judge(seed: int, layers: bool) -> Judge:
    return Judge(generate(seed, layers))


def _has_trials(seed: int, layers: bool) -> bool:
    return bool(_judge(seed, layers).trials)


def _check(seed: int, layers: bool, column: str, shrinks: bool) -> _Outcome:
    """Runs the program in the column. If it fails, this prints why."""
    judge = _judge(seed, layers)
    if is_refused(judge.script, column):
        return _Outcome.REFUSED
    if not (why := fault(judge, column)):
        return _Outcome.PASSED
    if shrinks:
        small = Judge(shrink(judge.script, functools.partial(_fails, column)))
        why = f"{fault(small, column)}, by {culprit(small, column)}\n{small.script}"
    print(f"# Seed {seed} in {column}: {why}", flush=True)
    return _Outcome.FAILED


def _fails(column: str, script: Script) -> bool:
    judge = Judge(script)
    return bool(judge.trials and fault(judge, column))


def _batch(seeds: Sequence[int], layers: bool, columns: Sequence[str]) -> _Counts:
    """Runs the programs in another process. Each is cut down for its first failure only."""
    counts = _Counts()
    start = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    process = start()
    for seed in seeds:
        outcomes = dict.fromkeys(columns, _Outcome.UNJUDGED)
        for column in columns if process.submit(_has_trials, seed, layers).result() else ():
            shrinks = set(_FAULTS).isdisjoint(outcomes.values())
            try:
                outcomes[column] = process.submit(_check, seed, layers, column, shrinks).result()
            except BrokenProcessPool:
                print(f"# Seed {seed} crashed {column}.\n{generate(seed, layers)}", flush=True)
                outcomes[column] = _Outcome.CRASHED
                process = start()
        counts.update(outcomes.items())
    process.shutdown()
    return counts


def main() -> None:
    """Prints each failure as it is found, and then the counts."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--columns", help="default: each format, or with --layers each precision")
    parser.add_argument("--layers", action="store_true", help="programs with weights to quantise")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args()
    os.environ.update({VERIFY_VARIABLE: "1", "TF_CPP_MIN_LOG_LEVEL": "3"})
    seeds = range(given.start, given.start + given.count)
    usual = LOSSY_COLUMNS if given.layers else ("onnx", "litert", "tfjs")
    columns = given.columns.split(",") if given.columns else usual
    step = min(_BATCH, -(-len(seeds) // given.jobs))
    with ThreadPoolExecutor(given.jobs) as threads:
        batches = (seeds[at : at + step] for at in range(0, len(seeds), step))
        counts = sum(
            threads.map(lambda some: _batch(some, given.layers, columns), batches), _Counts()
        )
    for column in columns:
        found = (f"{n} {each.value}" for each in _Outcome if (n := counts[column, each]))
        print(f"{column}: {', '.join(found)}")
    raise SystemExit(any(outcome in _FAULTS for _, outcome in counts))


if __name__ == "__main__":
    import importlib

    # Workers must be able to import these functions by their module's name.
    importlib.import_module("benchmarks.random_programs.__main__").main()
