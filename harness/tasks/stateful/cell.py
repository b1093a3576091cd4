"""One cell of a stateful row. The converted model gets JAX's inputs, and carries its own state."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.converters.base import Arrays, Converter, NoRuntimeError
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.folders import size_of
from jaxcross.converters.quantising.recipe import RecipeError
from jaxcross.converters.stateful import KnowsState, Session, StatefulProgram
from jaxcross.harness.catalog.imports import imported_digests
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models import store
from jaxcross.harness.models.scoring import Scorer
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.tasks import lossy
from jaxcross.harness.tasks.attempt import raised, with_verdict
from jaxcross.harness.tasks.placement import with_placement
from jaxcross.harness.tasks.search.bench import Tuning
from jaxcross.harness.tasks.search.task import search, within_size
from jaxcross.harness.tasks.specs import CellSpec, CheckedCell
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.tasks.stateful import lossy_runs, row, sessions
from jaxcross.harness.tasks.stateful.threads import repeat_calls
from jaxcross.harness.verdicts import steps
from jaxcross.harness.verdicts.history import History
from jaxcross.harness.verdicts.judge import Verdict
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Caveat, CaveatKind, CellResult, Status
from jaxcross.reports.words import some

DOUBTS_FILE = "doubted_runs.pickle"


@dataclass(frozen=True)
class Doubted:
    """A trial in which the converted model differs. `alone` judges each call from JAX's state."""

    trial: int
    found: History
    alone: Sequence[Verdict]


def check(spec: CellSpec, model: FlatStateful) -> CheckedCell:
    """Checks a cell of a row whose trials have been recorded."""
    runs, further, reads = row.load_runs(spec.row), row.load_lossy_runs(spec.row), list[None]()

    def calibration() -> Sequence[History]:
        reads.append(None)
        return further.calibration

    program = row.calibrated(model, spec.row.registered, calibration)
    stage("converting", spec.timeout)
    started, result = time.perf_counter(), CellResult(spec.row.name, spec.column.name, Status.PASS)
    try:
        column = sessions.Column(functools.partial(make_converter, spec.column), program)
        lossy.refuse_constant_example(column.converter, model, None)
    except Exception as error:
        return CheckedCell(_failed(spec, None, result, Status.CONVERT_ERROR, error))
    try:
        result = _converted(spec, model, column, program, further, result)
        if result.status is Status.PASS:
            result = _run(spec, model, column, runs, further, result)
        needs_review = (spec.folder / DOUBTS_FILE).exists()
        may_pass = result.status is Status.PASS or needs_review
        fit = lossy.Calibrated(bool(reads), program.real_calibration, further.judged_on_calibration)
        result = lossy.with_record(column.converter, result, fit)
        if isinstance(column.converter, KnowsState):
            result = with_placement(column.converter, result, spec.artifact_dir, may_pass)
        if may_pass:
            repeated = repeat_calls(spec, column, runs, CheckedCell(result, needs_review))
            result, needs_review = repeated.result, repeated.needs_review
            may_pass = result.status is Status.PASS or needs_review
    finally:
        column.close()
    if runs.uncalled and may_pass:
        message = f"The scenario never calls {some(runs.uncalled)}, so that is unchecked."
        uncalled = [Caveat(CaveatKind.BRANCH, message)]
    else:
        uncalled = []
    result = within_size(spec, result)
    result = replace(
        result,
        caveats=(*result.caveats, *uncalled),
        notes=(*column.notes, *result.notes),
        seconds=time.perf_counter() - started,
    )
    return CheckedCell(result, needs_review, imported_digests())


