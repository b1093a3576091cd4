"""Weights that a model stores as integers stay small, and are never rounded again."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.converters.quantising.recipe import LayerPrecision, Recipe
from tests.converters.programs import floats, loaded, program_of, started
from tests.converters.quantising.support import Case, conv, drawn, kernels, snr_db

INPUTS, OUTPUTS = 256, 96
WEIGHTS = INPUTS * OUTPUTS
RNG = np.random.default_rng(0)


def levels(dtype, *shape):
    limits = jnp.iinfo(dtype)
    return RNG.integers(limits.min, limits.max + 1, shape or (INPUTS, OUTPUTS)).astype(dtype)


def scales(*shape):
    return RNG.uniform(0.002, 0.02, shape).astype(np.float32)


def by_channel(q, scale, x):
    return x @ (q.astype(jnp.float32) * scale)


def scaled_after(q, scale, x):
    return (x @ q.astype(jnp.float32)) * scale


def by_block(q, scale, x):
    blocks = q.astype(jnp.float32).reshape(len(scale), -1, OUTPUTS) * scale[:, None]
    return x @ blocks.reshape(q.shape)


def repeated(q, scale, x):
    """Outputs first, as in PyTorch."""
    return x @ (jnp.repeat(scale, 64, 1) * q.astype(jnp.float32)).T


def with_zero_points(q, zero, scale, x):
    centred = q.astype(jnp.int32).reshape(len(zero), -1, OUTPUTS) - zero.astype(jnp.int32)[:, None]
    return x @ (centred * scale[:, None]).reshape(q.shape)


def in_parts(q, scale, x):
    """One array for several layers, as for queries, keys and values."""
    w = (q.astype(jnp.float32).reshape(len(scale), -1, OUTPUTS) * scale[:, None]).reshape(q.shape)
    return jnp.concatenate([x @ part for part in jnp.split(w, 2, 1)], 1)


def stacked(q, scale, x):
    def layer(h, own):
        return h @ (own[0].astype(jnp.float32) * own[1]), None

    return jax.lax.scan(layer, x[:, :64], (q, scale))[0]


# The model, its arrays, the bytes of a weight, and the integer kernel that can take it.
MODELS = {
    "int8": (by_channel, [levels(np.int8), scales(OUTPUTS)], 1, "int8"),
    "scaled after": (scaled_after, [levels(np.int8), scales(OUTPUTS)], 1, "int8"),
    "int4 blocks": (by_block, [levels(jnp.int4), scales(8, OUTPUTS)], 0.5, "int4"),
    "repeated": (repeated, [levels(jnp.int4, OUTPUTS, INPUTS), scales(OUTPUTS, 4)], 0.5, "int4"),
    "int8 blocks": (by_block, [levels(np.int8), scales(4, OUTPUTS)], 1, None),
    "stacked": (stacked, [levels(jnp.int4, 6, 64, 64), scales(6)], 0.5, None),
    "zero points": (
        with_zero_points,
        [levels(jnp.uint4), levels(jnp.uint4, 4, OUTPUTS), scales(4, OUTPUTS)],
        0.5,
        None,
    ),
}


def exact_file(name, fn, arrays, x, folder):
    """The size of a float file, which must give JAX's numbers."""
    program = program_of(lambda *xs: [fn(*map(jnp.asarray, xs))], [x], arrays)
    with loaded(started(name), program, folder) as run:
        assert snr_db(np.asarray(program.fn(x)[0]), run([x])[0]) > 120
    return sum(file.stat().st_size for file in folder.iterdir())


@pytest.mark.parametrize("name", ["onnx", "litert"])
@pytest.mark.parametrize("model", MODELS)
def test_a_float_file_is_small_and_exact(name, model, tmp_path):
    fn, arrays, width, _ = MODELS[model]
    assert exact_file(name, fn, arrays, floats(4, INPUTS), tmp_path) < width * WEIGHTS + 8000


