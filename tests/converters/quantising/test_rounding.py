"""Each way of rounding gains on the kind of layer that it is for."""

import jax
import numpy as np
import pytest

from jaxcross.converters.quantising.recipe import Recipe, Rounding
from tests.converters.programs import floats
from tests.converters.quantising.support import Case, conv, drawn, kernels, weights

PLAIN = {"clipping": False, "bias_correction": False, "smoothing": False, "compensation": False}


def gain(case, name, way, folder, **settings):
    without, with_it = (
        case.run(name, folder / str(on), Recipe(rounding=Rounding(**PLAIN | {way: on})), **settings)
        for on in (False, True)
    )
    return with_it - without


@pytest.mark.parametrize("name", ["onnx+int8", "litert+int8"])
def test_smoothing_tames_an_outlying_channel(name, tmp_path):
    sizes = np.where(np.arange(128) == 5, 200, 1).astype(np.float32)
    w = weights(128, 64) / sizes[:, None]
    case = Case(lambda w, x: x @ w, [w], lambda seed: [floats(16, 128, seed=seed) * sizes])
    assert gain(case, name, "smoothing", tmp_path) > 10


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("is_centred", [False, True])
def test_a_norm_does_the_smoothing_unless_more_reads_it(is_centred, is_shared, tmp_path):
    sizes = np.where(np.arange(128) == 5, 200, 1).astype(np.float32)

    def model(scale, bias, w, x):
        if is_centred:
            x = jax.nn.standardize(x, algorithm="stable") * scale + bias
        else:
            x = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale
        return x @ w + x / sizes if is_shared else x @ w

    case = Case(model, [sizes, 3 * sizes, weights(128, 128) / sizes[:, None]], drawn(16, 128))
    assert gain(case, "onnx+int8", "smoothing", tmp_path) > 10
    assert kernels(tmp_path / "True")["Mul"] == 2 + is_shared  # Two are for rounding the rows.


def test_smoothing_keeps_the_rows_that_a_one_hot_input_never_chose_in_calibration(tmp_path):
    every = np.eye(256, dtype=np.float32)
    few = lambda: [[every[np.arange(64) % 4]]]  # noqa: E731
    case = Case(lambda w, x: x @ w, [weights(256, 32)], lambda _: [every[::4]], calibration=few)
    assert case.run("litert+int8", tmp_path, mode="dynamic") > 30


def test_smoothing_gives_a_quiet_row_its_own_range(tmp_path):
    sizes = np.float32([[1000], *[[1]] * 63])
    case = Case(
        lambda w, x: x @ w, [weights(128, 512)], lambda s: [floats(64, 128, seed=s) * sizes]
    )
    case.run("onnx+int8", tmp_path)
    assert abs(case.found - case.expected)[1:].max() < 0.1


@pytest.mark.parametrize("name", ["onnx+int8", "litert+int8"])
def test_smoothing_evens_out_a_residual_stream(name, tmp_path):
    sizes = np.float32([1, *[0.06] * 15])

    def model(stem, inner, last, x):
        x = jax.nn.relu(conv(x, stem * sizes))
        return conv(jax.nn.relu(x + conv(x, inner * sizes / sizes[:, None])), last / sizes[:, None])

    arrays = [weights(3, 3, 4, 16), weights(3, 3, 16, 16), weights(1, 1, 16, 16, seed=1)]
    assert gain(Case(model, arrays, drawn(2, 8, 8, 4)), name, "smoothing", tmp_path) > 4


@pytest.mark.parametrize("name", ["onnx+int4", "litert+int4"])
def test_compensation_uses_that_inputs_go_together(name, tmp_path):
    mixing = floats(12, 128, seed=5)
    draw = lambda seed: [floats(64, 12, seed=seed) @ mixing]  # noqa: E731
    case = Case(lambda w, x: x @ w, [weights(128, 64)], draw, real_calibration=False)
    assert gain(case, name, "compensation", tmp_path) > 8


def test_bias_correction_takes_up_the_error_of_a_large_mean(tmp_path):
    arrays, draw = [weights(2048, 64), floats(64)], lambda s: [3 + floats(16, 2048, seed=s)]
    case = Case(lambda w, b, x: x @ w + b, arrays, draw)
    assert gain(case, "onnx+int4", "bias_correction", tmp_path) > 6


def test_clipping_narrows_a_block_of_weights(tmp_path):
    case = Case(lambda w, x: x @ w, [weights(256, 128)], drawn(64, 256))
    assert gain(case, "litert+int4", "clipping", tmp_path) > 0.3


def test_clipping_ignores_one_wild_activation_among_many(tmp_path):
    def batches():
        found = [[floats(1024, 256, seed=seed)] for seed in range(16)]
        found[0][0][0, 0] = 12
        return found

    case = Case(
        lambda w, x: x @ w, [weights(256, 16)], drawn(64, 256), ["b, _"], calibration=batches
    )
    assert gain(case, "onnx+int8", "clipping", tmp_path, mode="static") > 0.7
