"""The verdict on a lossy file's outputs: by the model's metric where it reads, else by noise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from jaxcross.converters.base import MIN_AGREEMENT, Arrays, Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.harness.models.metric_reach import is_read_in_runs, on_other_samples, unread_part
from jaxcross.harness.models.scoring import MetricError, Scorer
from jaxcross.harness.tasks.attempt import with_verdict
from jaxcross.harness.verdicts.floors import Sampling
from jaxcross.harness.verdicts.judge import Verdict, combined, judge
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.harness.verdicts.runs import Run
from jaxcross.harness.verdicts.tolerance import Array, is_float
from jaxcross.harness.verdicts.variation import Variation
from jaxcross.harness.workers.child import stage
from jaxcross.reports import words
from jaxcross.reports.results import (
    Caveat,
    CaveatKind,
    CellResult,
    Fault,
    FaultKind,
    MetricResult,
    Status,
)

# Below this ratio the noise is half the variation, and the metric must prove that it sees that.
_SUSPECT_DB = 6.0
# A metric that such a file moves by less than this share of its value does not see the output.
_BLIND = 0.1
_UNVARIED = Caveat(
    CaveatKind.SAMPLES,
    "JAX gives the same outputs on all the inputs, so they do not show what the file loses. "
    "Give --inputs, a `sample` or a `scenario` whose values vary as real ones do.",
)


@dataclass(frozen=True)
class Compared:
    """The calls of a model, or of one of its entry points, with the file's outputs on each.

    Attributes:
        typical: The calls that are like the model's real ones. A metric scores only those.
        further: How many of the last calls are further batches, and no trials.
        has_inputs: False for consecutive calls that take no inputs, whose outputs need not vary.
    """

    reference: Reference
    outputs: Sequence[Arrays]
    typical: Sequence[int]
    further: int = 0
    has_inputs: bool = True

    @property
    def pairs(self) -> list[tuple[Expectation, Arrays]]:
        """The typical calls, each with the file's outputs."""
        return [(self.reference.trials[index], self.outputs[index]) for index in self.typical]

    def cut_to(self, index: int, part: slice | list[int]) -> Compared:
        """The calls with only one output, and only these channels of its last axis."""

        def cut(arrays: Sequence[Array]) -> Arrays:
            return [arrays[index] if isinstance(part, slice) else arrays[index][..., part]]

        whole = self.reference
        trials = [
            replace(t, outputs=cut(t.outputs), tolerances=[t.tolerances[index]])
            for t in whole.trials
        ]
        paths = [whole.paths[index] + _subscript(part)]
        derived = frozenset([0] if index in whole.derived else [])
        reference = replace(whole, paths=paths, trials=trials, derived=derived)
        return replace(self, reference=reference, outputs=list(map(cut, self.outputs)))


def is_coarse(converter: Converter) -> bool:
    """Whether the converter is one of jaxcross's own int8 or int4 columns."""
    precision = converter.column.precision if isinstance(converter, ColumnConverter) else None
    return precision is not None and precision.has_integers


def lossy_result(
    result: CellResult,
    converter: Converter,
    replayed: Replayed,
    further: int,
    scorer: Scorer | None,
    varies: bool = True,
) -> CellResult:
    """The cell with its status, accuracy, metric and caveats.

    Args:
        further: How many of the last runs are further ones, and no trials.
        varies: False for consecutive calls that take no inputs, whose outputs need not vary.
    """
    stage("comparing")
    compared = [replace(each, has_inputs=varies) for each in _by_entry(replayed, further)]
    verdicts = [_by_noise(converter, each, by_metric=bool(scorer)) for each in compared]
    result = _with_verdicts(result, verdicts)
    if is_coarse(converter) and _never_vary(verdicts):
        result = replace(result, caveats=(*result.caveats, _UNVARIED))
    if not scorer or result.status is not Status.PASS:
        return result
    result, scorer = _by_metric(result, replayed, scorer)
    if result.metric is None or result.status is not Status.PASS:
        return result
    stage("finding the outputs that the metric reads")
    rest = [
        found
        for each, verdict in zip(compared, verdicts, strict=True)
        for found in _beside_metric(converter, each, verdict, scorer, replayed.suite.runs)
    ]
    result = replace(result, caveats=(*result.caveats, *_few_samples(result.metric)))
    return replace(_with_verdicts(result, rest), accuracy=result.accuracy)


def _by_metric(result: CellResult, replayed: Replayed, scorer: Scorer) -> tuple[CellResult, Scorer]:
    """The cell with its metric, and the scorer once it is fitted to JAX's outputs."""
    stage("computing the metric")
    samples = [pair for run, replay in replayed.pairs() for pair in scorer.samples(run, replay)]
    samples = [pair for pair in samples if pair[0].typical] or samples
    try:
        scorer = scorer.fitted([sample for sample, _ in samples])
        metric = scorer.result(samples)
    except MetricError as error:
        return replace(result, status=Status.MISMATCH, message=str(error)), scorer
    if also := scorer.metric.also:
        result, _ = _by_metric(result, replayed, Scorer(scorer.model, also))
        metric = replace(metric, also=result.metric)
    if metric.room < 0:
        result = replace(result, status=Status.MISMATCH, message=words.metric_line(metric))
    return replace(result, metric=metric), scorer


