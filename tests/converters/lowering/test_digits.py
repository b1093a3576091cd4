"""Results whose last digits a runtime's own kernel would lose."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax

from tests.converters.lowering.support import COLUMNS, assert_agree, case, floats
from tests.converters.programs import program_of, started

WIDE = np.float32([-np.inf, -200, *np.linspace(-80, 30, 45), 200, np.inf, np.nan])
FINITE = WIDE[2:-2]
TAILS = [
    case("sigmoid", jax.nn.sigmoid, WIDE, atol=1e-37),
    case("silu", jax.nn.silu, FINITE, atol=1e-37),
    case("log_sigmoid", jax.nn.log_sigmoid, FINITE, atol=1e-37),
    case("softplus", jax.nn.softplus, FINITE, atol=1e-37),
    case("gate", lambda x: jax.nn.glu(jnp.stack([x, x], -1)), FINITE, atol=1e-37),
]


@pytest.mark.parametrize("column", COLUMNS)
def test_tails_keep_their_digits(column):
    assert_agree(column, TAILS)


def test_only_a_silu_between_layers_keeps_the_fast_sigmoid(tmp_path):
    def model(x):
        hidden, shown = jax.nn.silu(x), jax.nn.silu(x - 1)
        return [lax.conv(hidden + shown, floats(2, 2, 1, 1), (1, 1), "SAME"), shown]

    started("onnx").convert(program_of(model, [floats(1, 2, 3, 3)]), tmp_path)
    ops = [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    assert (ops.count("Sigmoid"), ops.count("Exp")) == (1, 1)
