"""What a mask hides from a softmax stays hidden, whatever it is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross import EntryPoint, StatefulHarness
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from tests.converters.lowering.support import COLUMNS, assert_agree, case, floats
from tests.converters.programs import assert_agrees, loaded, program_of, started

KNOWN = np.arange(9) < np.array([[4], [9]])
CAUSAL = np.tri(9, dtype=bool)
Q, V = floats(2, 9, 4, 3), floats(2, 9, 2, 3)


def keys(padding):
    return np.where(KNOWN[..., None, None], floats(2, 9, 2, 3, seed=1), np.float32(padding))


def attend(q, k, v, known, bias=None):
    return jax.nn.dot_product_attention(q, k, v, bias, known[:, None, None] & CAUSAL)


def biased(q, k, v, known):
    return attend(q, k, v, known, floats(1, 4, 9, 9))


def pooled(k, known):
    return jax.nn.softmax(jnp.where(known[:, None], k.sum(3).mT, -jnp.inf))


CASES = [
    each
    for padding in (np.nan, np.inf, 1e37)
    for each in (
        case(f"attention, {padding}", attend, Q, keys(padding), V, KNOWN),
        case(f"with a bias, {padding}", biased, Q, keys(padding), V, KNOWN),
        case(f"a softmax alone, {padding}", pooled, keys(padding), KNOWN),
    )
]


@pytest.mark.parametrize("column", [*COLUMNS, "onnx@openvino"])
def test_masked_scores_stay_hidden(column):
    assert_agree(column, CASES)


def test_masked_scores_stay_hidden_from_the_attention_operator(tmp_path):
    program = program_of(lambda *xs: [biased(*xs)], [Q, keys(0), V, KNOWN])
    with loaded(started("onnx", opset=23), program, tmp_path) as run:
        for padding in (0, np.nan, 1e37):
            assert_agrees(run, program, [Q, keys(padding), V, KNOWN])


@pytest.mark.parametrize("column", ["onnx", "litert"])
def test_masked_keys_of_a_cache_stay_hidden(column, tmp_path):
    def step(_, state, x, at):
        k, v = (jax.lax.dynamic_update_slice(cache, x, (0, at, 0, 0)) for cache in state)
        shown = (jnp.arange(128) <= at) & (jnp.arange(128) >= 2)
        return (k, v), jax.nn.dot_product_attention(x, k, v, mask=shown[None, None, None])

    state = np.full((1, 128, 2, 3), np.nan, np.float32), np.zeros((1, 128, 2, 3), np.float32)
    entry = EntryPoint(step, [floats(1, 1, 2, 3), np.int32(2)])
    program = Model.of(StatefulHarness(None, state, {"step": entry})).program(Row("cache", "cache"))
    converter = started(column)
    converter.convert_stateful(program, tmp_path)
    session = converter.load_stateful(tmp_path)
    for at in np.int32([2, 3, 4]):
        x = floats(1, 1, 2, 3, seed=int(at))
        state, expected = step(None, state, x, at)
        np.testing.assert_allclose(session.call("step", [x, np.asarray(at)])[0], expected, 1e-4)
