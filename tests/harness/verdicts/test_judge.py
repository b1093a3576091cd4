import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Reference, weaknesses

pytestmark = pytest.mark.quick

X = np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32)
NOISE = np.random.default_rng(1).normal(size=(8, 16)).astype(np.float32)


def reference(*trials, **tolerance):
    paths = [f"output[{index}]" for index in range(len(trials[0]))]
    runs = [(f"trial {n}", [], outputs) for n, outputs in enumerate(trials, 1)]
    return Reference.of(paths, runs, **tolerance)


def fault(expected, found, floor=None, **tolerance):
    return judge(reference([expected], **tolerance), [[found]], floor).message or None


def with_value(array, index, value):
    changed = array.copy()
    changed[index] = value
    return changed


@pytest.mark.parametrize(
    ("found", "words"),
    [
        ([], "gives 0 outputs, and JAX gives 1"),
        ([X, X], "gives 2 outputs"),
        ([X[None]], "has shape (1, 8, 16)"),
        ([X.astype(np.float64)], "has dtype float64"),
        ([with_value(X, (2, 3), np.nan)], "at [2, 3]"),
        ([with_value(X, (2, 3), np.inf)], "NaN and infinity"),
    ],
)
def test_nothing_is_broadcast_cast_or_overlooked(found, words):
    assert words in judge(reference([X]), [found]).message


def test_nans_and_infinities_in_their_places_agree():
    special = with_value(with_value(X, 0, np.nan), 1, -np.inf)
    assert fault(special, special.copy()) is None
    assert fault(special, with_value(special, 1, np.inf))
    assert fault(special, with_value(special, 2, 7))


def test_integers_must_be_equal_whatever_the_tolerance():
    big = np.array([2**30, 5], np.int32)
    assert "must be equal" in fault(big, big + np.int32([1, 0]), rtol=1.0, atol=10.0)
    assert fault(np.array(True), np.array(False))


def test_swapped_outputs_are_named():
    verdict = judge(reference([X, NOISE]), [[NOISE, X]])
    assert "in the place of output[0] stand the values of output[1]" in verdict.message


@given(st.integers(-25, 25))
@settings(derandomize=True, max_examples=25, deadline=None, database=None)
def test_the_verdict_follows_the_outputs_scale(exponent):
    scale = np.float32(10.0**exponent)
    assert fault(X * scale, (X + 1e-6 * NOISE) * scale) is None
    assert fault(X * scale, (X + 1e-3 * NOISE) * scale)
    assert fault(X * scale, np.zeros_like(X))


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("masked_columns", [1, 8, 15])
def test_a_mask_excuses_nothing(mask, masked_columns):
    offsets = np.where(np.arange(16) < masked_columns, mask, 0)
    expected = X + offsets.astype(np.float32)
    assert fault(expected, expected + np.float32(1e-7)) is None
    assert fault(expected, expected + np.float32(0.01) * (offsets == 0))
    assert fault(expected, expected + (offsets == 0), floor=20)


def test_large_values_do_not_excuse_the_zeros_or_the_small_ones_beside_them():
    mask = np.where(X > 0, 0, -1e9).astype(np.float32)
    assert fault(mask, mask + np.float32(0.01))
    assert fault(mask, mask + np.float32(1), floor=30)
    boxes = np.float32([[500, 510, 620, 640, 0.02]] * 4)
    assert fault(boxes, boxes * np.float32([1, 1, 1, 1, 0]))
    assert fault(X, X + np.float32(1e-3), rtol=1e-2)


def test_tolerances_follow_the_dtype():
    half = X.astype(ml_dtypes.bfloat16)
    assert fault(half, (X * (1 + 0.004 * NOISE)).astype(ml_dtypes.bfloat16)) is None
    assert fault(half, (X * 1.015).astype(ml_dtypes.bfloat16))
    assert fault(half, (X * 1.2).astype(ml_dtypes.bfloat16))
    assert fault(X.astype(np.float64), X.astype(np.float64) * (1 + 1e-6))
    assert fault(X.astype(np.float64) * 1e-50, np.zeros(X.shape))
    assert fault(X + 1j * X, X - 1j * X)


@pytest.mark.parametrize("floor", [None, 60])
def test_a_mismatch_keeps_its_worst_elements(floor):
    ones = np.ones((2, 4), np.float32)
    worst = judge(reference([ones]), [[ones + np.arange(8, dtype="f").reshape(2, 4)]], floor).worst
    assert [each.index for each in worst] == [(1, 3), (1, 2), (1, 1), (1, 0), (0, 3)]
    assert (worst[0].output, worst[0].expected, worst[0].found) == ("output[0]", "1.0", "8.0")
    (nan,) = judge(reference([ones]), [[with_value(ones, (0, 1), np.nan)]], floor).worst
    assert (nan.index, nan.found, nan.error_ratio) == ((0, 1), "nan", None)
    assert judge(reference([ones]), [[ones]], floor).worst == ()


def test_a_mismatch_says_where_and_what_would_pass():
    wrong = with_value(X, (3, 5), X[3, 5] + 0.25)
    message = judge(reference([X], [X]), [[X], [wrong]]).message
    assert "In trial 2, output[0] differs in 1 of 128 elements. The worst is at [3, 5]" in message
    assert f"JAX gives {X[3, 5]!s}, the converted model {wrong[3, 5]!s}" in message
    rtol, atol = map(float, re.search(r"pass with rtol=(\S+), atol=(\S+)\.", message).groups())
    assert fault(X, wrong, rtol=rtol, atol=atol) is None
    assert fault(X, wrong, rtol=rtol, atol=atol * 0.9)


def test_a_lossy_converter_is_judged_by_its_floor():
    noisy = [[X + 0.01 * NOISE]]
    accuracy = judge(reference([X]), noisy, min_snr_db=30).accuracy
    assert accuracy.snr_db == pytest.approx(40, abs=1)
    assert 0.9999 < accuracy.cosine < 1
    assert accuracy.top1 == np.mean(X.argmax(-1) == noisy[0][0].argmax(-1))
    assert judge(reference([X]), noisy, min_snr_db=30).fault is None
    assert "below the floor of 50 dB" in judge(reference([X]), noisy, min_snr_db=50).message
    assert judge(reference([X]), [[-X]], min_snr_db=30).accuracy.top1 == 0


def test_weak_references_are_flagged():
    nan = np.full(3, np.nan, np.float32)
    assert "all NaN" in next(weaknesses([reference([nan], [nan])]))
    assert "same on every trial" in next(weaknesses([reference([X], [X])]))
    assert "same on every trial" in next(weaknesses([reference([np.ones(2)], [np.ones(5)])]))
    assert not list(weaknesses([reference([X], [NOISE])]))
