"""What a lossy cell gets besides the trials: more runs, the model's metric, and its record."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.columns.names import parse_column
from jaxcross.converters.loaders.session import Session
from jaxcross.converters.quantising.summary import Summary
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.decoder.limits import default_metric
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.metric import Metric
from jaxcross.harness.models.runs.reference import RowReference
from jaxcross.harness.models.runs.scenario import play
from jaxcross.harness.models.scoring import MetricError, Scorer
from jaxcross.harness.tasks.attempt import Attempt, not_run
from jaxcross.harness.tasks.conversion import PlacedError, call, replay
from jaxcross.harness.tasks.lossy_verdict import is_coarse, lossy_result
from jaxcross.harness.tasks.row_store import LoadedRow
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.tracebacks import summarize
from jaxcross.harness.verdicts.growth import growth
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.harness.verdicts.runs import Run, Suite
from jaxcross.harness.verdicts.tolerance import Array, is_float
from jaxcross.harness.workers.child import stage
from jaxcross.reports import words
from jaxcross.reports.results import (
    Caveat,
    CaveatKind,
    CellResult,
    Fault,
    FaultKind,
    KeptLayer,
    Quantisation,
    Status,
)

HARDLY_SHRANK = 0.8  # A file above this share of the float file's size gets a caveat.
_GIVE_DATA = "Pass real batches with --inputs, or give the harness a `sample` or a `scenario`."


def metric_of(spec: CellSpec, model: Model) -> Metric | None:
    """The model's metric, with the limit that a search was given."""
    metric, search = model.harness.metric, spec.column.search
    column = parse_column(spec.column.name)
    if model.language and model.given.metric is None and column and column.precision:
        metric = default_metric(column.precision.name)
    if metric and search and search.max_drop is not None:
        return replace(metric, max_drop=search.max_drop, limit=None)
    return metric


def refuse_constant_example(converter: Converter, model: Model, inputs: str | None) -> None:
    """Raises a UsageError for int8 or int4 if nothing shows what real inputs are like.

    Args:
        inputs: The location of `--inputs`, if it was given.
    """
    if not is_coarse(converter) or inputs is not None or model.scenario or model.language:
        return
    entries = (entry for entry in model.entries.values() if entry.harness.sample is None)
    if _are_constant([x for entry in entries for x in entry.own_inputs]):
        more = " or a `sample`" if model.is_plain else ", a `sample` or a `scenario`"
        raise UsageError(
            "The example's inputs are constant, so they do not show the values that the model "
            "will meet, and a file in int8 or int4 can be neither calibrated nor judged. "
            f"Use real inputs as the example, or give --inputs (`data=` in Python){more}."
        )


def _are_constant(arrays: Sequence[Array]) -> bool:
    largest = max((x.size for x in arrays), default=0)
    # Ids or a mask beside the features say nothing of the features' values.
    telling = [x for x in arrays if x.size == largest or is_float(x.dtype)]
    return largest > 1 and all((x == x.ravel()[:1]).all() for x in telling)


def judged(spec: CellSpec, row: LoadedRow, converter: Converter, done: Attempt) -> Attempt:
    """Judges a lossy file that has run its trials: on those, on further runs and on long ones."""
    assert done.session
    assert done.replayed
    trials, reference, metric = done.replayed, row.reference, metric_of(spec, row.model)
    scorer = Scorer(row.model, metric) if metric else None
    runs = [*trials.suite.runs, *reference.further]
    try:
        replays = [*trials.replays, *(replay(done.session, r, False) for r in reference.further)]
        long = [(run, replay(done.session, run, False)) for run in reference.long]
        for run, found in zip(runs, replays, strict=True):
            found.result = free_running_result(done.session, row.model, run)
    except PlacedError as error:
        return done.failed(not_run(converter, error, spec.artifact_dir))
    except MetricError as error:
        return done.failed(replace(done.result, status=Status.MISMATCH, message=str(error)))
    replayed = Replayed(trials.suite.with_runs(runs), replays)
    judge = functools.partial(lossy_result, done.result, converter)
    result = judge(replayed, len(reference.further), scorer)
    for pair in long:
        if result.status is Status.PASS:
            result = _with_long_run(result, judge, scorer, trials.suite, pair)
    if not reference.real_inputs:
        result = _on_drawn_inputs(converter, result)
    return replace(done, result=result, replayed=replayed)


def free_running_result(session: Session, model: Model, run: Run) -> Any:
    """What the scenario returns when the file answers its calls, if the metric scores that.

    Raises:
        MetricError: The scenario cannot work with the file's outputs.
    """
    if run.result is None:
        return None
    stage(f"running the scenario of {run.label} on the file")
    try:
        session.reset()
        return play(model, run.cue, functools.partial(call, session))
    except Exception as error:
        opening = f"On the file's outputs, the scenario of {run.label}"
        raise MetricError(f"{opening} raised {summarize(error)}") from error


