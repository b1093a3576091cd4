"""Graphs whose quantised files a runtime once refused, crashed on or got wrong."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from jaxcross.converters.quantising.recipe import LayerPrecision, Recipe
from tests.converters.programs import floats
from tests.converters.quantising.support import Case, conv, drawn, kernels, weights

INT8 = ["onnx+int8", "litert+int8"]


@pytest.mark.parametrize("name", INT8)
@pytest.mark.parametrize("flow", ["loop", "branch"])
def test_a_body_reads_a_moved_result_of_a_static_layer(name, flow, tmp_path):
    def model(kernel, x):
        steps = jax.nn.relu(conv(x, kernel))[0, ::-1]
        if flow == "branch":
            return lax.cond(x.sum() > 0, lambda: steps * 2, lambda: jnp.tanh(steps))
        return lax.scan(lambda h, row: (h / 2 + row, h), jnp.zeros_like(steps[0]), steps)[1]

    case = Case(model, [weights(3, 3, 8, 16)], drawn(1, 40, 4, 8))
    assert case.run(name, tmp_path) > 30
    assert case.summary.multiply_adds == {"int8": 1}


@pytest.mark.parametrize("name", [*INT8, "litert+int4"])
@pytest.mark.parametrize(
    ("shape", "stride", "groups"),
    [((4, 4, 8, 32), 4, 1), ((3, 3, 8, 16), 1, 1), ((3, 3, 1, 32), 1, 8), ((3, 3, 4, 16), 2, 2)],
)
def test_a_convolution_and_its_gradient_share_weights(name, shape, stride, groups, tmp_path):
    gradient = jax.grad(lambda w, x: (jnp.tanh(conv(x, w, stride, groups)) ** 2).sum(), 1)
    case = Case(gradient, [weights(*shape)], drawn(1, 8, 8, 8))
    assert case.run(name, tmp_path) > 25
    assert case.summary.weights["int8"] > 0.9


@pytest.mark.parametrize(
    "precision", [LayerPrecision.FLOAT32, LayerPrecision.FP16, LayerPrecision.WEIGHTS]
)
def test_onnx_runtime_leaves_a_float_layer_between_static_ones_alone(precision, tmp_path):
    arrays = [weights(3, 3, 8, 8, seed=seed) for seed in range(3)]
    case = Case(lambda a, b, c, x: conv(conv(conv(x, a), b), c), arrays, drawn(1, 8, 8, 8))
    assert case.run("onnx+int8", tmp_path / "file", Recipe(layers={"conv2d#2": precision})) > 30
    assert kernels(tmp_path / "file")["QLinearConv"] == 2


@pytest.mark.parametrize("outputs", [2, 3, 4])
def test_a_narrow_head_loads_in_int4(outputs, tmp_path):
    case = Case(lambda w, x: x @ w, [weights(128, outputs)], drawn(8, 128))
    assert case.run("litert+int4", tmp_path) > 15


@pytest.mark.parametrize("integers", [False, True])
def test_results_that_are_all_zero_load_in_litert(integers, tmp_path):
    def model(first, second, x):
        y, relu = conv(x, first), jax.nn.relu
        dead = conv(relu(conv(x, second) - 50), first), conv(relu(y + (x - 50)), second)
        return y + sum(dead) + conv(x, 0 * first) + relu(y) * relu(-y)

    case = Case(model, [weights(3, 3, 8, 8, seed=seed) for seed in range(2)], drawn(1, 6, 6, 8))
    assert case.run("litert+int8", tmp_path, integer_io=integers) > 28


@pytest.mark.parametrize("name", INT8)
def test_pruned_channels_of_weights_on_a_grid_keep_their_bias(name, tmp_path):
    kernel = jnp.sign(weights(3, 3, 8, 8)) * (jnp.arange(8) % 2) * jnp.linspace(1e-4, 2e-4, 8)
    case = Case(lambda w, x: conv(x, w) + 1e-3, [kernel], drawn(1, 6, 6, 8))
    assert case.run(name, tmp_path) > 30


@pytest.mark.parametrize("name", INT8)
def test_integer_io_keeps_small_probabilities_off_a_fixed_grid(name, tmp_path):
    case = Case(lambda w, x: jax.nn.softmax(x @ w / 2) @ w.T, [weights(16, 600)], drawn(4, 16))
    assert case.run(name, tmp_path, integer_io=True) > 25
    assert [op.split()[0] for op in case.summary.float_ops] == ["softmax"]


@pytest.mark.parametrize("name", INT8)
def test_integer_io_finds_the_largest_element(name, tmp_path):
    def model(w, x):
        y = x @ w
        waves = jnp.sin(y / 9).T
        picked = [y.argmax(1) == 3, y.argmin(1) != 3, (waves == waves.max(0)).any(0)]
        return jnp.stack([*picked, (y >= lax.top_k(y, 2)[0][:, 1:]).sum(1) >= 2]).astype("float32")

    kernel = weights(16, 8) / 2 + (jnp.arange(8) == 3) / 2
    case = Case(model, [kernel], lambda seed: [abs(floats(32, 16, seed=seed))])
    case.run(name, tmp_path, integer_io=True)
    assert case.expected.all()
    assert (case.found > 0.9).all()


@pytest.mark.parametrize("name", INT8)
@pytest.mark.parametrize("function", [lax.erf, jnp.arctan, jnp.expm1, jnp.sinh])
def test_integer_io_leaves_a_built_function_in_floats(name, function, tmp_path):
    case = Case(lambda w, x: function(x @ w / 2), [weights(16, 16)], drawn(32, 16))
    assert case.run(name, tmp_path, integer_io=True) > 22


@pytest.mark.parametrize("name", INT8)
def test_integer_io_keeps_a_finite_mask_out_of_the_scores_grid(name, tmp_path):
    mask = (jnp.tri(32, 16) - 1) * 1e4
    case = Case(lambda w, x: jax.nn.softmax(x @ w + mask), [weights(16, 16)], drawn(32, 16))
    assert case.run(name, tmp_path, integer_io=True) > 30
