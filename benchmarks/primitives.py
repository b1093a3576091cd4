"""Runs JAX's own primitive cases through the lowering, in the real runtimes.

    python -m benchmarks.primitives --targets=tfjs --groups=gather,sort
    python -m benchmarks.primitives --sample=200
    python -m benchmarks.primitives --page=docs/results/primitives.md

Each verdict is appended to a log as it is reached, so the same command resumes a run that was
stopped. Use a new `--log_dir`, or `--again`, after changing the lowering.
"""

from __future__ import annotations

import argparse
import functools
import json
import multiprocessing
import os
import random
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.primitives_cases import Case, all_cases
from benchmarks.primitives_page import COLUMNS, Verdict, page
from jaxcross.converters.lowering.errors import UnsupportedError
from jaxcross.converters.program import Program
from jaxcross.converters.registry import new_converter

_JOBS_PER_PROCESS = 1200


def read_log(path: Path) -> dict[str, dict[str, str]]:
    """The last record of each case."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["case"]: record for record in map(json.loads, lines)}


def _append(path: Path, case: Case, verdict: Verdict, detail: str) -> None:
    record = {"case": case.name, "group": case.group, "verdict": verdict, "detail": detail[:300]}
    with path.open("a") as log:
        log.write(json.dumps(record) + "\n")


@functools.lru_cache(maxsize=1)
def _in_jax(case: Case) -> list[Any]:
    return [np.asarray(y) for y in jax.jit(case.function())(*case.inputs())]


def judge(target: str, case: Case) -> tuple[Verdict, str]:
    """Converts one case, loads the files and compares what they compute with JAX."""
    function, inputs = case.function(), case.inputs()
    try:
        expected = _in_jax(case)
    except Exception as error:
        return Verdict.JAX_FAILS, str(error)
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
    converter = new_converter(target)
    verdict, detail = Verdict.AGREES, ""
    with tempfile.TemporaryDirectory() as folder:
        try:
            program = Program(case.name, lambda _, *xs: function(*xs), [], specs)
            converter.convert(program, Path(folder))
            for backend in ("auto", "cpu") if target == "tfjs" else (None,):
                converter.close()
                converter = new_converter(target, {"backend": backend} if backend else {})
                found = [np.asarray(y) for y in converter.load(Path(folder))(inputs)]
                if difference := case.disagreement(inputs, expected, found):
                    verdict, detail = Verdict.ROUNDING, " ".join([*converter.notes, difference])
                    if not case.is_rounding(inputs, expected, found):
                        return Verdict.DIFFERS, detail
        except UnsupportedError as error:
            return Verdict.REFUSED, error.refusals[0].reason
        except Exception as error:
            return Verdict.FAILS, converter.summarize(error) or f"{type(error).__name__}: {error}"
        finally:
            converter.close()
    return verdict, detail


def _work(jobs: Sequence[tuple[str, str]], logs: Mapping[str, Path]) -> None:
    for target in logs:
        new_converter(target).start()
    cases = {case.name: case for case in all_cases()}
    for name, target in jobs:
        _append(logs[target], cases[name], *judge(target, cases[name]))


def run(cases: Sequence[Case], logs: Mapping[str, Path]) -> None:
    """Judges what the targets' logs lack, in processes that may die and do not grow for long."""

    def pending() -> list[tuple[str, str]]:
        done = {target: read_log(log) for target, log in logs.items()}
        return [(c.name, target) for c in cases for target in logs if c.name not in done[target]]

    while jobs := pending()[:_JOBS_PER_PROCESS]:
        process = multiprocessing.get_context("spawn").Process(target=_work, args=(jobs, logs))
        process.start()
        process.join()
        if process.exitcode == 1:
            raise SystemExit("The run stopped: see the error above.")
        if process.exitcode and (left := pending()):
            name, target = left[0]
            case = next(case for case in cases if case.name == name)
            _append(logs[target], case, Verdict.FAILS, f"The process died ({process.exitcode}).")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--targets", default=",".join(COLUMNS), help="default: %(default)s")
    parser.add_argument("--groups", help="only these primitives, with commas between")
    parser.add_argument("--sample", type=int, help="only this many cases, drawn with --seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log_dir", type=Path, default=Path("build/primitives"))
    parser.add_argument("--again", action="store_true", help="judge logged cases again")
    parser.add_argument("--page", type=Path, help="write the coverage by primitive here")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets.split(",")) - set(COLUMNS):
        parser.error(f"no target {', '.join(unknown)}: choose from {', '.join(COLUMNS)}")
    return arguments


def _chosen_cases(arguments: argparse.Namespace) -> Sequence[Case]:
    cases = everything = all_cases()
    if arguments.groups:
        groups = set(arguments.groups.split(","))
        if unknown := groups - {case.group for case in cases}:
            raise SystemExit(f"JAX has no cases for: {', '.join(sorted(unknown))}")
        cases = [case for case in cases if case.group in groups]
    if arguments.sample:
        cases = random.Random(arguments.seed).sample(cases, min(arguments.sample, len(cases)))
    if arguments.page and len(cases) < len(everything):
        raise SystemExit("--page describes a whole run: leave out --groups and --sample.")
    return cases


def _prepared_logs(arguments: argparse.Namespace, cases: Sequence[Case]) -> dict[str, Path]:
    """Returns each target's log. With `--again`, the chosen cases are first removed from it."""
    arguments.log_dir.mkdir(parents=True, exist_ok=True)
    logs = {
        target: arguments.log_dir / f"{target}-jax-{jax.__version__}.jsonl"
        for target in arguments.targets.split(",")
    }
    names = {case.name for case in cases}
    for log in logs.values() if arguments.again else ():
        kept = [record for name, record in read_log(log).items() if name not in names]
        log.write_text("".join(json.dumps(record) + "\n" for record in kept))
    return logs


def main() -> None:
    """Exits with 1 if any case gave other numbers."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    arguments = _arguments()
    cases = _chosen_cases(arguments)
    logs = _prepared_logs(arguments, cases)
    run(cases, logs)

    results = {}
    for target, log in logs.items():
        logged = read_log(log)
        results[target] = records = [logged[case.name] for case in cases]
        for record in records:
            if record["verdict"] in (Verdict.DIFFERS, Verdict.FAILS):
                print(f"{target}: {record['case']}: {record['verdict']}: {record['detail']}")
        counts = Counter(record["verdict"] for record in records)
        print(f"{target}: " + ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict))
    if arguments.page:
        arguments.page.write_text(page(results))
    if any(r["verdict"] == Verdict.DIFFERS for records in results.values() for r in records):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