@pytest.mark.parametrize("name", ["onnx", "litert"])
def test_an_odd_count_of_four_bit_weights_in_a_convolution(name, tmp_path):
    arrays = [levels(jnp.int4, 3, 3, 15, 31), scales(31)]
    fn = lambda q, scale, x: conv(x, q.astype(jnp.float32) * scale)  # noqa: E731
    assert exact_file(name, fn, arrays, floats(1, 4, 4, 15), tmp_path) < 1.5 * arrays[0].size


@pytest.mark.parametrize(
    ("kernel", "scale", "unpacks"),
    [
        ((64, 32), scales(32), True),
        ((3, 3, 64, 4), scales(4), True),
        ((5, 5, 1, 64), scales(64), True),
        ((64, 32), scales(64, 1), False),
        ((64, 32), -scales(32), False),
    ],
    ids=["dense", "convolution", "depthwise", "by input", "negative"],
)
def test_litert_widens_int8_as_it_loads_if_each_output_has_a_scale(
    kernel, scale, unpacks, tmp_path
):
    def layer(q, scale, x):
        w = q.astype(jnp.float32) * scale
        return x @ w if w.ndim == 2 else conv(x, w, groups=64 // w.shape[2])

    exact_file("litert", layer, [levels(np.int8, *kernel), scale], floats(1, 4, 4, 64), tmp_path)
    assert ("DEQUANTIZE int8" in kernels(tmp_path)) == unpacks


@pytest.mark.parametrize("name", ["onnx+int8", "litert+int4"])
@pytest.mark.parametrize("model", MODELS)
def test_a_quantised_file_keeps_the_models_levels(name, model, tmp_path):
    fn, arrays, width, kernel = MODELS[model]
    case = Case(fn, arrays, drawn(4, INPUTS))
    # An integer kernel rounds its input to 8 bits. Rounding weights to 4 bits would give 21 dB.
    assert case.run(name, tmp_path / "file") > (39 if kernel else 120)
    assert case.size < width * WEIGHTS + 8000
    assert case.summary.multiply_adds == {kernel or "float32": 1}


@pytest.mark.parametrize(
    ("fn", "least"),
    [
        (lambda *xs: by_block(*xs) * np.linspace(1, 2, OUTPUTS, dtype=np.float32), 120),
        (lambda q, scale, x: x @ jnp.square(q.astype(jnp.float32) * scale[0]), 30),
    ],
    ids=["with a gain folded in", "by an op that the format lacks"],
)
def test_weights_that_are_computed_further(fn, least, tmp_path):
    case = Case(fn, MODELS["int8 blocks"][1], drawn(4, INPUTS))
    assert case.run("onnx+int8", tmp_path) > least


@pytest.mark.parametrize(("blocks", "least"), [(1, 39), (4, 120)])
def test_slices_of_the_models_levels_are_not_rounded_again(blocks, least, tmp_path):
    case = Case(in_parts, [levels(np.int8), scales(blocks, OUTPUTS)], drawn(4, INPUTS))
    assert case.run("litert+int4", tmp_path) > least
    assert case.size < WEIGHTS + 8000


def test_a_recipe_that_names_the_layer_rounds_it_again(tmp_path):
    case = Case(*MODELS["int8"][:2], drawn(4, INPUTS))
    assert case.run("onnx+int4", tmp_path / "file", Recipe(layers={"*": LayerPrecision.INT4})) < 30
    assert kernels(tmp_path / "file")["MatMulNBits"] == 1


def test_float_weights_under_a_mask_of_bytes_are_still_quantised(tmp_path):
    arrays = [floats(INPUTS, OUTPUTS), levels(np.uint8) % 2]
    case = Case(lambda w, mask, x: x @ (w * mask), arrays, drawn(4, INPUTS))
    case.run("onnx+int4", tmp_path)
    assert case.size < WEIGHTS
