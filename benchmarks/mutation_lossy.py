"""Counts the ruined lossy files that pass, and the healthy ones that are refused.

Usage: python -m benchmarks.mutation_lossy [--seed=0] [--heads=PATTERN] [--output=FILE.md]
"""

import argparse
import contextlib
import dataclasses
import fnmatch
import functools
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tabulate import tabulate

import jaxcross
from benchmarks.mutation_lossy_models import HEADS, harness
from benchmarks.mutation_rows import final_result, prepared_row
from jaxcross.converters.base import Runner
from jaxcross.reports.results import CaveatKind, CellResult, Status

COLUMNS = ("onnx+fp16", "onnx+int8", "onnx+int4", "litert+int8", "bfloat16_weights")
VERDICTS = ("NO", "caveat", "YES")


@jaxcross.converter("bfloat16_weights")
class Bfloat16Weights(jaxcross.Converter):
    """A lossy plugin: JAX itself, with its weights rounded to bfloat16."""

    min_snr_db = 30.0
    default = False

    def convert(self, program: jaxcross.Program, artifact_dir: Path) -> None:
        rounded = [np.float32(x.astype(jax.numpy.bfloat16)) for x in program.weights]
        self._run = functools.partial(jax.jit(program.apply), rounded)

    def load(self, artifact_dir: Path) -> Runner:
        return lambda inputs: jax.device_get(self._run(*inputs))


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The verdict on one lossy file, from `VERDICTS`."""

    head: str
    has_state: bool
    column: str
    is_ruined: bool
    verdict: str
    message: str


def cells(
    build: Callable[[], Any], columns: Sequence[str], seed: int = 0, inputs: str | None = None
) -> Iterator[CellResult]:
    """Checks one model in this process, by the tasks that workers run."""
    with prepared_row("lossy", build, seed, inputs=inputs, lossy=True) as row:
        yield from (final_result(row, column) for column in columns)


def verdict_of(result: CellResult) -> tuple[str, str]:
    """The verdict and its cause. That so small a file hardly shrank says nothing of its values."""
    if result.status not in (Status.PASS, Status.MISMATCH):
        raise RuntimeError(f"{result.converter}: {result.status}: {result.message}")
    doubts = [caveat.message for caveat in result.caveats if caveat.kind != CaveatKind.SIZE]
    if result.status is Status.MISMATCH:
        return "NO", result.message
    return ("caveat", doubts[0]) if doubts else ("YES", "")


def run(pattern: str, seed: int) -> Iterator[Outcome]:
    """Every head, sturdy and fragile, with and without state, in every column."""
    for name in fnmatch.filter(HEADS, pattern):
        for is_ruined, has_state in itertools.product((False, True), repeat=2):
            build = functools.partial(harness, HEADS[name], is_ruined, has_state)
            for result in cells(build, COLUMNS, seed):
                outcome = Outcome(name, has_state, result.converter, is_ruined, *verdict_of(result))
                print(*vars(outcome).values(), sep=" | ", file=sys.stderr)
                yield outcome


def page(outcomes: Sequence[Outcome], seed: int) -> str:
    """The results in Markdown."""

    def row(name: str, among: Sequence[Outcome]) -> list[object]:
        counts = Counter((outcome.is_ruined, outcome.verdict) for outcome in among)
        return [name, *(counts[key] for key in itertools.product((True, False), VERDICTS))]

    def listing(is_ruined: bool, verdict: str, but: str = "") -> str:
        found: dict[str, dict[str, None]] = {}
        for each in outcomes:
            if (each.is_ruined, each.verdict) == (is_ruined, verdict) and each.column != but:
                found.setdefault(each.head, {})[f"`{each.column}`"] = None
        return "; ".join(f"{head} ({', '.join(names)})" for head, names in found.items()) or "none"

    rows = [row(f"`{name}`", [o for o in outcomes if o.column == name]) for name in COLUMNS]
    heads = ["Column", *(f"{kind}: {v}" for kind in ("Ruined", "Healthy") for v in VERDICTS)]
    names = dict.fromkeys(outcome.head for outcome in outcomes)
    return f"""# Ruined lossy files

Written by `python -m benchmarks.mutation_lossy --seed={seed}`, with JAX {jax.__version__}.

A dense layer is written in two ways that compute one function: plainly, and as the difference of
two huge products. Rounding the weights leaves the first healthy and makes noise of the second. Each
is followed by each of {len(names)} heads that may hide the noise, with and without state, and is
judged on inputs of its own as any cell is. `bfloat16_weights` is a plugin with a floor of 30 dB.
The `size` caveat is not counted. The rules were developed against these same heads.

{tabulate([*rows, row("**All**", outcomes)], heads, "github")}

- Ruined, with a clean YES: {listing(True, "YES")}.
- Healthy, with a NO: {listing(False, "NO")}.
- Ruined, with only a caveat: {listing(True, "caveat")}.
- Healthy, with a caveat, outside int4: {listing(False, "caveat", "onnx+int4")}.

An int4 layer has about 21 dB, so only a metric gives such a file a clean YES.

The heads: {"; ".join(names)}.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--heads", default="*", help="A pattern of the heads' names.")
    parser.add_argument("--output", type=Path, help="Where to write the page.")
    flags = parser.parse_args()
    with contextlib.redirect_stdout(sys.stderr):
        text = page(list(run(flags.heads, flags.seed)), flags.seed)
    print(text)
    if flags.output:
        flags.output.write_text(text)


if __name__ == "__main__":
    main()
