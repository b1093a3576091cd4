"""One cell: convert, load, run every trial, compare, and then look for caveats."""

from __future__ import annotations

import time
from dataclasses import replace

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.quantising.recipe import RecipeError
from jaxcross.harness.catalog.imports import imported_digests
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models import store
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.tasks import loaded
from jaxcross.harness.tasks.attempt import Attempt, attempting, raised
from jaxcross.harness.tasks.caveats import CaveatSearch
from jaxcross.harness.tasks.handover import load_any
from jaxcross.harness.tasks.lossy import (
    Calibrated,
    held_out_verdict,
    refuse_constant_example,
    with_record,
)
from jaxcross.harness.tasks.placement import with_placement
from jaxcross.harness.tasks.search.task import plain_tuning, search, within_size
from jaxcross.harness.tasks.specs import CellSpec, CheckedCell
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.tasks.stateful import cell as stateful_cell
from jaxcross.harness.tasks.threads import repeat_trial
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Status

OUTPUTS_FILE = "outputs.pickle"


def check(spec: CellSpec) -> CheckedCell:
    """Checks a cell of a row whose reference has been computed."""
    stage("loading the model")
    if isinstance(model := load_any(spec.row.model), FlatStateful):
        return stateful_cell.check(spec, model)
    row, reference = loaded.load_row(spec.row), loaded.load_reference(spec.row)
    stage("converting", spec.timeout)
    started = time.perf_counter()
    try:
        converter = make_converter(spec.column)
        refuse_constant_example(converter, row.model, spec.row.inputs)
    except Exception as error:
        failed = raised(None, Status.CONVERT_ERROR, error, spec.folder)
        return CheckedCell(replace(failed, example=spec.row.name, converter=spec.column.name))
    row.calibration_reads.clear()
    program, tracing = row.program_for(spec.column, converter)
    found = None
    if spec.column.search and isinstance(converter, ColumnConverter) and converter.column.precision:
        try:
            found = search(
                spec, spec.column.search, converter, program, plain_tuning(spec, converter)
            )
        except (UsageError, RecipeError) as error:
            raise UsageError(str(error)) from error
        except Exception as error:
            failed = raised(converter, Status.CONVERT_ERROR, error, spec.folder)
            return CheckedCell(replace(failed, example=spec.row.name, converter=spec.column.name))
    with attempting(converter, program, reference, spec.artifact_dir) as first:
        done, checked = _on_trials(spec, converter, first, reference, tracing)
        result = within_size(spec, replace(checked.result, search=found))
        may_pass = result.status is Status.PASS or done.may_be_rounding
        result = with_placement(converter, result, spec.artifact_dir, may_pass)
        caveats = CaveatSearch(spec, replace(checked, result=result))
        if may_pass and done.runner:
            caveats.with_artifact(converter, done.runner)
            caveats.checked = repeat_trial(spec, converter, done.runner, caveats.checked)
            may_pass = caveats.checked.result.status is Status.PASS or caveats.checked.needs_review
    if may_pass:
        caveats.with_generic_weights(converter)
    result = replace(caveats.checked.result, seconds=time.perf_counter() - started)
    return replace(caveats.checked, result=result, imported=imported_digests())


def _on_trials(
    spec: CellSpec, converter: Converter, done: Attempt, reference: Reference, tracing: float
) -> tuple[Attempt, CheckedCell]:
    """The cell as its trials leave it. What a review needs is written down."""
    row = loaded.load_row(spec.row)
    weaknesses = (*row.trials.notes, *reference.weaknesses()) if done.outputs else ()
    if done.outputs and (row.calibration_reads or converter.min_snr_db is not None):
        done, reference = held_out_verdict(spec, converter, done, reference)
    converting = done.result.convert_seconds
    trials = row.trials
    fit = Calibrated(
        bool(row.calibration_reads), trials.real_calibration, trials.judged_on_calibration
    )
    result = replace(
        with_record(converter, done.result, fit),
        convert_seconds=converting and converting + tracing,
        example=spec.row.name,
        converter=spec.column.name,
        notes=(*map(str, converter.notes or ()), *weaknesses),
    )
    needs_review = result.status is Status.MISMATCH and bool(done.outputs)
    needs_review &= not any(y.dtype.hasobject for outputs in done.outputs for y in outputs)
    if needs_review:
        store.save((reference, done.outputs), spec.folder / OUTPUTS_FILE)
    return done, CheckedCell(result, needs_review)
