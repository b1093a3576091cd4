"""Runs the zoo's files in each release of ONNX Runtime, and of LiteRT with and without XNNPACK.

    python -m benchmarks.releases --page=docs/results/releases.md
    python -m benchmarks.releases --examples='flax/cnn,ops/conv*' --releases='litert@2.1.*'

Each row's usual file runs in every release. The file of the release's own column runs too: in
float32 wherever it differs, and otherwise before the usual file's oldest runtime. References, files
and outcomes are kept in `--folder`, so the same command resumes a run that was stopped. Pass
`--again` after changing a converter, and delete the folder after changing a model or a loader.
"""

from __future__ import annotations

import argparse
import fnmatch
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.releases import models
from benchmarks.releases.files import RELEASES, ConvertedRow, converted, is_before
from benchmarks.releases.judging import Judge, Outcome, Place
from benchmarks.releases.page import Result, faults, page
from jaxcross.converters.runtimes.remote.server import stop_all
from jaxcross.harness import zoo
from jaxcross.harness.workers.heap import Heap

_SMALL = "flax/[!r]*,nnx/*,ops/*,stateful/*,old/*"


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split(","))


def _places(patterns: str) -> list[Place]:
    return [
        Place(format, release, xnnpack)
        for format, releases in RELEASES.items()
        for release in releases
        for xnnpack in ((True, False) if format == "litert" else (True,))
        if _matches(f"{format}@{release}", patterns)
    ]


def _results(judge: Judge, rows: Sequence[ConvertedRow], place: Place) -> Iterator[Result]:
    for row in rows:
        for file in (each for each in row.files if each.format == place.format):
            is_claimed = not is_before(file.format, place.release, file.oldest)
            outcome = judge.outcome(file, file.digest, row.trials, place)
            yield Result(file, place, False, is_claimed, *outcome)
            own = file.of_release.get(place.release, file.digest)
            if not own:
                yield Result(file, place, True, False, Outcome.REFUSED, "It is not converted.")
            elif own != file.digest or not is_claimed:
                yield Result(file, place, True, True, *judge.outcome(file, own, row.trials, place))


def _progress(done: str) -> None:
    print(f"{sum(os.times()[:4]):5.0f} s of CPU: {done}", file=sys.stderr, flush=True)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--examples", default=_SMALL, help="globs (default: %(default)s)")
    parser.add_argument("--releases", default="*", help="globs, such as onnx@1.2*")
    parser.add_argument("--folder", type=Path, default=Path("build/releases"))
    parser.add_argument("--again", action="store_true", help="convert the examples again")
    parser.add_argument("--page", type=Path, help="write the table here")
    return parser.parse_args()


def main() -> None:
    """Exits with 1 if a file was neither right nor refused, or was refused where it should run."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    given = _arguments()
    examples = [x for x in (*zoo.EXAMPLES, *models.EXAMPLES) if _matches(x.name, given.examples)]
    if not (examples and (places := _places(given.releases))):
        raise SystemExit("--examples and --releases must each match something.")
    rows, heap = list[ConvertedRow](), Heap()
    formats = dict.fromkeys(place.format for place in places)
    for example in examples:
        for row in example.default_rows():
            rows += (converted(example, row, each, given.folder, given.again) for each in formats)
            _progress(row.name)
            heap.tidy()
    gc.freeze()
    judge, results = Judge(given.folder), list[Result]()
    for place in places:
        results += _results(judge, rows, place)
        if not (place.xnnpack and place.format == "litert"):  # The next place has another release.
            stop_all()
        _progress(str(place))
    print(*faults(results), sep="\n")
    if given.page:
        given.page.write_text(page(results))
    raise SystemExit(any(result.is_fault for result in results))


if __name__ == "__main__":
    main()
