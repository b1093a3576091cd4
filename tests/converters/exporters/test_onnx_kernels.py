"""What ONNX Runtime and OpenVINO get wrong in the obvious spelling, held against JAX."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.converters.programs import assert_agrees, floats, loaded, program_of, started

LARGE = np.array([2**31 - 1, -(2**31), 2**24 + 1, -123456789, -7, 0], np.int32)
NEAR = np.array([2**31 - 2, 3, 2**24, -123456788, 2, -5], np.int32)
BOTH = ["onnx", "onnx@openvino"]


def check(name, fn, inputs, folder):
    program = program_of(fn, inputs)
    with loaded(started(name), program, folder) as run:
        assert_agrees(run, program, inputs)


@pytest.mark.quick
@pytest.mark.parametrize("name", BOTH)
def test_integers_past_float32_compare_and_shift_exactly(name, tmp_path):
    def model(x, y):
        shifts = [x >> 1, x >> 17, x >> 31, x << 9, (x.view(jnp.uint32) >> 13).view(jnp.int32)]
        return [x < y, x >= y, x == y, x != y, jnp.maximum(x, y), jnp.minimum(x, y), *shifts]

    check(name, model, [LARGE, NEAR], tmp_path)


def test_division_remainders_and_nan_are_exact_in_onnx_runtime(tmp_path):
    def model(x, y, z):
        chosen = jnp.where(y > 0, z, 1.0)
        return [x // y, x % y, lax.div(x, y), lax.rem(z, 0.7), chosen, z.max(), z[3:].min()]

    z = np.array([1e9, -2.5, 0.3, np.nan, 4, np.inf], np.float32)
    check("onnx", model, [LARGE, NEAR, z], tmp_path)


@pytest.mark.parametrize("name", BOTH)
def test_one_channel_images_of_two_symbolic_sizes(name, tmp_path):
    def model(kernel, x):
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, (2, 3), layout)
        return [nn.avg_pool(y, (2, 2), (2, 2))]

    program = program_of(model, [floats(1, 8, 6, 1)], [floats(3, 2, 1, 1)], ["_, 2*h, 2*w, _"])
    with loaded(started(name), program, tmp_path) as run:
        for shape in ((1, 8, 6, 1), (1, 2, 10, 1)):
            assert_agrees(run, program, [floats(*shape)])


@pytest.mark.parametrize("name", BOTH)
def test_nested_loops_read_what_they_never_change(name, tmp_path):
    def model(w, x):
        def outer(carry, row):
            h, last = carry
            h = lax.fori_loop(0, 9, lambda _, h: jnp.tanh(h @ w + row + last), h)
            return (h, w[0]), h

        return jax.tree.leaves(lax.scan(outer, (x[0], x[1]), x))

    check(name, model, [floats(20, 20) / 9, floats(12, 20)], tmp_path)


def test_a_row_that_is_all_masked_is_the_mean_in_the_attention_operator(tmp_path):
    def model(x, mask):
        return [nn.dot_product_attention(x, x, x, mask=mask[:, None, None, :])]

    inputs = [floats(2, 3, 2, 4), np.array([[1, 1, 0], [0, 0, 0]], bool)]
    program = program_of(model, inputs)
    with loaded(started("onnx", opset=23), program, tmp_path) as run:
        assert_agrees(run, program, inputs)


def test_openvino_pads_with_a_computed_value(tmp_path):
    check("onnx@openvino", lambda x: [lax.pad(x, x[0], [(1, 2, 1)])], [floats(4)], tmp_path)


def test_openvino_convolves_one_channel_with_a_wide_border_or_in_a_dilated_volume(tmp_path):
    def model(x, kernel):
        bordered = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (3, 3)))
        volume, cube = x.reshape(1, 1, 4, 3, 12), floats(1, 1, 3, 2, 3)
        return [
            lax.conv(x, floats(1, 1, 3, 1), (1, 1), ((2, 0), (2, 1))) + 1,
            lax.conv(x, kernel, (1, 1), ((0, 0), (0, 3))),
            lax.conv(bordered, floats(1, 1, 3, 3), (1, 1), "SAME"),
            lax.conv_general_dilated(volume, cube, (1, 1, 1), "SAME", None, (2, 1, 1)),
        ]

    check("onnx@openvino", model, [floats(2, 1, 9, 8), floats(1, 1, 2, 2)], tmp_path)
