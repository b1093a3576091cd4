"""Checking a cell: convert, load, replay every trial, compare, and then look for caveats."""

from __future__ import annotations

import contextlib
import pickle
import time
from dataclasses import replace

from jaxcross.converters.quantising.recipe import RecipeError
from jaxcross.converters.runtimes.remote.clients import RemoteClient
from jaxcross.harness.catalog.imports import imported_digests
from jaxcross.harness.errors import UsageError
from jaxcross.harness.tasks import lossy
from jaxcross.harness.tasks.attempt import Attempt, convert_and_load, not_run, raised, run_suite
from jaxcross.harness.tasks.caveats import CaveatSearch
from jaxcross.harness.tasks.chats import check_chats
from jaxcross.harness.tasks.conversion import Conversion, PlacedError
from jaxcross.harness.tasks.doubts import save_doubt, suspect_calls
from jaxcross.harness.tasks.placement import with_placement
from jaxcross.harness.tasks.row_store import LoadedRow, load_row
from jaxcross.harness.tasks.search.task import search, within_size
from jaxcross.harness.tasks.specs import CellSpec, Check, CheckedCell, Doubt
from jaxcross.harness.tasks.speed import with_slow_calls
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.tasks.threads import repeat_calls
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import CellResult, FaultKind, Status


def check(spec: CellSpec) -> CheckedCell:
    """Checks a cell of a row whose reference has been computed."""
    stage("loading the model")
    row = load_row(spec.row)
    stage("converting", spec.timeout)
    started, converter, row.calibration.was_read = time.perf_counter(), None, False
    try:
        converter = make_converter(spec.column)
        lossy.refuse_constant_example(converter, row.model, spec.row.inputs)
        conversion, tracing = row.conversion(spec.column, converter)
        found = search(spec, row, conversion)
    except Exception as error:
        if spec.column.search and isinstance(error, UsageError | RecipeError):
            raise UsageError(str(error)) from error
        failed = raised(converter, Status.CONVERT_ERROR, error, spec.folder)
        return CheckedCell(_named(spec, failed), error=_pickled(error))
    with contextlib.closing(conversion):
        done = _on_trials(spec, row, conversion)
        done, doubts = _with_doubts(spec, conversion, done)
        result = replace(_described(spec, row, conversion, done, tracing), search=found)
        result = within_size(spec, result)
        may_pass = result.status is Status.PASS or done.may_be_rounding
        if conversion.is_one_artifact:
            result = with_placement(converter, result, spec.artifact_dir, may_pass)
        caveats = CaveatSearch(spec, row, CheckedCell(result, doubts, _pickled(done.error)))
        if may_pass and done.session:
            caveats.with_artifact(converter, done.session)
            if isinstance(done.session, RemoteClient):
                caveats.checked = check_chats(spec, conversion, caveats.checked)
            else:
                timed = with_slow_calls(caveats.checked.result, row, converter, done.session)
                checked = replace(caveats.checked, result=timed)
                caveats.checked = repeat_calls(spec, row, conversion, done.session, checked)
            may_pass = caveats.checked.result.status is Status.PASS or caveats.checked.needs_review
    if may_pass and converter.min_snr_db is None:
        caveats.with_generic_weights()
    result = replace(caveats.checked.result, seconds=time.perf_counter() - started)
    return replace(caveats.checked, result=result, imported=imported_digests())


def _on_trials(spec: CellSpec, row: LoadedRow, conversion: Conversion) -> Attempt:
    """Converts the row, and judges the file on the trials that it was not calibrated on."""
    converter, trials = conversion.converter, row.reference.trials
    done = convert_and_load(conversion, spec.artifact_dir)
    is_lossy = converter.min_snr_db is not None
    if is_lossy or (done.session and not done.session.shows_state):
        trials = replace(trials, state=())  # A quantiser or a client keeps it in its own way.
    done = run_suite(converter, done, trials, spec.artifact_dir)
    if (replayed := done.replayed) is None:
        return done
    if row.calibration.was_read or (is_lossy and row.model.harness.metric):
        replayed = replayed.only(lambda run, _: run.held_out)
    done = replace(done, replayed=replayed)
    if is_lossy:
        return lossy.judged(spec, row, converter, done)
    stage("comparing")
    return done.with_verdict(replayed.verdict())


def _with_doubts(
    spec: CellSpec, conversion: Conversion, done: Attempt
) -> tuple[Attempt, tuple[Doubt, ...]]:
    """Saves what the review of a mismatch needs."""
    if done.result.status is not Status.MISMATCH or not (done.replayed and done.session):
        return done, ()
    if any(y.dtype.hasobject for outputs in done.outputs for y in outputs):
        return done, ()
    evidence, fault = [done.replayed], done.result.fault
    if done.replayed.suite.state and fault and fault.kind == FaultKind.VALUES:
        try:
            evidence.append(suspect_calls(done.session, done.replayed.suite))
        except PlacedError as error:
            return done.failed(not_run(conversion.converter, error, spec.artifact_dir)), ()
    is_lossy = conversion.converter.min_snr_db is not None
    return done, (replace(save_doubt(spec, Check.TRIALS, evidence), is_lossy=is_lossy),)


def _described(
    spec: CellSpec, row: LoadedRow, conversion: Conversion, done: Attempt, tracing: float
) -> CellResult:
    """The result of the trials, with its names, its notes and what a quantiser did."""
    result = lossy.with_record(conversion.converter, done.result, row)
    return replace(
        _named(spec, result),
        convert_seconds=result.convert_seconds and result.convert_seconds + tracing,
        notes=(*conversion.notes, *(row.reference.notes if done.replayed else ())),
    )


def _named(spec: CellSpec, result: CellResult) -> CellResult:
    return replace(result, example=spec.row.name, converter=spec.column.name)


def _pickled(error: BaseException | None) -> bytes | None:
    try:
        return None if error is None else pickle.dumps(error)
    except Exception:  # The result has the error's message and traceback in any case.
        return None
