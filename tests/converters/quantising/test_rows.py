"""In a dynamic int8 layer, no row has any effect on another."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.converters.programs import floats, loaded, started
from tests.converters.quantising.support import Case, conv, drawn, kernels, snr_db, weights


def dense(first, bias, last, x):
    hidden = jax.nn.gelu(x @ first + bias)
    return jnp.concatenate([hidden @ last + 2, x @ first[:, :32] * 3 + x[..., :32]], -1)


def with_computed_bias(first, bias, last, x):
    return jax.nn.relu(x @ first + bias * (1 + x[0, 0, 0] * 1e-9)) @ last


def convolving(first, bias, last, x):
    return conv(conv(x[:, None], first[None, None]) + bias, last[None, None])[:, 0]


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("onnx+int8", dense),
        ("onnx+int8", with_computed_bias),
        ("onnx+int8", convolving),
        ("onnx+int4", dense),
        ("litert+int8", dense),
    ],
)
def test_a_row_is_the_same_beside_any_neighbours_and_padding(name, model, tmp_path):
    arrays = [weights(64, 96), floats(96), weights(96, 32)]
    case, x = Case(model, arrays, drawn(3, 6, 64), ["b, t, _"]), floats(3, 6, 64)
    crowded = x * np.float32([1, 1e4, 0])[:, None, None]
    crowded[0, 4:], crowded[1, 0] = [[-1e6], [np.inf]], np.nan
    options = {"mode": "dynamic"} if "int8" in name else {}
    with loaded(started(name, **options), case.program, tmp_path) as run:
        (alone,), (quiet,), (loud,) = (run([each]) for each in (x[:1, :4], x, crowded))
    for found in (quiet, loud):
        np.testing.assert_allclose(found[:1, :4], alone, atol=1e-5)
    expected = case.in_jax(crowded)
    for rows in (np.s_[0, :4], np.s_[1, 1:], np.s_[2]):
        assert snr_db(expected[rows], loud[rows]) > (16 if "int4" in name else 33)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "kernel"),
    [
        (1, 64, 32, "DynamicQuantizeMatMul"),
        (5, 64, 32, "MatMulIntegerToFloat"),
        (32, 64, 32, "MatMulIntegerToFloat"),
        (5, 512, 2, "MatMulIntegerToFloat"),
        (5, 16, 16, "MatMul"),
    ],
)
def test_rows_of_one_sign_keep_all_eight_bits(rows, inputs, outputs, kernel, tmp_path):
    signs = np.float32([1, -100, 0.01] * 11)[:rows, None]
    levels = np.random.default_rng(0).integers(-127, 128, (inputs, outputs)).astype(np.float32)
    levels[0] = 127  # Weights on a grid are kept exactly, so all the noise is the input's.

    def draw(seed):
        return [signs * np.random.default_rng(seed).random((rows, inputs), np.float32)]

    case = Case(lambda w, x: x @ w, [levels], draw, calibration=tuple)
    case.run("onnx+int8", tmp_path / "file")
    assert snr_db(case.expected / signs, case.found / signs) > 45
    assert kernels(tmp_path / "file")[kernel] == 1


def test_a_batch_may_be_empty(tmp_path):
    case = Case(lambda w, x: x[1:] @ w, [weights(64, 32)], drawn(3, 64), ["b, _"])
    with loaded(started("onnx+int8"), case.program, tmp_path) as run:
        assert run([floats(1, 64)])[0].shape == (0, 32)
