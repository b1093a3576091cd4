import math

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import jaxcross
from jaxcross import Metric, metrics
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.scoring import MetricError, Scorer
from jaxcross.harness.verdicts.reference import Expectation

OWN = np.float32([[3, 2, 0], [0, 3, 2], [2, 0, 3], [3, 0, 2]])
FOUND = np.float32([[3, 2, 0], [0, 2, 3], [2, 0, 3], [0, 3, 2]])
LABELS = np.array([0, 1, 0, -1])


def result(metric, found=FOUND, own=OWN, labels=LABELS, batches=1, wrap=lambda y: y, x=None):
    model = Model.of(jaxcross.ModelHarness.from_function(wrap, [own]))
    trial = Expectation("trial 1", [own if x is None else x], [own], [], labels=labels)
    return Scorer(model, metric).result([(trial, [found])] * batches)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("metric", "reference", "value", "samples"),
    [
        (metrics.top1_accuracy(0.1), 2 / 3, 1 / 3, 3),
        (metrics.top_k_accuracy(2, 0.1), 1, 1, 3),
        (metrics.top1_agreement(0.1), 1, 0.5, 4),
        (metrics.top_k_agreement(2, 0.1), 1, 0.75, 4),
        (metrics.cosine(0.1), 1, (2 + 12 / 13 + 4 / 13) / 4, 4),
        (metrics.kl_divergence(0.1), 0, (0.44589 + 2.01080) / 4, 4),
        (metrics.perplexity(0.1), math.exp(0.34901 + 1 / 3), math.exp(0.34901 + 2 / 3), 3),
        (metrics.psnr(limit=30, peak=3), 100, (200 + 11.3033 + 1.7609) / 4, 4),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_ready_metrics_give_the_values_worked_out_by_hand(metric, reference, value, samples):
    found = result(metric)
    assert (found.reference, found.value) == pytest.approx((reference, value), abs=1e-3)
    assert found.samples == samples


def test_the_limit_follows_the_direction_and_may_be_relative():
    assert result(metrics.top1_agreement(0.5)).room == 0
    perplexity = result(metrics.perplexity(0.1))
    assert perplexity.limit == pytest.approx(1.1 * perplexity.reference)
    assert perplexity.room < 0 < perplexity.drop


def test_perplexity_without_labels_is_of_the_next_token():
    found = result(metrics.perplexity(0.1), labels=None, x=np.int32([2, 0, 1, 2]))
    assert found.reference == pytest.approx(math.exp(0.34901), abs=1e-3)


def test_a_file_of_constants_does_not_agree():
    assert result(metrics.top1_agreement(0.1), found=0 * OWN).value == 0.5


def test_the_margin_shrinks_with_the_samples_and_is_not_zero_when_none_flipped():
    few, many = (result(metrics.top1_agreement(0.1), batches=n).margin for n in (25, 100))
    assert (few, many) == pytest.approx((0.098, 0.049), abs=1e-3)
    assert result(metrics.top1_agreement(0.1), found=OWN, batches=25).margin == pytest.approx(0.03)


def test_ones_own_gets_the_pytree_and_may_return_a_mean():
    def accuracy(outputs, y):
        return np.mean(outputs["logits"].argmax(-1) == y)

    found = result(Metric(accuracy, 0.1), batches=2, wrap=lambda y: {"logits": y})
    assert (found.name, found.reference, found.value, found.samples) == ("accuracy", 0.5, 0.25, 8)


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (Metric(lambda y: 1 / 0, 0.1), "JAX's outputs in trial 1, .* raised ZeroDivisionError"),
        (Metric(lambda y: np.nan, 0.1), "gave NaN"),
        (Metric(lambda y: None, 0.1), "gave None"),
        (Metric(lambda y: "good", 0.1), "real numbers"),
        (Metric(lambda y: [], 0.1), "no score"),
        (metrics.psnr(0.1), "labels have the shape"),
        (metrics.top1_accuracy(0.1, output=lambda y: y[:, :1] - 0.5), "label -1, and the model"),
        (metrics.top_k_agreement(3, 0.1), "3 classes, so every class .* smaller `k`"),
        (metrics.top_k_accuracy(5, 0.1), "3 classes, so every class"),
        (metrics.cosine(0.1, output=lambda y: y[:, 0]), "one number for each sample"),
        (metrics.kl_divergence(0.1, output=lambda y: y.argmax(-1)), "holds classes and no scores"),
        (metrics.perplexity(0.1, output=lambda y: y / 3), "do not sum to one"),
    ],
)
def test_a_metric_that_does_not_work_is_named_with_the_cause(metric, cause):
    with pytest.raises(MetricError, match=cause):
        result(metric)


@pytest.mark.parametrize(
    "given", [{}, {"max_drop": -1}, {"max_drop": 1, "limit": 1}, {"limit": math.nan}]
)
def test_a_metric_needs_one_sound_limit(given):
    with pytest.raises(ValueError, match="max_drop"):
        Metric(np.mean, **given)


@pytest.mark.parametrize(
    "make",
    [metrics.top1_agreement, metrics.top1_accuracy, metrics.kl_divergence, metrics.perplexity],
)
@pytest.mark.parametrize(
    "spell",
    [lambda y: softmax(y, -1), lambda y: log_softmax(y, -1), lambda y: softmax(y, -1).T[None]],
    ids=["probabilities", "their logarithms", "classes first"],
)
def test_probabilities_score_as_their_logits_do(make, spell):
    labels = LABELS if spell(OWN).ndim == 2 else LABELS[None]
    found, expected = result(make(0.1), spell(FOUND), spell(OWN), labels), result(make(0.1))
    assert (found.reference, found.value) == pytest.approx((expected.reference, expected.value))


@pytest.mark.parametrize("spell", [lambda y: y, lambda y: y[:, None], expit])
def test_one_logit_decides_between_two_classes(spell):
    own, found = spell(np.float32([2, 0.3, -1, -3])), spell(np.float32([1, -0.3, -2, -1.5]))
    labels = np.array([1, 1, 0, 1])
    assert result(metrics.top1_agreement(0.1), found, own, x=OWN).value == 0.75
    accuracy = result(metrics.top1_accuracy(0.1), found, own, labels, x=OWN)
    assert (accuracy.reference, accuracy.value) == (0.75, 0.5)


def test_a_batch_of_logits_from_0_to_1_is_not_taken_for_probabilities():
    model = Model.of(jaxcross.ModelHarness.from_function(lambda y: y, [OWN[:1, :1]]))
    logits = np.float32([0.3, -2]).reshape(2, 1, 1)
    trials = [Expectation("", [y], [y], [], labels=y[0] > 0) for y in logits]
    scorer = Scorer(model, metrics.top1_accuracy(0.1))
    assert scorer.result((trial, trial.outputs) for trial in trials).value == 1


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (LABELS.reshape(2, 2), r"int64\[2, 2\]. Give a class for each row: .* \[4\]"),
        (np.ones((4, 3)), "not one-hot"),
        (LABELS + 0.5, "Give a class for each row"),
        (LABELS + 2, "label 3, and the model has 3"),
        (np.array(list("abcd")), "strings, such as 'a'"),
    ],
)
def test_labels_that_do_not_fit_the_output_are_refused(labels, cause):
    with pytest.raises(MetricError, match=cause):
        result(metrics.top1_accuracy(0.1), labels=labels)
