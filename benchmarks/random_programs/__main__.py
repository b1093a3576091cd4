"""Runs seeded random programs in the real runtimes, and cuts down those that fail.

    python -m benchmarks.random_programs --count=3000
    python -m benchmarks.random_programs --start=17 --count=1 --columns=onnx:23,tfjs:cpu

Exits with 1 if any program gives other numbers, crashes, or fails to convert or to run.
"""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from benchmarks.random_programs.generating import generate, shrink
from benchmarks.random_programs.judging import Judge, culprit, fault
from benchmarks.random_programs.programs import Script
from jaxcross.converters.passes.pipeline import VERIFY_VARIABLE

# A process is replaced after so many, since JAX keeps what it has compiled.
_BATCH = 150


def _check(seed: int, columns: Sequence[str]) -> Counter[str]:
    judge = Judge(generate(seed))
    counts = Counter({"programs": int(bool(judge.trials))})
    for column in columns if judge.trials else ():
        if fault(judge, column):
            small = Judge(shrink(judge.script, functools.partial(_fails, column)))
            blamed = culprit(small, column)
            print(f"# {column}, by {blamed}: {fault(small, column)}\n{small.script}\n", flush=True)
            counts[column] += 1
    return counts


def _fails(column: str, script: Script) -> bool:
    judge = Judge(script)
    return bool(judge.trials and fault(judge, column))


def _batch(seeds: Sequence[int], columns: Sequence[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    left = list(seeds)
    while left:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                while left:
                    counts += process.submit(_check, left[0], columns).result()
                    left.pop(0)
            except BrokenProcessPool:
                print(f"# A runtime crashed.\n{generate(left.pop(0))}\n", flush=True)
                counts.update(["programs", "crashes"])
    return counts


def main() -> None:
    """Prints each failure as it is found, and then the counts."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--columns", default="onnx,litert,tfjs", help="default: %(default)s")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args()
    os.environ.update({VERIFY_VARIABLE: "1", "TF_CPP_MIN_LOG_LEVEL": "3"})
    seeds, columns = range(given.start, given.start + given.count), given.columns.split(",")
    step = min(_BATCH, -(-len(seeds) // given.jobs))
    with ThreadPoolExecutor(given.jobs) as threads:
        batches = (seeds[at : at + step] for at in range(0, len(seeds), step))
        counts = sum(threads.map(lambda some: _batch(some, columns), batches), Counter[str]())
    ran = counts.pop("programs", 0)
    print(f"{ran} programs ran. {len(seeds) - ran} had no trial that counts.")
    print(", ".join(f"{name}: {counts[name]}" for name in (*columns, "crashes")))
    raise SystemExit(bool(counts))


if __name__ == "__main__":
    import importlib

    # Workers must be able to import these functions by their module's name.
    importlib.import_module("benchmarks.random_programs.__main__").main()
