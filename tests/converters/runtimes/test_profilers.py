"""The runtimes' profilers. Each planted line costs hundreds of times as much as the others."""

import inspect
import itertools

import jax
import jax.numpy as jnp
import pytest

from jaxcross.converters.columns.profilers.calls import ProfiledCall, shares
from jaxcross.converters.registry import new_converter
from jaxcross.harness.tasks.speed import profiler_of
from tests.converters.programs import floats, program_of


def in_a_fused_layer(w, x):
    x = jnp.abs(x)
    x = jax.nn.relu(x @ w + w[0])  # costly
    return [jnp.tanh(x[:, :1])]


def in_a_loop(w, x):
    def step(state):
        count, y = state
        y = y @ w  # costly
        return count + 1, y

    return [jax.lax.while_loop(lambda state: state[0] < 3, step, (0, x))[1][:, :1]]


def in_the_output(w, x):
    x = x + 1
    return [x @ w]  # costly


@pytest.mark.parametrize(
    ("column", "model"),
    [
        *itertools.product(["onnx", "litert"], [in_a_fused_layer, in_a_loop, in_the_output]),
        *itertools.product(["onnx@openvino"], [in_a_fused_layer, in_the_output]),
    ],
)
def test_the_costly_line_comes_first(column, model, tmp_path):
    converter, x = new_converter(column), floats(64, 1024)
    converter.convert(program_of(model, [x], [floats(1024, 1024) / 32], ["(b, _)"]), tmp_path)
    found = shares(profiler_of(converter), ProfiledCall.of(tmp_path, "", [x], ()))
    lines, first = inspect.getsourcelines(model)
    number = next(n for n, line in enumerate(lines, first) if "# costly" in line)
    assert next(iter(found)).source == f"test_profilers.py:{number}"
    assert sum(found.values()) == pytest.approx(1)


@pytest.mark.parametrize("column", ["onnx@wasm", "onnx@1.17.3", "litert@gpu", "stablehlo"])
def test_no_profiler_stands_in_for_another_runtime(column):
    assert profiler_of(new_converter(column)) is None
