"""LSTMs and GRUs become ONNX's operators in each usual spelling, and near misses do not."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.nn import sigmoid

from jaxcross.converters.passes import hoisting, recurrent, weights
from tests.converters.lowering.support import assert_agree, case, floats, run_converted
from tests.converters.passes.support import TARGET, linen, ops_after

X = floats(5, 4, 3)  # The batch is as large as the state, which would hide a missed transpose.
WX, WH, BIAS = floats(3, 16), floats(4, 16) / 2, floats(16)
PASSES = weights.DENSE, hoisting.HOIST, recurrent.recognising(TARGET)


def joined_lstm(xs, c=0.5, gate=sigmoid, mix=lambda f, c, i, g: f * c + i * g, stacks=0):
    """As Haiku writes it: one matrix, and 1 added to the forget gate."""

    def step(state, x):
        i, g, f, o = jnp.split(
            jnp.concatenate([x, state[0]], -1) @ np.vstack([WX, WH]) + BIAS, 4, -1
        )
        c = mix(gate(f + 1), state[1], gate(i), jnp.tanh(g))
        state = gate(o) * jnp.tanh(c), c
        return state, state[stacks]

    zeros = jnp.zeros((xs.shape[1], 4))
    return lax.scan(step, (zeros, zeros + c), xs)


def vector_lstm(xs):
    """As Equinox writes it: for one example, with the weights on the left."""

    def step(state, x):
        i, f, g, o = jnp.split(WX.T @ x + WH.T @ state[1] + BIAS, 4)
        c = sigmoid(f) * state[0] + sigmoid(i) * jnp.tanh(g)
        return (c, jnp.tanh(c) * sigmoid(o)), None

    return lax.scan(step, (jnp.ones(4), jnp.zeros(4)), xs)[0]


def gru(xs, mix=lambda z, h, n: n + z * (h - n), resets_after=True, reverse=False):
    """As Keras writes it: batch first, with the inputs projected ahead of the scan."""

    def step(h, x):
        z, r = jnp.split(sigmoid(x[:, :8] + h @ WH[:, :8]), 2, 1)
        own = r * (h @ WH[:, 8:12] + BIAS[12:]) if resets_after else (r * h) @ WH[:, 8:12]
        return (mix(z, h, jnp.tanh(x[:, 8:] + own)),) * 2

    projected = (xs @ WX[:, :12] + BIAS[:12]).swapaxes(0, 1)
    return lax.scan(step, jnp.ones((xs.shape[0], 4)), projected, reverse=reverse)


LAYERS = {
    "lstm, linen": linen(nn.RNN(nn.OptimizedLSTMCell(4), reverse=True), X),
    "lstm, joined": joined_lstm,
    "lstm, by exp": lambda xs: joined_lstm(xs, gate=lambda x: 1 / (1 + jnp.exp(-x))),
    "lstm, of vectors": lambda xs: vector_lstm(xs[0]),
    "lstm, under vmap": jax.vmap(vector_lstm, 1),
    "gru, linen": linen(nn.RNN(nn.GRUCell(4)), X),
    "gru, backwards": lambda xs: gru(xs, reverse=True),
    "gru, reset first": lambda xs: gru(xs, lambda z, h, n: (1 - z) * h + z * n, False),
}
NEAR_MISSES = {
    "hard gates": lambda xs: joined_lstm(xs, gate=jax.nn.hard_sigmoid),
    "one gate for all units": lambda xs: joined_lstm(xs, gate=lambda x: sigmoid(x[:, :1])),
    "subtracted": lambda xs: joined_lstm(xs, mix=lambda f, c, i, g: f * c - i * g),
    "transposed cell": lambda xs: joined_lstm(xs, mix=lambda f, c, i, g: f * c.T + i * g),
    "stacked cell": lambda xs: joined_lstm(xs, stacks=1),
    "no complement": lambda xs: gru(xs, lambda z, h, n: z * h + z * n),
    "reversed batch": lambda xs: gru(xs, lambda z, h, n: n + z * (h[::-1] - n)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_recognised(name):
    assert ops_after(PASSES, LAYERS[name], X)[name.split(",")[0]] == 1


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays_a_scan(name):
    assert not ops_after(PASSES, NEAR_MISSES[name], X).keys() & {"lstm", "gru"}


@pytest.mark.parametrize("column", ["onnx", "onnx@openvino"])
def test_the_kernels_agree(column):
    names = "lstm, joined", "gru, backwards", "gru, reset first"
    assert_agree(column, [case(name, LAYERS[name], X) for name in names])


def test_layers_share_an_input_that_is_also_an_output_in_openvino():
    def fn(xs):
        xs = jnp.sin(xs)
        chosen = lax.cond(xs[0, 0, 0] > 0, lambda: xs * 2, lambda: xs[::-1])
        return xs, chosen, joined_lstm(xs)[1], joined_lstm(xs, c=-1)[1]

    assert_agree("onnx@openvino", [case("shared", fn, X)])


def test_the_scan_takes_over_where_the_kernel_is_inexact():
    def fn(xs, c):
        return jax.tree.leaves(joined_lstm(xs, c))

    missing, zero = X.copy(), np.zeros((), np.float32)
    missing[2, 1, 0] = np.nan
    closed = np.linalg.lstsq(WX[:, 12:15].T, np.full(3, -15))[0].astype(np.float32)
    trials = [
        [X[:1, :1], zero],
        [missing, zero],
        [X * 9, np.full_like(zero, 1e6)],
        [X * 0 + closed, zero],
        [X * 6, zero],
    ]
    specs = jax.export.symbolic_args_specs(trials[0], ["t, b, _", ""])
    ((_, results),) = run_converted("onnx", fn, specs, trials)
    for inputs, found in zip(trials, results, strict=True):
        for y, expected in zip(found, jax.jit(fn)(*inputs), strict=True):
            np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-9)