def _by_entry(replayed: Replayed, further: int) -> Iterator[Compared]:
    runs = replayed.suite.runs
    for entry, reference in replayed.suite.references().items():
        steps = (step for replay in replayed.replays for step in replay.steps)
        outputs = [list(step.outputs) for step in steps if step.entry == entry]
        typical = [index for index, call in enumerate(reference.trials) if call.typical]
        more = sum(step.entry == entry for run in runs[len(runs) - further :] for step in run.steps)
        yield Compared(reference, outputs, typical or range(len(outputs)), more)


def _by_noise(converter: Converter, compared: Compared, by_metric: bool = False) -> Verdict:
    varied = frozenset(compared.typical if compared.has_inputs else ())
    return judge(
        compared.reference,
        compared.outputs,
        float(converter.min_snr_db or 0),
        min_agreement=getattr(converter, "min_agreement", MIN_AGREEMENT),
        by_metric=by_metric,
        sampling=Sampling(varied, compared.further, is_coarse(converter)),
    )


def _never_vary(verdicts: Sequence[Verdict]) -> bool:
    """Whether the file has noise in its floats, and none of JAX's differ from input to input."""
    found = [verdict.accuracy for verdict in verdicts if verdict.accuracy]
    has_noise = any(each.max_abs_error for each in found)
    return has_noise and all(x.varying_snr_db is None and x.agreement is None for x in found)


def _with_verdicts(result: CellResult, verdicts: Sequence[Verdict]) -> CellResult:
    verdict = combined(verdicts)
    return replace(with_verdict(result, verdict), caveats=(*result.caveats, *verdict.caveats))


def _beside_metric(
    converter: Converter, compared: Compared, measured: Verdict, scorer: Scorer, runs: Sequence[Run]
) -> Iterator[Verdict]:
    """Judges by their noise the outputs that the metric does not read, or cannot see into."""
    batches, reference = [batch for batch, _ in compared.pairs], compared.reference
    lowest = measured.accuracy.varying_snr_db if measured.accuracy else None
    scores_calls = not scorer.metric.per_run and scorer.takes(batches[0])
    for index, (path, output) in enumerate(zip(reference.paths, batches[0].outputs, strict=True)):
        if not (output.size and (is_float(output.dtype) or index in reference.derived)):
            continue
        if scores_calls:
            part = unread_part(scorer, batches, index)
        else:
            part = [] if is_read_in_runs(scorer, runs, batches[0].entry, index) else slice(None)
        if part:
            yield _unread(_by_noise(converter, compared.cut_to(index, part)), scorer)
        is_suspect = scores_calls and lowest is not None and lowest < _SUSPECT_DB
        if is_suspect and not isinstance(part, slice):
            yield from _unseen(scorer, compared, index, path)


def _unread(verdict: Verdict, scorer: Scorer) -> Verdict:
    if not verdict.fault:
        return verdict
    detail = f"{verdict.fault.detail} The metric {scorer.metric.title} does not read that."
    return replace(verdict, fault=replace(verdict.fault, detail=detail))


def _is_mostly_noise(compared: Compared, index: int) -> bool:
    batches, outputs = zip(*compared.pairs, strict=True)
    expected, found = [batch.outputs[index] for batch in batches], [ys[index] for ys in outputs]
    inputs = [batch.inputs for batch in batches]
    return is_float(expected[0].dtype) and Variation(expected, found, inputs).snr_db < _SUSPECT_DB


def _unseen(scorer: Scorer, compared: Compared, index: int, path: str) -> Iterator[Verdict]:
    """Objects if an output is mostly noise, and the metric would pass a file that is useless."""
    batches = [batch for batch, _ in compared.pairs]
    useless = _is_mostly_noise(compared, index) and on_other_samples(scorer, batches, index)
    if not useless:
        return
    message = (
        f"The noise in {path} is over half of what varies with the input, and the {useless.name} "
        f"does not show that: even with the outputs of other samples it is "
        f"{words.precise(useless.value)}, within the limit of {words.precise(useless.limit)}. "
        "Choose a metric that suits this output, or a tighter limit."
    )
    if abs(useless.drop) < _BLIND * abs(useless.reference):
        yield Verdict(Fault(FaultKind.VALUES, message, output=path))
    else:
        yield Verdict(caveats=(Caveat(CaveatKind.NOISE, message),))


def _few_samples(metric: MetricResult) -> Iterator[Caveat]:
    if metric.margin is None or metric.room < metric.margin:
        yield Caveat(
            CaveatKind.SAMPLES,
            f"{words.metric_line(metric)} So few samples do not show that it keeps to the limit. "
            "Give more with --inputs, or raise the metric's `samples`.",
        )


def _subscript(part: slice | list[int]) -> str:
    if isinstance(part, slice):
        return ""
    is_run = part[-1] - part[0] + 1 == len(part)
    return f"[..., {part[0]}:{part[-1] + 1}]" if is_run else f"[..., {part}]"
