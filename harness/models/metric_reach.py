"""Which outputs a metric reads, found by changing them and watching its scores."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jaxcross.harness.models.runs.scenario import play
from jaxcross.harness.models.scoring import MetricError, Scorer, compare
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.runs import Run
from jaxcross.harness.verdicts.tolerance import Array, is_float
from jaxcross.harness.verdicts.variation import is_one_for_each_row
from jaxcross.reports.results import MetricResult

_MOST_BATCHES = 32
# Up to this many channels are tried one by one. Of more, the unread ones are sought at both ends.
_FEW_CHANNELS = 64


def unread_part(scorer: Scorer, batches: Sequence[Expectation], output: int) -> slice | list[int]:
    """The channels, along an output's last axis, that the metric does not read.

    `slice(None)` stands for the whole output.
    """
    first, some = batches[0], batches[:: len(batches) // _MOST_BATCHES + 1]
    own: dict[int, Array] = {}

    def changes(number: int, values: Array) -> bool:
        batch = some[number]
        if number not in own:
            own[number] = scorer.scores(batch, batch.outputs).values
        try:
            found = scorer.scores(batch, _with(batch.outputs, output, values)).values
        except MetricError:  # The metric works on JAX's values, so it has read the changed ones.
            return True
        return not np.array_equal(found, own[number])

    def is_read(channels: slice) -> bool:
        return any(
            changes(number, _spoiled(batch.outputs[output], channels, sign))
            for number, batch in enumerate(some)
            for sign in (1, -1)
        )

    if not is_read(slice(None)):
        return slice(None)
    widths = {batch.outputs[output].shape[-1:] for batch in batches}
    if (
        widths == {()}
        or len(widths) > 1
        or is_one_for_each_row(first.outputs[output], first.inputs)
    ):
        return []
    return _unread_channels(is_read, first.outputs[output].shape[-1])


def is_read_in_runs(scorer: Scorer, runs: Sequence[Run], entry: str, output: int) -> bool:
    """Whether a metric of whole runs depends on one output of an entry point."""

    def spoil(step: Expectation, sign: int) -> Expectation:
        if step.entry != entry:
            return step
        values = _spoiled(step.outputs[output], slice(None), sign)
        return replace(step, outputs=_with(step.outputs, output, values))

    def scores(run: Run, replay: Run) -> list[list[float]]:
        return [scorer.scores(*pair).values.tolist() for pair in scorer.samples(run, replay)]

    def changes(run: Run, sign: int) -> bool:
        replay = replace(run, steps=[spoil(step, sign) for step in run.steps])
        answers = (list(step.outputs) for step in replay.steps)
        try:
            if run.result is not None:
                replay.result = play(scorer.model, run.cue, lambda *_: next(answers))
            return scores(run, replay) != scores(run, run)
        except Exception:  # The run works on JAX's own values, so it has met the changed ones.
            return True

    return any(changes(run, sign) for run in runs[:_MOST_BATCHES] for sign in (1, -1))


def _unread_channels(is_read: Callable[[slice], bool], count: int) -> list[int]:
    if count <= _FEW_CHANNELS:
        return [index for index in range(count) if not is_read(slice(index, index + 1))]

    def unread_run(end: Callable[[int], slice]) -> int:
        if is_read(end(1)):
            return 0
        return bisect.bisect_left(range(1, count), True, key=lambda n: is_read(end(n)))

    head, tail = unread_run(lambda n: slice(n)), unread_run(lambda n: slice(count - n, None))
    return [*range(head), *range(max(head, count - tail), count)]


def _spoiled(values: Array, channels: slice, sign: int) -> Array:
    """A copy in which those channels lie far above or below all values, and are uneven."""
    spoiled = np.array(values)
    part = spoiled[..., channels] if spoiled.ndim else spoiled
    if is_float(values.dtype):
        far = 2 * float(abs(values[np.isfinite(values)]).max(initial=0)) + 1
        with np.errstate(over="ignore"):
            part[...] = sign * far * np.random.default_rng(0).uniform(1, 2, part.shape)
    else:
        part[...] = ~part if values.dtype == bool else part + np.array(sign).astype(part.dtype)
    return spoiled


def on_other_samples(
    scorer: Scorer, batches: Sequence[Expectation], output: int
) -> MetricResult | None:
    """The metric of a file that ignores its input: each batch gets this output of another batch.

    Returns:
        None if the metric fails on that, and so tells such a file from JAX.
    """
    by_shape: dict[tuple[int, ...], list[Expectation]] = {}
    for batch in batches:
        by_shape.setdefault(batch.outputs[output].shape, []).append(batch)
    scores = []
    try:
        for alike in by_shape.values():
            for index, batch in enumerate(alike):
                other = alike[index - (len(alike) + 1) // 2].outputs[output]
                other = np.roll(other, 1, 0) if len(alike) == 1 and other.ndim else other
                mixed = _with(batch.outputs, output, other)
                scores.append((scorer.scores(batch, batch.outputs), scorer.scores(batch, mixed)))
        result = compare(scorer.metric, scores)
    except MetricError:
        return None
    also = scorer.metric.also
    if also and not on_other_samples(Scorer(scorer.model, also).fitted(batches), batches, output):
        return None
    return result if result.room >= 0 else None


def _with(outputs: Sequence[Array], index: int, values: Array) -> list[Array]:
    return [*outputs[:index], values, *outputs[index + 1 :]]