def _with_long_run(
    result: CellResult,
    judge: Callable[..., CellResult],
    scorer: Scorer | None,
    suite: Suite,
    replayed: tuple[Run, Run],
) -> CellResult:
    """Judges the second half of a long run, and whether its error was still growing."""
    entry = replayed[0].steps[-1].entry
    run, found = (replace(r, steps=[s for s in r.steps if s.entry == entry]) for r in replayed)
    calls = len(run.steps)
    own, other = (replace(each, steps=each.steps[calls // 2 :]) for each in (run, found))
    late, first = Replayed(suite.with_runs([own]), [other]), run.steps[0]
    if scorer and scorer.metric.per_run:  # Half a run of one entry point is not what it scores.
        ending = result
    else:
        takes = scorer if scorer and scorer.takes(first) else None
        ending = judge(late, 1, takes, varies=bool(first.inputs))
    if ending.status is not Status.PASS:
        message = f"{ending.message}\nIt passes in short runs, but not after {calls:,} calls."
        fault = replace(ending.fault or Fault(FaultKind.DRIFT), kind=FaultKind.DRIFT)
        return replace(ending, message=message, fault=fault)
    known = {caveat.kind for caveat in result.caveats} | {CaveatKind.SAMPLES}
    caveats = (*ending.caveats, *_growing(suite.outputs[entry], run, found))
    return replace(result, caveats=(*result.caveats, *(c for c in caveats if c.kind not in known)))


def _growing(paths: Sequence[str], run: Run, found: Run) -> Iterator[Caveat]:
    for index, path in enumerate(paths):
        own, other = ([step.outputs[index] for step in each.steps] for each in (run, found))
        if ratios := growth(own, other):
            yield Caveat(
                CaveatKind.DRIFT,
                f"The error in {path} was still growing after {len(own):,} calls of "
                f"{run.steps[0].entry}: its signal-to-noise ratio fell from {ratios[0]:.1f} to "
                f"{ratios[1]:.1f} dB as the run doubled in length. Give the harness a `scenario` "
                "that runs for as long as the model will in use.",
            )
            return


def _on_drawn_inputs(converter: Converter, result: CellResult) -> CellResult:
    """Adds the caveat of an int8 or int4 file that has met none of the user's data."""
    summary = _summary(converter)
    rounds = not summary or any(name.startswith("int") for name in summary.weights)
    if not (is_coarse(converter) and rounds):
        return result
    message = f"It was judged on drawn inputs, and real ones may suffer more. {_GIVE_DATA}"
    return replace(result, caveats=(Caveat(CaveatKind.CALIBRATION, message), *result.caveats))


def with_record(converter: Converter, result: CellResult, row: LoadedRow) -> CellResult:
    """Adds what a quantiser did, and the caveats that follow from it."""
    summary = _summary(converter)
    result = with_summary(converter, result)
    calibrated = summary.calibration_batches if summary else row.calibration.was_read
    caveats = list(result.caveats)
    if calibrated and (found := _calibration_caveat(row.reference)):
        caveats = [found, *(each for each in caveats if each.kind != found.kind)]
    if (record := result.quantisation) and result.artifact_bytes:
        caveats += _file_caveats(record, result.artifact_bytes)
    return replace(result, caveats=tuple(caveats) if result.status is Status.PASS else ())


def with_summary(converter: Converter, result: CellResult) -> CellResult:
    """Adds what one of jaxcross's own quantisers did."""
    summary = _summary(converter)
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


def _summary(converter: Converter) -> Summary | None:
    return converter.summary if isinstance(converter, ColumnConverter) else None


def _calibration_caveat(reference: RowReference) -> Caveat | None:
    if reference.judged_on_calibration:
        message = "Every trial is among the calibration batches, so the verdict flatters the file."
        return Caveat(CaveatKind.CALIBRATION, f"{message} The batches must vary. {_GIVE_DATA}")
    if not reference.real_calibration:
        message = "It was calibrated on drawn inputs, and real ones may have other ranges."
        return Caveat(CaveatKind.CALIBRATION, f"{message} {_GIVE_DATA}")
    return None


def _file_caveats(record: Quantisation, size: int) -> Iterator[Caveat]:
    if size > HARDLY_SHRANK * record.float_bytes:
        kept = words.some([f"{layer.name} ({layer.reason})" for layer in record.kept], 3)
        why = f"Kept in more bits: {kept}." if kept else "Little of the file is weights."
        sizes = f"{words.size(size)}, against about {words.size(record.float_bytes)} in float32"
        yield Caveat(CaveatKind.SIZE, f"The file hardly shrank: {sizes}. {why}")
    if record.float_ops:
        ops = words.some(record.float_ops)
        yield Caveat(
            CaveatKind.FLOAT_OPS, f"It is not all integers. These compute in floats: {ops}."
        )
