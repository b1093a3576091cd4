"""One cell: convert, load, run every trial, compare, and then look for caveats."""

from __future__ import annotations

import pickle
import time
from dataclasses import replace

from jaxcross.converters.base import Converter
from jaxcross.harness.catalog.imports import imported_digests
from jaxcross.harness.tasks import loaded
from jaxcross.harness.tasks.attempt import Attempt, attempting, judged, raised
from jaxcross.harness.tasks.caveats import CaveatSearch
from jaxcross.harness.tasks.specs import CellSpec, CheckedCell
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Status

OUTPUTS_FILE = "outputs.pickle"


def check(spec: CellSpec) -> CheckedCell:
    """Checks a cell of a row whose reference has been computed."""
    stage("loading the model")
    row, reference = loaded.load_row(spec.row), loaded.load_reference(spec.row)
    stage("converting", spec.timeout)
    started = time.perf_counter()
    try:
        converter = make_converter(spec.column)
    except Exception as error:
        failed = raised(None, Status.CONVERT_ERROR, error, spec.folder)
        return CheckedCell(replace(failed, example=spec.row.name, converter=spec.column.name))
    row.calibration_reads.clear()
    program, tracing = row.program_for(spec.column, converter)
    with attempting(converter, program, reference, spec.artifact_dir) as first:
        done, checked = _on_trials(spec, converter, first, reference, tracing)
        search = CaveatSearch(spec, checked)
        may_pass = done.result.status is Status.PASS or done.may_be_rounding
        if may_pass and done.runner:
            search.with_artifact(converter, done.runner)
    if may_pass:
        search.with_generic_weights(converter)
    result = replace(search.checked.result, seconds=time.perf_counter() - started)
    return replace(search.checked, result=result, imported=imported_digests())


def _on_trials(
    spec: CellSpec, converter: Converter, done: Attempt, reference: Reference, tracing: float
) -> tuple[Attempt, CheckedCell]:
    """The cell as its trials leave it. What a review needs is written down."""
    row = loaded.load_row(spec.row)
    weaknesses = (*row.trials.notes, *reference.weaknesses()) if done.outputs else ()
    if row.calibration_reads and done.outputs:
        unseen = [index for index, trial in enumerate(row.trials.trials) if trial.after_calibration]
        reference, outputs = reference.only(unseen), [done.outputs[index] for index in unseen]
        done = judged(converter, replace(done, outputs=outputs), reference)
    converting = done.result.convert_seconds
    result = replace(
        done.result,
        convert_seconds=converting and converting + tracing,
        example=spec.row.name,
        converter=spec.column.name,
        notes=(*map(str, converter.notes or ()), *weaknesses),
    )
    needs_review = result.status is Status.MISMATCH and bool(done.outputs)
    needs_review &= not any(y.dtype.hasobject for outputs in done.outputs for y in outputs)
    if needs_review:
        (spec.folder / OUTPUTS_FILE).write_bytes(pickle.dumps((reference, done.outputs)))
    return done, CheckedCell(result, needs_review)
