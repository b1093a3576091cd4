import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.quantising.recipe import LayerPrecision, Recipe, Rounding
from tests.converters.programs import floats, started
from tests.converters.quantising.support import Case, conv, drawn, kernels, snr_db, weights

INT8 = ["onnx+int8", "litert+int8"]
INT4 = ["onnx+int4", "litert+int4"]
FP16 = ["onnx+fp16", "litert+fp16", "tfjs+fp16"]


@functools.cache
def mlp(**fields):
    arrays = [weights(256, 256), floats(256), weights(256, 64, seed=1)]
    model = lambda a, bias, b, x: jax.nn.relu(x @ a + bias) @ b  # noqa: E731
    return Case(model, arrays, drawn(8, 256), ["b, _"], **fields)


@functools.cache
def resnet(**fields):
    def model(stem, first, second, x):
        x = nn.max_pool(jax.nn.relu(conv(x, stem)), (3, 3), (2, 2), ((1, 1), (1, 1)))
        x = jax.nn.relu(x + conv(jax.nn.relu(conv(x, first)), second))
        return conv(x, first, 2)

    arrays = [weights(3, 3, 3, 16), weights(3, 3, 16, 16, seed=1), weights(3, 3, 16, 16, seed=2)]
    return Case(model, arrays, drawn(2, 16, 16, 3), ["b, ..."], **fields)


def tokens(seed):
    return [np.random.default_rng(seed).integers(0, 500, (2, 9), np.int32)]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "share"),
    [
        *((name, 0.52) for name in FP16),
        *((name, 0.29) for name in [*INT8, "tfjs+int8"]),
        *((name, 0.16) for name in INT4),
    ],
)
def test_is_smaller_and_lossy_but_above_its_floor(name, share, tmp_path):
    case = mlp()
    assert started(name).min_snr_db < case.run(name, tmp_path) < 90
    assert case.size < share * case.summary.float_bytes
    assert case.summary.weights[name[-4:]] > 0.99


@pytest.mark.parametrize(
    ("case", "name", "mode", "expected"),
    [
        (mlp, "onnx+int8", "auto", {"MatMulIntegerToFloat": 2}),
        (mlp, "onnx+int8", "static", {"QGemm": 2}),
        (mlp, "onnx+int4", None, {"MatMulNBits": 2}),
        (resnet, "onnx+int8", "auto", {"QLinearConv": 4, "QLinearAdd": 1, "QuantizeLinear": 1}),
        (mlp, "litert+int8", "auto", {"FULLY_CONNECTED float32 int8": 2}),
        (mlp, "litert+int8", "static", {"FULLY_CONNECTED int8 int8": 2}),
        (mlp, "litert+int4", None, {"FULLY_CONNECTED float32 int4": 2}),
        (resnet, "litert+int8", "auto", {"CONV_2D int8 int8": 4, "QUANTIZE float32": 1}),
        (resnet, "litert+int8", "dynamic", {"CONV_2D float32 int8": 4}),
    ],
)
def test_runs_on_integer_kernels_and_as_the_graph_says(case, name, mode, expected, tmp_path):
    case = case()
    options = {"mode": mode} if mode else {}
    assert case.run(name, tmp_path / "file", **options) > (30 if mode else 15)
    found = kernels(tmp_path / "file")
    assert {kernel: found[kernel] for kernel in expected} == expected
    assert case.summary.multiply_adds == {name[-4:]: 1}
    graph = (
        case.column.quantisable(case.program).quantiser.for_rounding(Rounding()).quantise(Recipe())
    )
    assert snr_db(interpret(graph.block, case.inputs)[0], case.found) > 35


@pytest.mark.parametrize("mode", ["static", "dynamic"])
@pytest.mark.parametrize("compensation", [False, True])
def test_onnx_sums_do_not_saturate_on_cpus_without_vnni(mode, compensation, tmp_path):
    even = 1 + weights(64, 32) / 4  # At full range, any two neighbours would overflow 16 bits.
    case = Case(lambda w, x: x @ w, [even], lambda seed: [1 + floats(4, 64, seed=seed) / 50])
    recipe = Recipe(rounding=Rounding(smoothing=False, compensation=compensation))
    assert case.run("onnx+int8", tmp_path, recipe, mode=mode) > 45


@pytest.mark.parametrize("name", [*INT8, *INT4, *FP16, "tfjs+int8"])
def test_embeddings_are_quantised_and_stay_tied(name, tmp_path):
    table = weights(64, 500).T.copy()
    case = Case(lambda w, ids: jnp.tanh(w[ids] * 8) @ w.T, [table], tokens, ["b, t"])
    assert case.run(name, tmp_path) > started(name).min_snr_db
    bits = int(name[-1]) if "int" in name else 16
    assert case.size < table.size * bits / 8 + 16_000


@pytest.mark.parametrize("name", INT4)
def test_int4_takes_a_width_that_is_no_multiple_of_its_blocks(name, tmp_path):
    case = Case(lambda w, v, ids: w[ids] @ v, [weights(500, 50), weights(50, 40)], tokens)
    assert case.run(name, tmp_path) > 15
    if name.startswith("litert"):
        assert {layer.reason for layer in case.summary.kept} == {
            "its 50 inputs do not fill blocks of 32"
        }


@pytest.mark.parametrize("name", [*INT8, *INT4, *FP16])
def test_masks_indices_and_what_float16_lacks_are_left_alone(name, tmp_path):
    mask = np.where(np.tri(32), 0, -np.inf).astype(np.float32)
    huge, places = 1e5 * (2 + floats(32, 32) / 9), np.arange(3001, 3001 + 1024, dtype=np.float32)

    def model(w, x):
        scores = jax.nn.softmax(x @ w + mask)
        return scores * huge / 1e5 + ((x > 0) * places.reshape(32, 32) % 2)

    case = Case(model, [weights(32, 32)], drawn(32, 32))
    assert case.run(name, tmp_path) > 30
    assert {layer.reason for layer in case.summary.kept} == {
        "it holds a mask, an infinity or NaN",
        "it would overflow float16",
        "it holds whole numbers that float16 lacks",
    }


