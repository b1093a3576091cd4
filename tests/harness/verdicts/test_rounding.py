"""The second opinion, on real programs: honest rounding passes, and a small fault does not."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.harness.models.jaxprs.disturbed import disturbed_runs
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.rounding import NoSecondOpinionError

pytestmark = [pytest.mark.quick, pytest.mark.optimised]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


X, W = normal(16, 64), normal(64, 64) / 8
WIDE = X.astype(np.float64)


@functools.cache
def compiled(model):
    return jax.jit(model), disturbed_runs(lambda x: [model(x)])


def verdict(model, convert, x=X, lenient=False, **tolerance):
    """`convert` gives the converted model's output from JAX's."""
    in_jax, disturbed = compiled(model)
    expected = np.asarray(in_jax(x))
    found = np.asarray(convert(expected)).astype(expected.dtype)
    runs = [("trial 1", [x], [expected])]
    reference = Reference.of(["output"], runs, lenient=["trial 1"] * lenient, **tolerance)
    return judge(reference, [[found]], disturbed=lambda _: disturbed([x]))


@functools.cache
def narrow(dtype):
    return lambda x: (x.astype(dtype) @ W.astype(dtype)).astype(np.float32)


def named_algorithm(x):
    return jnp.dot(x, W, precision=lax.DotAlgorithmPreset.BF16_BF16_F32)


def cancels(x):
    return lax.optimization_barrier(x + 3e4) - 3e4


def steep(x):
    return jax.nn.sigmoid(x * 8 - 10)


def almost_zero(x):
    return jax.nn.softmax(x).sum(-1) - 1


def half_noisy(x):
    return jnp.concatenate([cancels(x) * 10, x])


def in_a_loop(x):
    return lax.scan(lambda _, row: (None, cancels(row)), None, x)[1]


def behind_a_mask(x):
    return cancels(x) + jnp.where(np.arange(64) < 40, -1e9, 0)


@pytest.mark.parametrize(
    ("model", "honest"),
    [
        (lambda x: (jnp.tanh(x * 4 - 5) + 1) / 2, 1 / (1 + np.exp(10 - WIDE * 8))),
        (almost_zero, np.zeros(16)),
        (narrow(jnp.bfloat16), WIDE @ W),
        (narrow(jnp.float16), WIDE @ W),
        (named_algorithm, np.float32(X.astype(jnp.bfloat16)) @ np.float32(W.astype(jnp.bfloat16))),
        (cancels, X),
        (lambda x: jax.nn.standardize(x + 100), jax.nn.standardize(X)),
        (in_a_loop, X),
        (lambda x: lax.cond(x[0, 0] < 99, cancels, jnp.sin, x), X),
    ],
)
def test_honest_rounding_passes_with_a_note(model, honest):
    found = verdict(model, lambda _: honest)
    assert found.fault is None
    assert "roundings are disturbed" in found.notes[0]


@pytest.mark.parametrize(
    ("model", "convert"),
    [
        (narrow(jnp.bfloat16), lambda y: y * 1.005),
        (narrow(jnp.float16), lambda y: y * 0.995),
        (narrow(jnp.bfloat16), lambda y: y + 0.005),
        (named_algorithm, lambda y: y * 1.005),
        (half_noisy, lambda y: np.concatenate([y[:16], y[16:] * 1.005])),
        (cancels, lambda y: y + 0.02),
        (cancels, lambda y: y + 0.1 * (np.arange(y.size) == 7).reshape(y.shape)),
        (behind_a_mask, lambda y: y + 0.02),
        (steep, lambda y: np.maximum(y, 1e-4)),
        # Each is right to 1e-7, and wrong in the digits of its small results.
        (steep, lambda _: (np.tanh(X * 4 - 5) + 1) / 2),
        (lambda x: jnp.tanh(x / 1e5), lambda _: 2 / (1 + np.exp(-2 * X / 1e5)) - 1),
        (lambda x: lax.erfc(abs(x) + 3), lambda _: 1 - lax.erf(abs(X) + 3)),
        (almost_zero, lambda y: y + 1e-4),
    ],
)
def test_noise_does_not_hide_a_small_fault(model, convert):
    assert verdict(model, convert).fault


def test_an_integer_may_fall_either_side_of_a_near_tie_and_nowhere_else():
    x = np.float32([[0.1, 0.2, 0.3, 0.0], [0.1, 0.2, 0.9, 0.0]])

    def model(x):
        return jnp.stack([x[:, 0] + x[:, 1], x[:, 2] * 1.0000001, x[:, 3]], -1).argmax(-1)

    near = verdict(model, lambda y: [1 - y[0], y[1]], x)
    assert near.fault is None
    assert "near tie" in near.notes[0]
    assert near.accuracy.near_ties == 1
    assert verdict(model, lambda y: [2, y[1]], x).fault
    assert verdict(model, lambda y: [y[0], 0], x).fault


def test_any_of_many_near_ties_may_win():
    x = normal(64, 13, 32)
    x[:, :12] -= x[:, :12].mean(-1, keepdims=True)
    x[:, 12] = -1

    def model(x):
        return x.sum(-1).argmax(-1)

    assert verdict(model, lambda y: np.arange(64) % 12, x).fault is None
    assert verdict(model, lambda y: np.arange(64) % 13, x).fault


def test_a_computed_half_may_round_either_way_and_an_exact_one_may_not():
    def tenths(x):
        return jnp.round(x / 0.1).astype(int)

    x = np.float32([0.25, 0.31])
    assert verdict(tenths, lambda y: [5 - y[0], 3], x).fault is None
    assert verdict(tenths, lambda y: [y[0], 4], x).fault
    assert verdict(lambda x: jnp.round(x * 2).astype(int), lambda y: [1, 1], x).fault
    assert verdict(lambda x: x.argmax(), lambda y: 1, np.float32([0.3, 0.3])).fault


def test_chaos_vouches_for_nothing_on_the_users_inputs_and_says_nothing_on_ours():
    def chaos(x):
        return lax.fori_loop(0, 80, lambda _, y: 3.9 * y * (1 - y), jax.nn.sigmoid(x))

    assert "mostly rounding" in verdict(chaos, lambda y: y[::-1]).message
    assert verdict(chaos, lambda y: y[::-1], lenient=True).fault is None


def test_a_root_of_rounding_alone_may_be_zero():
    def distances(x):
        return jnp.sqrt(abs(2 * (x**2).sum(-1) - 2 * x @ x.T))

    x = np.full((4, 48), 0.7654321, np.float32)
    assert verdict(distances, np.zeros_like, x).fault is None
    assert verdict(distances, lambda y: y + 0.1, x).fault


def test_the_order_of_what_underflows_says_nothing_on_a_probe():
    def ranks(x):
        return lax.top_k(jax.nn.softmax(x), 3)[1]

    x = np.float32([-300, -200, 0, -95, -100])
    assert verdict(ranks, lambda _: [2, 3, 4], x, lenient=True).fault is None
    assert verdict(ranks, lambda _: [3, 2, 4], x, lenient=True).fault


def test_the_users_tolerance_is_final():
    assert verdict(cancels, lambda _: X, rtol=1e-4).fault
    assert verdict(cancels, lambda y: y + 0.5, atol=1.0).fault is None


def test_a_model_that_cannot_be_disturbed_keeps_its_verdict():
    def refuse(_):
        raise NoSecondOpinionError("no rule.")

    reference = Reference.of(["output"], [("trial 1", [], [X])])
    found = judge(reference, [[X + np.float32(1e-3)]], disturbed=refuse)
    assert found.fault
    assert found.notes == ("No second opinion on rounding: no rule.",)
