"""Converting a program, loading it and running it, with each failure turned into a result."""

from __future__ import annotations

import contextlib
import time
import traceback
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.base import MIN_AGREEMENT, Arrays, Converter, NoRuntimeError
from jaxcross.converters.folders import size_of
from jaxcross.converters.loaders.session import Session
from jaxcross.converters.program import Program
from jaxcross.converters.stateful import PLAIN, StatefulProgram
from jaxcross.harness.models import store
from jaxcross.harness.tasks.conversion import Conversion, NotArraysError, PlacedError, replay
from jaxcross.harness.tracebacks import describe, shorten
from jaxcross.harness.verdicts.judge import Verdict, judge
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.harness.verdicts.runs import Suite
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import CellResult, FaultKind, Status


@dataclass(frozen=True)
class Attempt:
    """How far a conversion has got.

    Attributes:
        result: The cell so far. The status is final, unless it is a mismatch awaiting review.
        session: The converted model, if it has loaded, for as long as its converter is open.
        replayed: The converted model's replays of the trials, if it ran them all.
        may_be_rounding: Whether the review could clear a mismatch.
        error: What the converter raised, if it could not convert.
    """

    result: CellResult
    session: Session | None = None
    replayed: Replayed | None = None
    may_be_rounding: bool = False
    error: BaseException | None = None

    @property
    def outputs(self) -> list[Arrays]:
        """The converted model's outputs on each call."""
        replays = self.replayed.replays if self.replayed else ()
        return [list(step.outputs) for run in replays for step in run.steps]

    def with_verdict(self, verdict: Verdict) -> Attempt:
        """The attempt once its outputs have been judged."""
        result = with_verdict(self.result, verdict)
        return replace(self, result=result, may_be_rounding=verdict.may_be_rounding)

    def failed(self, failure: CellResult) -> Attempt:
        """The attempt, ended by a failure to load or to run. What it took to convert is kept."""
        return Attempt(with_failure(self.result, failure))


def convert_and_load(conversion: Conversion, folder: Path) -> Attempt:
    """Converts into an empty folder and loads the files. The status is a pass if both worked."""
    converter, started = conversion.converter, time.perf_counter()
    try:
        conversion.convert(folder)
    except Exception as error:
        return Attempt(raised(converter, Status.CONVERT_ERROR, error, folder), error=_cause(error))
    seconds = time.perf_counter() - started + converter.borrowed_seconds
    result = replace(_result(Status.PASS), convert_seconds=seconds, artifact_bytes=size_of(folder))
    if not converter.compare_numerics:
        message = "The converter does not ask to be compared."
        return Attempt(result).failed(_result(Status.CONVERTED, message))
    # The runtime is about to load its own copy of the weights.
    store.release(next(iter(conversion.program.entries.values())).weights)
    try:
        stage("loading the artifact")
        return Attempt(result, conversion.load(folder))
    except Exception as error:
        return Attempt(result).failed(not_run(converter, error, folder, "Loading failed. "))


def run_suite(converter: Converter, done: Attempt, suite: Suite, folder: Path) -> Attempt:
    """Replays a suite's runs on the converted model, if that has loaded."""
    if done.session is None:
        return done
    try:
        replays = [replay(done.session, run, bool(suite.state)) for run in suite.runs]
    except PlacedError as error:
        return done.failed(not_run(converter, error, folder))
    return replace(done, replayed=Replayed(suite, replays))


def attempt(converter: Converter, program: Program, reference: Reference, folder: Path) -> Attempt:
    """Converts one function, judges it on a reference's trials, and closes the converter."""
    conversion = Conversion(converter, StatefulProgram(program.name, {PLAIN: program}, (), ()))
    with contextlib.closing(conversion):
        done = run_suite(
            converter, convert_and_load(conversion, folder), Suite.of(reference), folder
        )
    done = replace(done, session=None)
    return judged(converter, done, reference) if done.replayed else done


def judged(converter: Converter, done: Attempt, reference: Reference) -> Attempt:
    """Compares one function's outputs with a reference, by the tolerances or a lossy floor."""
    stage("comparing")
    floor = None if converter.min_snr_db is None else float(converter.min_snr_db)
    agreement = getattr(converter, "min_agreement", MIN_AGREEMENT)
    return done.with_verdict(judge(reference, done.outputs, floor, None, agreement))


def with_verdict(result: CellResult, verdict: Verdict) -> CellResult:
    """A cell's result once its outputs have been judged."""
    return replace(
        result,
        status=Status.MISMATCH if verdict.fault else Status.PASS,
        message=verdict.message,
        fault=verdict.fault,
        accuracy=verdict.accuracy,
        worst_elements=verdict.worst,
        notes=(*result.notes, *verdict.notes),
    )


def with_failure(result: CellResult, failure: CellResult) -> CellResult:
    """A cell's result with another's status and message, and without what it had measured."""
    return replace(
        result,
        status=failure.status,
        message=failure.message,
        fault=failure.fault,
        traceback=failure.traceback,
        accuracy=None,
        metric=None,
        caveats=(),
        worst_elements=(),
    )


def not_run(converter: Converter, error: Exception, folder: Path, context: str = "") -> CellResult:
    """The result for an error in loading or running a converted model."""
    cause = _cause(error)
    if isinstance(cause, NoRuntimeError):
        return _result(Status.CONVERTED, str(cause))
    if isinstance(error, PlacedError) and isinstance(cause, NotArraysError):
        fault = replace(error.place, kind=FaultKind.TYPE, detail=str(cause))
        return replace(_result(Status.MISMATCH, fault.message), fault=fault)
    return raised(converter, Status.RUN_ERROR, error, folder, context)


def raised(
    converter: Converter | None, status: Status, error: Exception, folder: Path, context: str = ""
) -> CellResult:
    """The result for an error that a converter or its runtime raised."""
    cause = _cause(error)
    if isinstance(cause, MemoryError):
        raise cause
    traceback.print_exception(cause)
    if isinstance(cause, UnavailableError):
        return _result(Status.UNAVAILABLE, str(cause))
    summary = None
    with contextlib.suppress(Exception):
        summary = converter.summarize(cause) if converter else None
    # The folder differs from run to run, and messages are compared.
    detail = (shorten(summary) if summary else describe(cause)).replace(str(folder), "ARTIFACT")
    fault = replace(error.place, detail=detail) if isinstance(error, PlacedError) else None
    result = _result(status, context + (fault.message if fault else detail))
    return replace(result, fault=fault, traceback="".join(traceback.format_exception(cause)))


def _cause(error: Exception) -> BaseException:
    return (error.__cause__ if isinstance(error, PlacedError) else None) or error


def _result(status: Status, message: str = "") -> CellResult:
    return CellResult("", "", status, message)
