"""Converting one program, running it on trials, and comparing."""

from __future__ import annotations

import contextlib
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.base import MIN_AGREEMENT, Arrays, Converter, NoRuntimeError, Runner
from jaxcross.converters.folders import size_of
from jaxcross.converters.program import Program
from jaxcross.harness.tracebacks import describe, shorten
from jaxcross.harness.verdicts.judge import Verdict, judge
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import CellResult, Status


@dataclass(frozen=True)
class Attempt:
    """What came of converting a program and running it.

    Attributes:
        result: Its status is final, unless it is a mismatch that JAX has yet to review.
        outputs: The converted model's outputs on each trial, if it ran them all.
        may_be_rounding: Whether the review could clear it.
        runner: The converted model, for as long as its converter is open.
    """

    result: CellResult
    outputs: Sequence[Arrays] = ()
    may_be_rounding: bool = False
    runner: Runner | None = None


@contextlib.contextmanager
def attempting(
    converter: Converter, program: Program, reference: Reference, artifact_dir: Path
) -> Iterator[Attempt]:
    """Converts a program into an empty folder, runs it on the reference's trials and compares.

    The converter is closed after the block.
    """
    try:
        yield _convert(converter, program, reference, artifact_dir)
    finally:
        with contextlib.suppress(Exception):  # The verdict is in; failing to tidy up is no part.
            converter.close()


def attempt(
    converter: Converter, program: Program, reference: Reference, artifact_dir: Path
) -> Attempt:
    """As `attempting`, where nothing more is to be run."""
    with attempting(converter, program, reference, artifact_dir) as done:
        return replace(done, runner=None)


def run_trials(
    converter: Converter, runner: Runner, reference: Reference, artifact_dir: Path
) -> Attempt:
    """Runs a converted model on each trial. The result is a pass if it gave arrays each time."""
    outputs = []
    for trial in reference.trials:
        stage(f"running {trial.label}")
        try:
            # Copies both ways: a runtime may write to its inputs, or reuse its output buffers.
            returned = runner([x.copy() for x in trial.inputs])
            if not isinstance(returned, list | tuple):
                message = f"the runner returned {type(returned).__name__}, not a list of arrays."
                return Attempt(_result(Status.MISMATCH, f"In {trial.label}, {message}"))
            outputs.append([np.asarray(value).copy() for value in returned])
        except Exception as error:
            return _not_run(converter, error, artifact_dir, f"In {trial.label}: ")
    return Attempt(_result(Status.PASS), outputs, runner=runner)


def judged(converter: Converter, done: Attempt, reference: Reference) -> Attempt:
    """An attempt whose outputs have been compared with JAX's. A metric may be still to decide."""
    stage("comparing")
    floor = converter.min_snr_db
    agreement = getattr(converter, "min_agreement", MIN_AGREEMENT)
    decibels = None if floor is None else float(floor)
    verdict = judge(reference, done.outputs, decibels, None, agreement)
    result = with_verdict(done.result, verdict)
    return replace(done, result=result, may_be_rounding=verdict.may_be_rounding)


def with_verdict(result: CellResult, verdict: Verdict) -> CellResult:
    """A cell's result once its outputs have been judged."""
    return replace(
        result,
        status=Status.MISMATCH if verdict.fault else Status.PASS,
        message=verdict.fault or "",
        accuracy=verdict.accuracy,
        worst_elements=verdict.worst,
        notes=(*result.notes, *verdict.notes),
    )


def _convert(
    converter: Converter, program: Program, reference: Reference, artifact_dir: Path
) -> Attempt:
    started = time.perf_counter()
    try:
        converter.convert(program, artifact_dir)
    except Exception as error:
        return Attempt(raised(converter, Status.CONVERT_ERROR, error, artifact_dir))
    seconds = time.perf_counter() - started + converter.borrowed_seconds
    size = size_of(artifact_dir)
    done = _load(converter, reference, artifact_dir)
    return replace(done, result=replace(done.result, convert_seconds=seconds, artifact_bytes=size))


def _load(converter: Converter, reference: Reference, artifact_dir: Path) -> Attempt:
    if not converter.compare_numerics:
        return Attempt(_result(Status.CONVERTED, "The converter does not ask to be compared."))
    try:
        stage("loading the artifact")
        runner = converter.load(artifact_dir)
    except Exception as error:
        return _not_run(converter, error, artifact_dir, "Loading failed. ")
    done = run_trials(converter, runner, reference, artifact_dir)
    return judged(converter, done, reference) if done.outputs else done


def _not_run(converter: Converter, error: Exception, folder: Path, context: str) -> Attempt:
    if isinstance(error, NoRuntimeError):
        return Attempt(_result(Status.CONVERTED, str(error)))
    return Attempt(raised(converter, Status.RUN_ERROR, error, folder, context))


def _result(status: Status, message: str = "") -> CellResult:
    return CellResult("", "", status, message)


def raised(
    converter: Converter | None, status: Status, error: Exception, folder: Path, context: str = ""
) -> CellResult:
    """The result for an error that a converter or its runtime raised."""
    if isinstance(error, MemoryError):
        raise error
    traceback.print_exception(error)
    if isinstance(error, UnavailableError):
        return _result(Status.UNAVAILABLE, str(error))
    cause = None
    with contextlib.suppress(Exception):
        cause = converter.summarize(error) if converter else None
    message = shorten(cause) if cause else describe(error)
    # The folder differs from run to run, and messages are compared.
    message = context + message.replace(str(folder), "ARTIFACT")
    return replace(_result(status, message), traceback="".join(traceback.format_exception(error)))
