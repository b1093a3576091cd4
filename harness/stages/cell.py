"""One cell: convert, load, run every trial, and compare."""

from __future__ import annotations

import contextlib
import pickle
import time
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.base import Arrays, Converter, NoRuntimeError
from jaxcross.converters.program import Program
from jaxcross.converters.registry import BUILT_IN
from jaxcross.harness.catalog.imports import imported_digests
from jaxcross.harness.matrix.specs import CellSpec, CheckedCell
from jaxcross.harness.stages import loaded
from jaxcross.harness.stages.start import make_converter
from jaxcross.harness.tracebacks import describe, shorten
from jaxcross.harness.verdicts.judge import Verdict, judge
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import CellResult, Status

OUTPUTS_FILE = "outputs.pickle"


@dataclass(frozen=True)
class Attempt:
    """What came of converting a program and running it.

    Attributes:
        result: Its status is final, unless it is a mismatch that JAX has yet to review.
        outputs: The converted model's outputs on each trial, if it ran them all.
    """

    result: CellResult
    outputs: Sequence[Arrays] = ()


def check(spec: CellSpec) -> CheckedCell:
    """Checks a cell of a row whose reference has been computed."""
    stage("loading the model")
    row, reference = loaded.load_row(spec.row), loaded.load_reference(spec.row)
    weaknesses = (*row.trials.notes, *reference.weaknesses())
    stage("converting", spec.timeout)
    started = time.perf_counter()
    try:
        converter = make_converter(spec.column)
    except Exception as error:
        failed = raised(None, Status.CONVERT_ERROR, error, spec.folder)
        return CheckedCell(replace(failed, example=spec.row.name, converter=spec.column.name))
    row.calibration_reads.clear()
    only_traces = spec.column.name in BUILT_IN and not converter.patches_jax
    program, tracing = row.traced_once if only_traces else (row.program, 0.0)
    done = attempt(converter, program, reference, spec.artifact_dir)
    if row.calibration_reads and done.outputs:
        unseen = [index for index, trial in enumerate(row.trials.trials) if trial.after_calibration]
        reference, outputs = reference.only(unseen), [done.outputs[index] for index in unseen]
        done = Attempt(_judged(converter, done.result, reference, outputs), outputs)
    converting = done.result.convert_seconds
    result = replace(
        done.result,
        convert_seconds=converting and converting + tracing,
        example=spec.row.name,
        converter=spec.column.name,
        notes=(*map(str, converter.notes or ()), *(weaknesses if done.outputs else ())),
        seconds=time.perf_counter() - started,
    )
    needs_review = result.status is Status.MISMATCH and bool(done.outputs)
    needs_review &= not any(y.dtype.hasobject for outputs in done.outputs for y in outputs)
    if needs_review:
        (spec.folder / OUTPUTS_FILE).write_bytes(pickle.dumps((reference, done.outputs)))
    return CheckedCell(result, needs_review, imported_digests())


def attempt(
    converter: Converter, program: Program, reference: Reference, artifact_dir: Path
) -> Attempt:
    """Converts a program into an empty folder, runs it on the reference's trials and compares."""
    try:
        started = time.perf_counter()
        try:
            converter.convert(program, artifact_dir)
        except Exception as error:
            return Attempt(raised(converter, Status.CONVERT_ERROR, error, artifact_dir))
        seconds = time.perf_counter() - started + converter.borrowed_seconds
        size = sum(file.stat().st_size for file in artifact_dir.rglob("*") if file.is_file())
        done = _run(converter, reference, artifact_dir)
        return replace(
            done, result=replace(done.result, convert_seconds=seconds, artifact_bytes=size)
        )
    finally:
        with contextlib.suppress(Exception):  # The verdict is in; failing to tidy up is no part.
            converter.close()


def with_verdict(result: CellResult, verdict: Verdict) -> CellResult:
    """A cell's result once its outputs have been judged."""
    return replace(
        result,
        status=Status.MISMATCH if verdict.fault else Status.PASS,
        message=verdict.fault or "",
        accuracy=verdict.accuracy,
        notes=(*result.notes, *verdict.notes),
    )


def _run(converter: Converter, reference: Reference, artifact_dir: Path) -> Attempt:
    if not converter.compare_numerics:
        return Attempt(_result(Status.CONVERTED, "The converter does not ask to be compared."))
    outputs, context = [], "Loading failed. "
    try:
        stage("loading the artifact")
        runner = converter.load(artifact_dir)
        for trial in reference.trials:
            stage(f"running {trial.label}")
            context = f"In {trial.label}: "
            # Copies both ways: a runtime may write to its inputs, or reuse its output buffers.
            returned = runner([x.copy() for x in trial.inputs])
            if not isinstance(returned, list | tuple):
                message = f"the runner returned {type(returned).__name__}, not a list of arrays."
                return Attempt(_result(Status.MISMATCH, f"In {trial.label}, {message}"))
            outputs.append(_arrays(returned))
    except NoRuntimeError as error:
        return Attempt(_result(Status.CONVERTED, str(error)))
    except Exception as error:
        return Attempt(raised(converter, Status.RUN_ERROR, error, artifact_dir, context))
    return Attempt(_judged(converter, _result(Status.PASS), reference, outputs), outputs)


def _judged(
    converter: Converter, result: CellResult, reference: Reference, outputs: Sequence[Arrays]
) -> CellResult:
    stage("comparing")
    floor = converter.min_snr_db
    return with_verdict(result, judge(reference, outputs, None if floor is None else float(floor)))


def _arrays(values: Iterable[Any]) -> Arrays:
    return [np.asarray(value).copy() for value in values]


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
