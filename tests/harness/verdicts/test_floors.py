"""Noise is planted before a head that hides it, and judged with no runtime."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

from jaxcross.harness.verdicts.floors import Sampling
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Reference

X, Y, Z, NOISE = np.random.default_rng(0).normal(size=(4, 12, 16, 32))
BIASES = np.linspace(-5, 1, 32)


def beside(*parts):
    return np.concatenate(parts, -1)


HEADS = {
    "offset": lambda y: 288 + 5 * y[:, :, :1],
    "offset in a vector": lambda y: 1e5 + 100 * y[:, :, 0],
    "scalar": lambda y: 50 + y[:, 0, 0],
    "no batch": lambda y: y[:, 0, :5] + [320, 240, 100, 100, 0],
    "offset by position": lambda y: y + 100 * Z[0],
    "offset and padding": lambda y: np.where(X > 0, 288 + y, 0),
    "masked logits": lambda y: np.where(X > -1, y + 30, -1e9),
    "infinite masks": lambda y: np.where(X > -1, y + 30, -np.inf),
    "log_softmax": lambda y: log_softmax(y / 4, -1),
    "flat softmax": lambda y: softmax(y / 50, -1),
    "saturated sigmoids": lambda y: expit(2 * y + 4 * BIASES),
    "dead channels": lambda y: np.maximum(y + BIASES, 0),
    "small channel": lambda y: beside(300 * Z, y[..., :1] / 100),
    "small channel beside huge ones": lambda y: beside(1e4 + 100 * Z, y[..., :1]),
    "huge channel": lambda y: beside(Z, 1e4 + 100 * y[..., :1]),
    "skewed channel": lambda y: beside(300 * Z, expit(2 * y[..., :1] - 5)),
    "channels first": lambda y: np.stack([1000 * Z, y], 2),
    "tiny": lambda y: 1e-25 * (100 + y),
    "complex": lambda y: 100 + y + 1j * y[..., ::-1],
}


def verdict(head, noise, floor=11, is_coarse=True, more=0.0, trials=12):
    own, found = head(Y), head(Y + noise * NOISE) + more
    dtype = {"f": np.float32, "c": np.complex64}.get(own.dtype.kind, own.dtype)
    own, found = own.astype(dtype)[:trials], found.astype(dtype)[:trials]
    runs = [("trial", [np.float32(x)], [np.asarray(y)]) for x, y in zip(X, own, strict=False)]
    reference = Reference.of(["output"], runs)
    if own.dtype.kind in "bi":
        reference = Reference(reference.paths, reference.trials, derived=frozenset({0}))
    sampling = Sampling(further=trials, is_coarse=is_coarse)
    return judge(reference, [[np.asarray(y)] for y in found], floor, sampling=sampling)


def kinds(found):
    assert found.fault is None
    return [caveat.kind for caveat in found.caveats]


@pytest.mark.quick
@pytest.mark.parametrize("name", HEADS)
def test_no_head_hides_ruin_and_none_makes_low_noise_look_high(name):
    assert verdict(HEADS[name], 1.2).fault
    assert kinds(verdict(HEADS[name], 0.001, 46, is_coarse=False)) == []
    few = name in ("scalar", "no batch")
    assert kinds(verdict(HEADS[name], 0.002, 21)) == (["samples"] if few else [])
    assert "noise" in kinds(verdict(HEADS[name], 0.08))


def test_the_message_names_the_channel():
    assert "output[..., 32] has" in verdict(HEADS["small channel"], 1.2).message
    assert "output[..., 1, :] has" in verdict(HEADS["channels first"], 1.2).message


def test_an_output_that_only_rounding_moves_is_judged_by_its_size():
    def head(y):
        return 0.7 + Z[0] / 10 + 3e-8 * y

    assert kinds(verdict(head, 1, 21, more=1e-3)) == []
    assert verdict(head, 1, 21, more=0.2).fault


def test_one_trial_is_judged_by_its_rows():
    assert verdict(HEADS["offset"], 1.2, trials=1).fault


@pytest.mark.parametrize(
    "head",
    [
        lambda y: np.maximum(y + BIASES - 1, 0),
        lambda y: expit(y + 4 * BIASES),
        lambda y: beside(y, 1 + 1e-6 * Z, 0 * Z, 1e-8 * Z),
    ],
    ids=["dead", "saturated", "nearly constant"],
)
def test_idle_channels_may_have_the_noise_of_the_others(head):
    more = 2e-4 * np.random.default_rng(1).normal(size=head(Y).shape)
    assert kinds(verdict(head, 0, 30, is_coarse=False, more=more)) == []


@pytest.mark.parametrize("head", [lambda y: X + y / 500, lambda y: y + 1000 * Z[..., :1]])
@pytest.mark.parametrize("is_coarse", [False, True])
def test_ruin_that_only_a_metric_could_weigh_is_a_caveat(head, is_coarse):
    assert kinds(verdict(head, 1, 21, is_coarse)) == ["noise"]
    assert kinds(verdict(head, 0.002, 21, is_coarse)) == []


def test_a_sparse_mask_is_not_passed_for_its_zeros():
    def head(y):
        return (y > 0) & (X > 1.5)

    ruined = verdict(head, 2)
    assert ruined.accuracy.agreement > 0.95
    assert "JAX's values for other inputs" in ruined.message
    assert kinds(verdict(head, 0.01)) == []
