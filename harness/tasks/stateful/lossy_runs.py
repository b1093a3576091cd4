"""The verdict on a lossy file with state. Only its outputs count, and nothing of its state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jaxcross.converters.base import Arrays, Converter
from jaxcross.harness.models.scoring import Scorer
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.tasks import lossy
from jaxcross.harness.tasks.lossy_verdict import Compared, lossy_result
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.tasks.stateful.row import Runs
from jaxcross.harness.verdicts.growth import growth
from jaxcross.harness.verdicts.history import History
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.reports.results import Caveat, CaveatKind, CellResult, Status

# JAX's runs, each with the file's replay of it.
Replays = Sequence[tuple[History, History]]
Calls = Sequence[tuple[Expectation, Arrays]]


def judged(
    spec: CellSpec,
    model: FlatStateful,
    converter: Converter,
    runs: Runs,
    trials: Replays,
    further: Replays,
    long: Replays,
    result: CellResult,
) -> CellResult:
    """The cell as its trials and further runs decide it, and then the end of each long run."""
    metric = lossy.metric_of(spec, model.harness.metric)
    scorer = Scorer.of_stateful(model, metric) if metric else None
    judged = lossy_result(
        result, converter, _by_entry(runs, _calls(trials), _calls(further)), scorer
    )
    for replay in long:
        calls = _calls([replay])
        calls = [call for call in calls if call[0].entry == calls[-1][0].entry]
        if judged.status is not Status.PASS or not calls or not calls[-1][0].outputs:
            continue
        (late,) = _by_entry(runs, [], calls[len(calls) // 2 :])
        late = replace(late, has_inputs=bool(calls[-1][0].inputs))
        ending = lossy_result(result, converter, [late], scorer)
        if ending.status is not Status.PASS:
            message = (
                f"{ending.message}\nIt passes in short runs, but not after {len(calls):,} calls."
            )
            return replace(ending, message=message)
        known = {caveat.kind for caveat in judged.caveats} | {CaveatKind.SAMPLES}
        found = (*ending.caveats, *_drift(late.reference.paths, calls))
        judged = replace(
            judged, caveats=(*judged.caveats, *(c for c in found if c.kind not in known))
        )
    return judged if model.harness.scenario else lossy.on_drawn_inputs(converter, judged)


def _calls(replays: Replays) -> Calls:
    return [
        (step, list(other.outputs))
        for run, found in replays
        for step, other in zip(run.steps, found.steps, strict=True)
    ]


def _by_entry(runs: Runs, trials: Calls, further: Calls) -> list[Compared]:
    found = []
    for entry, paths in runs.rules.outputs.items():
        if own := [call for call in (*trials, *further) if call[0].entry == entry]:
            reference = Reference(paths, [step for step, _ in own], derived=runs.derived[entry])
            more = sum(step.entry == entry for step, _ in further)
            found.append(Compared(reference, [ys for _, ys in own], range(len(own)), more))
    return found


def _drift(paths: Sequence[str], calls: Calls) -> Iterator[Caveat]:
    for index, path in enumerate(paths):
        ratios = growth([step.outputs[index] for step, _ in calls], [ys[index] for _, ys in calls])
        if ratios:
            yield Caveat(
                CaveatKind.DRIFT,
                f"The error in {path} was still growing after {len(calls):,} calls of "
                f"{calls[0][0].entry}: its signal-to-noise ratio fell from {ratios[0]:.1f} to "
                f"{ratios[1]:.1f} dB as the run doubled in length. Give the harness a `scenario` "
                "that runs for as long as the model will in use.",
            )
            return
