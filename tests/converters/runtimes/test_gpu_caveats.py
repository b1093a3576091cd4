"""What a GPU can still get wrong is named for the models that meet it, and for no others."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.converters.registry import new_converter
from tests.converters.programs import floats, program_of

IDS, HOLED = np.int32([5, 1, 3, 2]), np.float32([1, np.nan, 3, 4])


def met(column, fn, example, folder):
    converter = new_converter(column)
    converter.convert(program_of(lambda x: [fn(x)], [example], example=[example]), folder)
    return converter.hazards_met()


@pytest.mark.parametrize(
    ("column", "fn", "harmless", "harmful", "words"),
    [
        ("tfjs@webgl", lambda x: x + 1, IDS, IDS << 26, "past 2^24"),
        ("tfjs@webgpu", lambda x: (x * 99_991) % 1000, IDS, IDS * 99, "past 2^24"),
        ("tfjs@webgl", lambda x: x ^ x[::-1], IDS - 3, IDS << 26, "past 2^24"),
        ("tfjs+fp16@webgpu", lambda x: x | x[::-1], -IDS, IDS << 26, "past 2^24"),
        ("tfjs@webgl", lambda x: jnp.tanh(x).max(), floats(4), HOLED, "nothing of NaN"),
        ("onnx@webgpu", jax.nn.relu, floats(4), HOLED, "nothing of NaN"),
        ("litert@gpu", jax.nn.relu, floats(4), HOLED, "nothing of NaN"),
        ("litert@webgpu", jnp.cos, floats(4) * 1e3, floats(4) * 1e7, "loses digits"),
    ],
)
def test_the_example_decides(column, fn, harmless, harmful, words, tmp_path):
    assert not met(column, fn, harmless, tmp_path)
    (hazard,) = met(column, fn, harmful, tmp_path)
    assert words in hazard.effect


@pytest.mark.parametrize("column", ["onnx@webgpu", "litert@gpu", "tfjs@webgl"])
def test_a_model_that_tests_for_nan_is_named_but_not_for_the_tests_within_jax(column, tmp_path):
    assert met(column, jnp.nanmean, floats(4), tmp_path)
    assert not met(column, lambda x: jax.nn.softplus(x) + jax.nn.logsumexp(x), floats(4), tmp_path)


def test_a_browser_with_no_gpu_meets_none_of_these(tmp_path):
    assert not met("onnx@wasm", jnp.nanmean, floats(4), tmp_path)
    assert not met("tfjs@wasm", lambda x: x + 1, IDS << 26, tmp_path)


def test_look_ups_sorts_and_random_numbers_meet_nothing(tmp_path):
    def ordinary(ids):
        key = jax.random.wrap_key_data(ids[:2].astype(jnp.uint32))
        scores = jnp.asarray(floats(6, 8))[ids]
        picked = jax.nn.log_softmax(scores + jax.random.normal(key, (8,))).argmax(1) + jnp.take(
            ids, ids - 3
        )
        return picked + jnp.argsort(ids) // 2 + (ids - 3) % 4

    assert not met("tfjs@webgl", ordinary, IDS, tmp_path)
