import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcross.harness.verdicts.judge import NoSecondOpinionError, judge
from jaxcross.harness.verdicts.reference import Reference

pytestmark = pytest.mark.quick

X = np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32)
NOISE = np.random.default_rng(1).normal(size=(8, 16)).astype(np.float32)


def reference(*trials, **tolerance):
    paths = [f"output[{index}]" for index in range(len(trials[0]))]
    runs = [(f"trial {n}", [], outputs) for n, outputs in enumerate(trials, 1)]
    return Reference.of(paths, runs, **tolerance)


def fault(expected, found, precise=None, floor=None, **tolerance):
    in_float64 = None if precise is None else lambda _: [precise]
    return judge(reference([expected], **tolerance), [[found]], floor, in_float64).fault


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
    assert words in judge(reference([X]), [found]).fault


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
    assert "in the place of output[0] stand the values of output[1]" in verdict.fault


@given(st.integers(-25, 25))
@settings(derandomize=True, max_examples=25, deadline=None, database=None)
def test_the_verdict_follows_the_outputs_scale(exponent):
    scale = np.float32(10.0**exponent)
    assert fault(X * scale, (X + 1e-6 * NOISE) * scale) is None
    assert fault(X * scale, (X + 1e-3 * NOISE) * scale)
    assert fault(X * scale, np.zeros_like(X))


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("masked_columns", [1, 8, 15])
def test_a_mask_excuses_nothing_even_in_float64(mask, masked_columns):
    offsets = np.where(np.arange(16) < masked_columns, mask, 0)
    expected, precise = X + offsets.astype(np.float32), X.astype(np.float64) + offsets
    wrong = expected + np.float32(0.01) * (offsets == 0)
    assert fault(expected, expected + np.float32(1e-7), precise) is None
    assert fault(expected, wrong, precise)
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
    assert fault(half, (X * 1.004).astype(ml_dtypes.bfloat16)) is None
    assert fault(half, (X * 1.2).astype(ml_dtypes.bfloat16))
    assert fault(X.astype(np.float64), X.astype(np.float64) * (1 + 1e-6))
    assert fault(X.astype(np.float64) * 1e-50, np.zeros(X.shape))
    assert fault(X + 1j * X, X - 1j * X)


def test_a_mismatch_says_where_and_what_would_pass():
    wrong = with_value(X, (3, 5), X[3, 5] + 0.25)
    message = judge(reference([X], [X]), [[X], [wrong]]).fault
    assert "In trial 2, output[0] differs in 1 of 128 elements. The worst is at [3, 5]" in message
    assert f"JAX gives {X[3, 5]!s}, the converted model {wrong[3, 5]!s}" in message
    rtol, atol = map(float, re.search(r"pass with rtol=(\S+), atol=(\S+)\.", message).groups())
    assert fault(X, wrong, rtol=rtol, atol=atol) is None
    assert fault(X, wrong, rtol=rtol, atol=atol * 0.9)


def test_rounding_as_large_as_jaxs_own_passes_with_a_note():
    jax, other = X + 1e-3 * NOISE, X - 1e-3 * NOISE[::-1]
    assert judge(reference([jax]), [[other]]).may_be_rounding
    verdict = judge(reference([jax]), [[other]], in_float64=lambda _: [X.astype(np.float64)])
    assert verdict.fault is None
    assert "float64" in verdict.notes[0]


@pytest.mark.parametrize("other", [X + 2e-2 * NOISE, with_value(X, (0, 0), X[0, 0] + 0.03)])
def test_more_error_than_jaxs_own_is_no_rounding(other):
    assert fault(X + 1e-3 * NOISE, other, X.astype(np.float64))


def test_a_float64_run_that_is_unlike_jax_vouches_for_nothing():
    assert fault(X, np.zeros_like(X), NOISE.astype(np.float64))


def test_the_users_tolerance_is_final():
    jax, other, precise = X + 1e-3 * NOISE, X - 1e-3 * NOISE, X.astype(np.float64)
    assert fault(jax, other, precise, rtol=1e-4)
    assert fault(X, X * np.float32(1 + 1e-6), precise, rtol=0.0, atol=0.0)
    assert fault(X, X + np.float32(0.5), atol=1.0) is None


def test_a_model_that_cannot_run_in_float64_keeps_its_verdict():
    def refuse(_):
        raise NoSecondOpinionError("a carry changes type.")

    verdict = judge(reference([X]), [[X + 1e-3 * NOISE]], in_float64=refuse)
    assert verdict.fault
    assert verdict.notes == ("No second opinion in float64: a carry changes type.",)


def test_a_lossy_converter_is_judged_by_its_floor():
    noisy = [[X + 0.01 * NOISE]]
    accuracy = judge(reference([X]), noisy, min_snr_db=30).accuracy
    assert accuracy.snr_db == pytest.approx(40, abs=1)
    assert 0.9999 < accuracy.cosine < 1
    assert accuracy.top1 == np.mean(X.argmax(-1) == noisy[0][0].argmax(-1))
    assert judge(reference([X]), noisy, min_snr_db=30).fault is None
    assert "below the floor of 50 dB" in judge(reference([X]), noisy, min_snr_db=50).fault
    assert judge(reference([X]), [[-X]], min_snr_db=30).accuracy.top1 == 0


def test_weak_references_are_flagged():
    nan = np.full(3, np.nan, np.float32)
    assert "all NaN" in next(reference([nan], [nan]).weaknesses())
    assert "same on every trial" in next(reference([X], [X]).weaknesses())
    assert "same on every trial" in next(reference([np.ones(2)], [np.ones(5)]).weaknesses())
    assert not list(reference([X], [NOISE]).weaknesses())