def _converted(
    spec: CellSpec,
    model: FlatStateful,
    column: sessions.Column,
    program: StatefulProgram,
    further: row.LossyRuns,
    result: CellResult,
) -> CellResult:
    converter, asked = column.converter, spec.column.search
    try:
        if asked and isinstance(converter, ColumnConverter) and converter.column.precision:
            result = replace(
                result,
                search=search(
                    spec, asked, converter, program, _tuning(spec, model, column, further)
                ),
            )
        started = time.perf_counter()
        column.convert(spec.artifact_dir)
    except Exception as error:
        if asked and isinstance(error, UsageError | RecipeError):
            raise UsageError(str(error)) from error
        return _failed(spec, converter, result, Status.CONVERT_ERROR, error)
    seconds, size = time.perf_counter() - started, size_of(spec.artifact_dir)
    result = replace(result, convert_seconds=seconds, artifact_bytes=size)
    if converter.compare_numerics:
        return result
    return replace(
        result, status=Status.CONVERTED, message="The converter does not ask to be compared."
    )


def _tuning(
    spec: CellSpec, model: FlatStateful, column: sessions.Column, further: row.LossyRuns
) -> Tuning:
    metric, firsts = (
        lossy.metric_of(spec, model.harness.metric),
        [run.steps[0] for run in further.tuning],
    )

    def load(folder: Path) -> Callable[[Expectation], Arrays]:
        session = column.load(folder)

        def run(step: Expectation) -> Arrays:
            if any(step is first for first in firsts):
                session.reset()
            return sessions.call(session, step)

        return run

    batches = [step for run in further.tuning for step in run.steps]
    return Tuning(Scorer.of_stateful(model, metric) if metric else None, batches, load)


def _run(
    spec: CellSpec,
    model: FlatStateful,
    column: sessions.Column,
    runs: row.Runs,
    further: row.LossyRuns,
    result: CellResult,
) -> CellResult:
    converter = column.converter
    try:
        stage("loading the artifact")
        session = column.load(spec.artifact_dir)
    except Exception as error:
        return _failed(spec, converter, result, Status.RUN_ERROR, error, "Loading failed. ")
    try:
        if converter.min_snr_db is None:
            return _exact(spec, session, runs, result)
        trials, more, long = [
            [(run, sessions.replay(session, run, False)) for run in each]
            for each in (runs.trials, further.verdict, further.long)
        ]
    except sessions.StepError as error:
        return _failed(spec, converter, result, Status.RUN_ERROR, error)
    return lossy_runs.judged(spec, model, converter, runs, trials, more, long, result)


def _exact(spec: CellSpec, session: Session, runs: row.Runs, result: CellResult) -> CellResult:
    verdicts, doubts, fault = list[Verdict](), list[Doubted](), None
    for number, run in enumerate(runs.trials):
        found = sessions.replay(session, run, True)
        stage("comparing")
        own = list(steps.step_verdicts(runs.rules, run, found))
        verdicts += own
        if (index := next((i for i, verdict in enumerate(own) if verdict.fault), None)) is None:
            continue
        alone = list(
            steps.step_verdicts(runs.rules, run, sessions.replay(session, run, True, True))
        )
        fault = fault or steps.diagnosed(alone, index, own[index])
        doubts.append(Doubted(number, found, alone))
        if any(verdict.fault and not verdict.may_be_rounding for verdict in own[: index + 1]):
            break
    if doubts and verdicts[next(i for i, v in enumerate(verdicts) if v.fault)].may_be_rounding:
        store.save(doubts, spec.folder / DOUBTS_FILE)
    return with_verdict(result, steps.combined(fault, verdicts))


def _failed(
    spec: CellSpec,
    converter: Converter | None,
    result: CellResult,
    status: Status,
    error: Exception,
    context: str = "",
) -> CellResult:
    if isinstance(error, sessions.StepError) and isinstance(error.__cause__, Exception):
        context, error = str(error), error.__cause__
    if isinstance(error, NoRuntimeError):
        return replace(result, status=Status.CONVERTED, message=str(error))
    found = raised(converter, status, error, spec.artifact_dir, context)
    return replace(result, status=found.status, message=found.message, traceback=found.traceback)
