"""Results whose last digits a runtime's own kernel would lose."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax

from tests.converters.lowering.support import COLUMNS, assert_agree, case, floats, run_converted
from tests.converters.programs import program_of, started

WIDE = np.float32([-np.inf, -200, *np.linspace(-80, 30, 45), 200, np.inf, np.nan])
FINITE = WIDE[2:-2]
TAILS = [
    case("sigmoid", jax.nn.sigmoid, WIDE, atol=1e-37),
    case("silu", jax.nn.silu, FINITE, atol=1e-37),
    case("log_sigmoid", jax.nn.log_sigmoid, FINITE, atol=1e-37),
    case("softplus", jax.nn.softplus, FINITE, atol=1e-37),
    case("gelu", lambda x: jax.nn.gelu(x / 8, approximate=False), FINITE, rtol=3e-5, atol=1e-37),
    case("erf", lax.erf, np.geomspace(1e-9, 3, 40, dtype=np.float32), atol=0),
    case("gate", lambda x: jax.nn.glu(jnp.stack([x, x], -1)), FINITE, atol=1e-37),
]


@pytest.mark.parametrize("column", [*COLUMNS, "onnx@openvino"])
def test_tails_keep_their_digits(column):
    assert_agree(column, TAILS[1:] if "openvino" in column else TAILS)  # It loses the NaN.


PHOTO = np.random.default_rng(0).integers(0, 256, (300, 700, 3), np.uint8)
FLAT = np.full(100_003, 0.1, np.float32)  # A prime, and each rounding errs the same way.
SUMS = [
    case("variance", lambda x: x.astype("float32").var((0, 1)), PHOTO),
    case("one long axis", lambda x: x.astype("float32").reshape(2, -1, 3).var(1), PHOTO),
    case("all axes", lambda x: x.astype("float32").std(), PHOTO),
    case("padded", lambda x: (x.sum(), x.mean()), FLAT),
    case("running", lambda x: (x.cumsum(), lax.cumsum(x, reverse=True)), FLAT),
]


@pytest.mark.parametrize("column", [*COLUMNS, "onnx@openvino"])
def test_long_sums_keep_their_digits(column):
    assert_agree(column, SUMS)


@pytest.mark.parametrize("column", [*COLUMNS, "onnx@openvino"])
def test_sums_of_symbolic_length_keep_their_digits(column):
    specs = jax.export.symbolic_args_specs([floats(2, 2)], ["n, _"])
    trials = [[np.full((count, 2), 0.1, np.float32)] for count in (1, 300, 100_003)]
    for _, outputs in run_converted(column, lambda x: [x.mean(0), x[1:].sum()], specs, trials):
        for (x,), (mean, total) in zip(trials, outputs, strict=True):
            np.testing.assert_allclose(mean, 0.1, rtol=1e-5)
            np.testing.assert_allclose(total, x[1:].sum(dtype=float), rtol=1e-5)


def test_only_a_silu_between_layers_keeps_the_fast_sigmoid(tmp_path):
    def model(x):
        hidden, shown = jax.nn.silu(x), jax.nn.silu(x - 1)
        return [lax.conv(hidden + shown, floats(2, 2, 1, 1), (1, 1), "SAME"), shown]

    started("onnx").convert(program_of(model, [floats(1, 2, 3, 3)]), tmp_path)
    ops = [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    assert (ops.count("Sigmoid"), ops.count("Exp")) == (1, 1)