@pytest.mark.parametrize("name", INT8)
@pytest.mark.parametrize("mode", ["auto", "static"])
def test_causal_attention_keeps_its_mask_out_of_int8(name, mode, tmp_path):
    def attention(*w):
        q, k, v = ((w[4] @ part).reshape(1, 16, 4, 16) for part in w[:3])
        return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(1, 16, 64) @ w[3]

    case = Case(attention, [weights(64, 64, seed=n) for n in range(4)], drawn(1, 16, 64))
    assert case.run(name, tmp_path, mode=mode) > 27
    assert 0.8 < case.summary.multiply_adds["int8"] < 1


@pytest.mark.parametrize("name", INT8)
def test_a_lone_padded_pool_and_a_single_row_shrink(name, tmp_path):
    def stem(w, x):
        return nn.max_pool(nn.relu(conv(x, w)), (3, 3), (2, 2), ((1, 1), (1, 1)))

    for index, case in enumerate(
        [
            Case(stem, [weights(3, 3, 3, 16)], drawn(1, 16, 16, 3)),
            Case(lambda w, x: x @ w, [weights(512, 96)], drawn(1, 512)),
        ]
    ):
        assert case.run(name, tmp_path / str(index)) > 35
        assert case.size < 0.81 * case.summary.float_bytes
        assert case.summary.multiply_adds == {"int8": 1}


@pytest.mark.parametrize("name", [*INT8, *INT4, "litert+fp16"])
def test_weights_in_a_loop_a_stack_or_bfloat16_shrink_too(name, tmp_path):
    def model(stack, cell, narrow, x):
        x = jax.lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, stack)[0]
        return jax.lax.fori_loop(0, 40, lambda _, h: x + 0.3 * h @ cell, x) @ narrow

    arrays = [8 * weights(40, 64, 64) / 1.2, weights(64, 64), weights(64, 256).astype(jnp.bfloat16)]
    case = Case(model, arrays, drawn(4, 64))
    assert case.run(name, tmp_path) > 11
    assert case.size < (0.58 if "fp16" in name else 0.3) * case.summary.float_bytes


@pytest.mark.parametrize("name", INT8)
def test_depthwise_grouped_and_transposed_convolutions(name, tmp_path):
    def model(point, deep, grouped, up, x):
        x = jax.nn.relu6(conv(jax.nn.relu(conv(x, point) + 1), deep, groups=16) * 3)
        return jax.lax.conv_transpose(conv(x, grouped, groups=4), up, (2, 2), "SAME")

    shapes = (1, 1, 8, 16), (3, 3, 1, 32), (3, 3, 8, 16), (4, 4, 16, 8)
    case = Case(model, [weights(*shape) for shape in shapes], drawn(2, 8, 8, 8))
    for mode in ("static", "dynamic"):
        assert case.run(name, tmp_path / mode, mode=mode) > 28
        assert case.summary.weights["int8"] > 0.98


@pytest.mark.parametrize(("name", "dtype"), [("onnx+int8", "uint8"), ("litert+int8", "int8")])
def test_integer_io_leaves_no_float_in_a_conv_net_and_names_what_it_cannot(name, dtype, tmp_path):
    def model(kernel, dense, x):
        return jax.nn.softmax(jax.nn.relu(conv(x, kernel)).mean((1, 2)) @ dense * 8)

    case = Case(model, [weights(3, 3, 3, 16), weights(16, 10)], drawn(2, 8, 8, 3))
    assert case.run(name, tmp_path / "a", integer_io=True) > 25
    assert not case.summary.float_ops
    (y,) = case.column.load(tmp_path / "a").step("serving_default", [np.zeros((2, 8, 8, 3), dtype)])
    assert y.dtype == dtype
    if name.startswith("litert"):
        assert not any("float32" in kernel for kernel in kernels(tmp_path / "a"))
    case = Case(lambda w, x: jnp.sin(x @ w), [weights(16, 10)], drawn(2, 16))
    case.run(name, tmp_path / "b", integer_io=True)
    assert [op.partition(":")[0] for op in case.summary.float_ops] == ["sin at test_precisions.py"]


@pytest.mark.parametrize("name", INT8)
def test_static_int8_falls_below_its_floor_when_calibrated_on_the_wrong_range(name, tmp_path):
    case = mlp(calibration=lambda: [[floats(8, 256) / 10]])
    assert case.run(name, tmp_path, mode="static") < case.column.min_snr_db


def test_only_static_int8_needs_calibration_inputs(tmp_path):
    case = resnet(calibration=tuple)
    assert case.run("litert+int8", tmp_path / "a") > 30
    assert {layer.reason for layer in case.summary.kept} == {"no calibration batch reached it"}
    with pytest.raises(ValueError, match="needs calibration inputs"):
        case.run("litert+int8", tmp_path / "b", mode="static")


@pytest.mark.parametrize("name", INT8)
@pytest.mark.parametrize("precision", list(LayerPrecision))
def test_a_recipe_gives_any_layer_any_precision(name, precision, tmp_path):
    for index, (case, layer) in enumerate([(mlp(), "matmul#1"), (resnet(), "conv2d#2")]):
        assert case.run(name, tmp_path / str(index), Recipe(layers={layer: precision})) > 18
        kept = {each.name for each in case.summary.kept}
        assert kept == (set() if precision is LayerPrecision.INT8 else {layer})
