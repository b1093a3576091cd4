"""What a lossy cell gets beyond the trials: more batches, the model's metric, and its record."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, replace

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.metric import Metric
from jaxcross.harness.models.scoring import Scorer
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.tasks import loaded
from jaxcross.harness.tasks.attempt import Attempt, judged, run_trials
from jaxcross.harness.tasks.lossy_verdict import Compared, is_coarse, lossy_result
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.tolerance import is_float
from jaxcross.reports import words
from jaxcross.reports.results import (
    Caveat,
    CaveatKind,
    CellResult,
    KeptLayer,
    Quantisation,
    Status,
)

HARDLY_SHRANK = 0.8  # Of the float file's size.
_GIVE_DATA = "Pass real batches with --inputs, or give the harness a `sample` or a `scenario`."


@dataclass(frozen=True)
class Calibrated:
    """Whether a converter read the calibration batches, and what kind they were."""

    was_read: bool
    is_real: bool
    has_the_trials: bool


def metric_of(spec: CellSpec, metric: Metric | None) -> Metric | None:
    """The model's, with the limit that a search was given."""
    search = spec.column.search
    if metric and search and search.max_drop is not None:
        return replace(metric, max_drop=search.max_drop, limit=None)
    return metric


def refuse_constant_example(
    converter: Converter, model: FlatModel | FlatStateful, inputs: str | None
) -> None:
    """Raises a UsageError for int8 or int4 if nothing shows what real inputs are like.

    Args:
        inputs: The location of `--inputs`, if it was given.
    """
    if isinstance(model, FlatStateful):
        entries, remedy = model.entries.values(), "the harness a `scenario`"
        arrays = [x for each in entries for x in each.inputs[: len(each.inputs) - len(model.state)]]
        has_data = model.harness.scenario is not None
    else:
        arrays, remedy = list(model.inputs), "--inputs (`data=` in Python) or a `sample`"
        has_data = inputs is not None or model.harness.sample is not None
    largest = max((x.size for x in arrays), default=0)
    # Ids or a mask beside the features say nothing of the features' values.
    telling = [x for x in arrays if x.size == largest or is_float(x.dtype)]
    is_constant = largest > 1 and all((x == x.ravel()[:1]).all() for x in telling)
    if is_coarse(converter) and is_constant and not has_data:
        raise UsageError(
            "The example's inputs are constant, so they do not show the values that the model "
            "will meet, and a file in int8 or int4 can be neither calibrated nor judged. "
            f"Use real inputs as the example, or give {remedy}."
        )


def held_out_verdict(
    spec: CellSpec, converter: Converter, done: Attempt, reference: Reference
) -> tuple[Attempt, Reference]:
    """Judges a model that has run its trials on only what it has not seen, and on more of that."""
    row, is_lossy = loaded.load_row(spec.row), converter.min_snr_db is not None
    metric = metric_of(spec, row.model.harness.metric) if is_lossy else None
    trials, outputs = row.trials.trials, list(done.outputs)
    if row.calibration_reads or metric:
        unseen = [index for index, trial in enumerate(trials) if trial.after_calibration]
        reference, outputs = reference.only(unseen), [outputs[index] for index in unseen]
        trials = [trials[index] for index in unseen]
    if not is_lossy:
        return judged(converter, replace(done, outputs=outputs), reference), reference
    further = loaded.load_held_out(spec.row)[0] if done.runner else []
    if further and done.runner:
        more = run_trials(
            converter, done.runner, replace(reference, trials=further), spec.artifact_dir
        )
        if not more.outputs:
            failure = {
                name: getattr(more.result, name) for name in ("status", "message", "traceback")
            }
            return Attempt(replace(done.result, accuracy=None, **failure)), reference
        reference = replace(reference, trials=[*reference.trials, *further])
        outputs += more.outputs
    # The example may be a stand-in, such as zeros, if the user gives inputs in another way.
    has_sample, is_given = row.model.harness.sample is not None, spec.row.inputs is not None
    example = row.trials.trials[0] if has_sample else None
    typical = [n for n, t in enumerate(trials) if (t.batch if is_given else t is not example)]
    typical += range(len(trials), len(outputs))
    compared = Compared(reference, outputs, typical or range(len(outputs)), len(further))
    scorer = Scorer.of(row.model, metric) if metric else None
    result = lossy_result(done.result, converter, [compared], scorer)
    if not (has_sample or is_given):
        result = on_drawn_inputs(converter, result)
    return replace(done, result=result, outputs=outputs, may_be_rounding=False), reference


def on_drawn_inputs(converter: Converter, result: CellResult) -> CellResult:
    """Adds the caveat of an int8 or int4 file that has met none of the user's data."""
    summary = converter.summary if isinstance(converter, ColumnConverter) else None
    rounds = not summary or any(name.startswith("int") for name in summary.weights)
    if not (is_coarse(converter) and rounds):
        return result
    message = f"It was judged on drawn inputs, and real ones may suffer more. {_GIVE_DATA}"
    return replace(result, caveats=(Caveat(CaveatKind.CALIBRATION, message), *result.caveats))


def with_record(converter: Converter, result: CellResult, fit: Calibrated) -> CellResult:
    """Adds what a quantiser did, and the caveats that follow from it."""
    summary = converter.summary if isinstance(converter, ColumnConverter) else None
    result = with_summary(converter, result)
    calibrated = summary.calibration_batches if summary else fit.was_read
    caveats = list(result.caveats)
    if calibrated and (found := list(_of_calibration(fit))):  # It says all that one before it did.
        caveats = [*found, *(each for each in caveats if each.kind != CaveatKind.CALIBRATION)]
    if (record := result.quantisation) and result.artifact_bytes:
        caveats += _of_file(record, result.artifact_bytes)
    return replace(result, caveats=tuple(caveats) if result.status is Status.PASS else ())


def with_summary(converter: Converter, result: CellResult) -> CellResult:
    """Adds what one of jaxcross's own quantisers did."""
    summary = converter.summary if isinstance(converter, ColumnConverter) else None
    if summary is None or result.artifact_bytes is None:
        return result
    record = Quantisation(
        dict(summary.weights),
        dict(summary.multiply_adds),
        tuple(KeptLayer(**dataclasses.asdict(layer)) for layer in summary.kept),
        summary.float_bytes,
        summary.calibration_batches,
        summary.float_ops,
    )
    return replace(result, quantisation=record)


def _of_calibration(fit: Calibrated) -> Iterator[Caveat]:
    if fit.has_the_trials:
        message = "Every trial is among the calibration batches, so the verdict flatters the file."
        yield Caveat(CaveatKind.CALIBRATION, f"{message} The batches must vary. {_GIVE_DATA}")
    elif not fit.is_real:
        message = "It was calibrated on drawn inputs, and real ones may have other ranges."
        yield Caveat(CaveatKind.CALIBRATION, f"{message} {_GIVE_DATA}")


def _of_file(record: Quantisation, size: int) -> Iterator[Caveat]:
    if size > HARDLY_SHRANK * record.float_bytes:
        kept = words.some([f"{layer.name} ({layer.reason})" for layer in record.kept], 3)
        why = f"Kept in more bits: {kept}." if kept else "Little of the file is weights."
        sizes = f"{words.size(size)}, against about {words.size(record.float_bytes)} in float32"
        yield Caveat(CaveatKind.SIZE, f"The file hardly shrank: {sizes}. {why}")
    if record.float_ops:
        message = (
            f"It is not all integers. These compute in floats: {words.some(record.float_ops)}."
        )
        yield Caveat(CaveatKind.FLOAT_OPS, message)
