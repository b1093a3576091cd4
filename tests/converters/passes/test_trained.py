"""The passes that prepare a model which was trained for quantisation, each alone."""

import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.converters.exporters.onnx.target import pipeline
from jaxcross.converters.quantising.trained import GAINS, SNAPS, WIDEN, for_trained_models
from tests.converters.passes.support import after, ops_after
from tests.converters.programs import floats

pytestmark = pytest.mark.quick

TARGET = for_trained_models(pipeline(23)).target
X, STEP = floats(3, 100), 0.03
# Widened, these are too large for the lowering to fold.
BYTES = np.random.default_rng(0).integers(-9, 9, (100, 60), np.int8)


def levels(x):
    return jnp.clip(jnp.round(x / STEP), -20, 100)


def test_narrow_weights_become_one_float_constant():
    fn = lambda x: x @ jnp.asarray(BYTES).astype(np.float32)  # noqa: E731
    assert ops_after([], fn, X, target=TARGET)["cast"]
    (layer,) = after([WIDEN], fn, X, target=TARGET).nodes
    np.testing.assert_array_equal(layer.args[1].const, BYTES.astype(np.float32), strict=True)


def test_a_product_of_bytes_stays_in_floats():
    def fn(x):
        return jnp.dot(x, BYTES, preferred_element_type=np.int32).astype(np.float32)

    (y,) = after([WIDEN], fn, BYTES.T, target=TARGET).results
    assert y.made_by("matmul")


def test_a_cast_that_drops_fractions_is_left():
    fn = lambda x: (9 * x).astype(np.int32).astype(np.float32)  # noqa: E731
    assert ops_after([WIDEN], fn, X, target=TARGET) == ops_after([], fn, X, target=TARGET)


def test_fake_quantisation_becomes_a_snap_with_the_models_grid():
    (snap,) = after([SNAPS], lambda x: levels(x) * STEP, X, target=TARGET).nodes
    assert (snap.op.name, snap.op["ends"]) == ("snap", (-20, 100))
    assert snap.op["scale"] == pytest.approx(STEP)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jnp.clip(jnp.floor(x / STEP), -20, 100),
        lambda x: jnp.clip(jnp.round(x / STEP), -200, 200),
        lambda x: jnp.clip(jnp.round(x / STEP) ** 3, -27, 64),
    ],
    ids=["rounds down", "too many levels", "uneven steps"],
)
def test_other_staircases_are_left(fn):
    assert not ops_after([SNAPS], fn, X, target=TARGET)["snap"]


@pytest.mark.parametrize(
    ("fill", "is_constant", "moves"),
    [(0, True, True), (1, True, False), (0, False, False)],
    ids=["constant weights", "padded with ones", "computed weights"],
)
def test_the_gain_after_a_snap_moves_into_constant_weights(fill, is_constant, moves):
    matrix = floats(102, 4) / 100

    def fn(x, w):
        padded = jnp.pad(levels(x), ((0, 0), (0, 2)), constant_values=fill)
        return padded @ (matrix if is_constant else w)

    ops = ops_after([SNAPS, GAINS], fn, X, matrix, target=TARGET)
    assert (ops["snap"], ops["mul"]) == (1, not moves)
