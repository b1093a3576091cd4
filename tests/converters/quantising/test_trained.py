"""Models that were trained for quantisation keep their own scales."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.converters.backends import ONNX
from tests.converters.quantising.support import Case, conv, drawn, kernels, weights

INT8 = ["onnx+int8", "litert+int8"]
STEP = 0.0317


def plain(x, step, low=-128, high=127):
    return jnp.clip(jnp.round(x / step), low, high) * step


def straight_through(x, step):
    return x + jax.lax.stop_gradient(plain(x, step, -127, 127) - x)


def with_zero_point(x, step):
    return (jnp.clip(jnp.round(x * (1 / step)) + 100, 0, 255) - 100) * step


def by_cast(x, step):
    return jax.lax.round(jnp.clip(x / step, -127, 127)).astype(jnp.int8).astype(jnp.float32) * step


def per_channel(w):
    return plain(w, abs(w).max(tuple(range(w.ndim - 1))) / 127)


def integer_layers(folder):
    found = kernels(folder)
    names = "QGemm", "QLinearConv", "FULLY_CONNECTED int8 int8", "CONV_2D int8 int8"
    assert not {"Round", "Floor", "ROUND float32", "FLOOR float32"} & found.keys()
    return sum(found[name] for name in names)


@pytest.mark.parametrize("name", INT8)
@pytest.mark.parametrize("fake", [plain, straight_through, with_zero_point, by_cast])
def test_a_quantise_and_dequantise_pattern_becomes_integer_layers(name, fake, tmp_path):
    def model(kernel, dense, x):
        x = plain(jax.nn.relu(conv(fake(x, STEP), per_channel(kernel))), 0.011, 0, 255)
        return fake(x.reshape(2, -1) @ per_channel(dense), STEP)

    case = Case(model, [weights(3, 3, 4, 8), weights(288, 40)], drawn(2, 6, 6, 4, scale=2))
    case.run(name, tmp_path / "file")
    assert integer_layers(tmp_path / "file") == 2
    # Only a sum that falls on a tie may come out a step away.
    assert np.mean(abs(case.found - case.expected) < 1e-5) > 0.95
    assert case.summary.calibration_batches == 0


@pytest.mark.parametrize("name", INT8)
@pytest.mark.parametrize("is_conv", [False, True])
def test_an_int8_product_with_scales_becomes_an_integer_layer(name, is_conv, tmp_path):
    w = weights(3, 3, 16, 32) if is_conv else weights(96, 64)
    scales = abs(w).max(tuple(range(w.ndim - 1))) / 127

    def model(levels, x):
        xq = jnp.clip(jnp.round(x / STEP), -127, 127).astype(jnp.int8)
        wide = {"preferred_element_type": jnp.int32}
        if is_conv:
            wide["dimension_numbers"] = ("NHWC", "HWIO", "NHWC")
            sums = jax.lax.conv_general_dilated(xq, levels, (1, 1), "SAME", **wide)
        else:
            sums = jax.lax.dot_general(xq, levels, (((2,), (0,)), ((), ())), **wide)
        return sums.astype(jnp.float32) * (STEP * scales)

    draw = drawn(2, 6, 6, 16) if is_conv else drawn(2, 5, 96)
    case = Case(model, [np.rint(w / scales).astype(np.int8)], draw)
    # Only ONNX's dense layers give floats. The others round their result to a calibrated grid.
    assert case.run(name, tmp_path / "file") > (100 if (name, is_conv) == (INT8[0], False) else 35)
    assert integer_layers(tmp_path / "file") == 1
    if name.startswith("onnx"):
        onnx = ONNX.load()
        graph = onnx.load(tmp_path / "file/model.onnx").graph
        stored = [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer]
        for own in (STEP, scales):
            assert any(x.shape == np.shape(own) and np.allclose(x, own, rtol=1e-5) for x in stored)


@pytest.mark.parametrize("name", INT8)
def test_scales_that_are_found_at_each_call_give_an_integer_layer_too(name, tmp_path):
    def model(w, x):
        step, steps = abs(x).max(-1, keepdims=True) / 127, abs(w).max(0) / 127
        xq, wq = (jnp.round(a / s).astype(jnp.int8) for a, s in ((x, step), (w, steps)))
        return jnp.dot(xq, wq, preferred_element_type=jnp.int32) * step * steps

    case = Case(model, [weights(96, 64)], drawn(6, 96))
    assert case.run(name, tmp_path / "file") > 35
    assert integer_layers(tmp_path / "file") == 1


@pytest.mark.parametrize("name", ["onnx+int4", "litert+int4"])
def test_weights_on_a_grid_of_four_bits_keep_it(name, tmp_path):
    case = Case(lambda w, x: x @ plain(w, 2**-5, -8, 7), [weights(96, 64)], drawn(6, 96))
    assert case.run(name, tmp_path) > 38


@pytest.mark.parametrize("stairs", [jnp.floor, lambda x: jnp.round(x) ** 2, jnp.round])
def test_other_staircases_are_left_as_they_are(stairs, tmp_path):
    case = Case(lambda x: jnp.clip(stairs(x * 300), -4e5, 4e5), [], drawn(6, 96))
    assert case.run("onnx+int8", tmp_path) > 130
