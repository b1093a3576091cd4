"""The batches, beyond its trials, on which a lossy file is judged or a search is tuned."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterator
from dataclasses import replace

from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.choice import Chooser
from jaxcross.harness.models.fingerprint import digest_arrays
from jaxcross.harness.models.scoring import Scorer, UnfitMetricError
from jaxcross.harness.models.trials import Purpose, Trials
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.harness.verdicts.tolerance import Array, is_float
from jaxcross.harness.verdicts.variation import is_one_for_each_row

_FEWEST_BATCHES, _MOST_BATCHES = 8, 256
_FOR_AGREEMENT = 200  # Elements of each integer output.
_FOR_NOISE = 64  # Values of each channel of a float output.


def share_for_noise(batch: Expectation, derived: Container[int]) -> float:
    """The share that one batch gives of the samples by which noise is judged."""

    def share(index: int, y: Array) -> float:
        if index in derived:
            return y.size / _FOR_AGREEMENT
        channels = 1 if not y.ndim or is_one_for_each_row(y, batch.inputs) else y.shape[-1]
        return y.size / channels / _FOR_NOISE if is_float(y.dtype) else 1

    return min((share(index, y) for index, y in enumerate(batch.outputs) if y.size), default=1)


def held_out(
    chooser: Chooser, trials: Trials, reference: Reference, tunes: bool, say: Callable[[str], None]
) -> tuple[list[Expectation], list[Expectation]]:
    """Those for the verdict and those for tuning. No batch is in both, or in the calibration.

    Raises:
        UsageError: The metric does not work on JAX's own outputs.
    """
    model, pairs = chooser.original.model, list(zip(trials.trials, reference.trials, strict=True))
    scorer = Scorer.of(model, model.harness.metric) if model.harness.metric else None
    judged = [expected for trial, expected in pairs if trial.after_calibration]
    labelled = [expected for expected in reference.trials if expected.labels is not None]
    if scorer and scorer.needs_labels and not labelled:
        raise UsageError(
            f"The metric {scorer.metric.title} needs labels. Give --inputs an npz file with an "
            "array named `labels`, or choose a metric against JAX, such as top1_agreement."
        )
    try:
        if scorer:
            scorer = scorer.fitted(reference.trials)
            scorer.result((each, each.outputs) for each in labelled or judged)
    except UnfitMetricError:  # Each lossy cell meets it again, and reports it.
        return [], judged if tunes else []
    if chooser.outline.is_given:
        return [], [expected for trial, expected in pairs if trial.tunes]
    seen = {digest_arrays(x) for x in (*trials.calibration, *(t.inputs for t in trials.trials))}

    def samples(batch: Expectation) -> float:
        """The share of those wanted that it gives."""
        scores = scorer.scores(batch, batch.outputs).count / scorer.metric.samples if scorer else 1
        return min(scores, share_for_noise(batch, reference.derived))

    def drawn(purpose: Purpose) -> Iterator[Expectation]:
        total, count = 0.0, 0
        for inputs in itertools.islice(chooser.batches(purpose), _MOST_BATCHES):
            if total >= 1 and count >= _FEWEST_BATCHES:
                return
            if (digest := digest_arrays(inputs)) not in seen:
                seen.add(digest)
                label = f"{'tuning' if purpose is Purpose.TUNING else 'further'} batch {count + 1}"
                say(f"running {label}")
                outputs = chooser.original.run(inputs)
                if [y.shape for y in outputs] == [y.shape for y in reference.trials[0].outputs]:
                    batch = replace(
                        reference.trials[0], label=label, inputs=inputs, outputs=outputs
                    )
                    total, count = total + samples(batch), count + 1
                    yield batch

    verdict = list(drawn(Purpose.VERDICT))
    return verdict, list(drawn(Purpose.TUNING)) if tunes and scorer else []
