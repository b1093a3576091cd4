"""NaN is kept where a model expects it, and what a runtime can still get wrong is a caveat."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross import EntryPoint, StatefulHarness
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from jaxcross.harness.tasks.placement import with_placement
from jaxcross.reports.results import CellResult, Status
from tests.converters.programs import assert_agrees, floats, loaded, program_of, started

IMAGE = floats(2, 6, 6, 3)
HOLED = np.where(np.arange(IMAGE.size).reshape(IMAGE.shape) % 97 == 21, np.nan, IMAGE)
POOL = (1, 2, 2, 1), (1, 2, 2, 1), "VALID"


def layers(x):
    kernel, order = floats(1, 1, 3, 4), ("NHWC", "HWIO", "NHWC")
    hidden = jax.nn.relu(lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, order))
    return [
        lax.reduce_window(hidden, -np.inf, lax.max, *POOL),
        lax.reduce_window(hidden, 0.0, lax.add, *POOL) / 4,
        jax.nn.relu6(x @ floats(3, 5) + 1),
        jax.nn.softmax(x) + jnp.clip(jax.nn.sigmoid(x), 0.2, 0.8),
    ]


def filled(x):
    return [jnp.nan_to_num(y, nan=7) for y in layers(x)]


def ordinary(x):
    return [jax.nn.softplus(y) + jax.nn.logsumexp(y) + jnp.sin(y) for y in layers(x)]


def caveats(converter, folder):
    passed = CellResult("row", "column", Status.PASS, artifact_bytes=1)
    return with_placement(converter, passed, folder, may_pass=True).caveats


@pytest.mark.parametrize("column", ["onnx", "onnx@openvino", "litert", "tfjs"])
@pytest.mark.parametrize(("fn", "example"), [(layers, HOLED), (filled, IMAGE)])
def test_nan_is_kept_if_the_example_has_it_or_the_model_tests_for_it(column, fn, example, tmp_path):
    converter, program = started(column), program_of(fn, [example], example=[example])
    with loaded(converter, program, tmp_path) as run:
        if (column, fn) == ("onnx@openvino", filled):
            (caveat,) = caveats(converter, tmp_path)
            assert "OpenVINO can turn NaN into a number" in caveat.message
        else:
            assert_agrees(run, program, [HOLED[::-1].copy()])
            assert not caveats(converter, tmp_path)


@pytest.mark.parametrize("column", ["onnx", "litert", "tfjs"])
def test_an_average_of_the_data_keeps_a_nan_that_the_example_lacks(column, tmp_path):
    program = program_of(lambda x: [lax.reduce_window(2 * x, 0.0, lax.add, *POOL) / 4], [IMAGE])
    with loaded(started(column), program, tmp_path) as run:
        assert_agrees(run, program, [HOLED])


@pytest.mark.parametrize("column", ["onnx@openvino", "litert"])
def test_an_ordinary_network_gets_no_guard_and_no_caveat(column, tmp_path):
    converter, program = started(column), program_of(ordinary, [IMAGE], example=[IMAGE])
    block = converter.lower(program).joined.block
    assert not any("keeps_nan" in node.op.params for node in block.walk())
    assert not converter.hazards_met()


SMALL = np.int32([5, 1, 3, 2])


@pytest.mark.parametrize(
    ("column", "fn", "harmless", "harmful", "op"),
    [
        ("litert", lambda x: jnp.sin(2 * x), floats(4), floats(4) * 1e8, "sin"),
        ("onnx@openvino", lambda x: x // 7, SMALL, SMALL << 26, "div"),
        ("onnx@openvino", lambda x: jnp.argsort(x), SMALL, SMALL // 2, "sort"),
        ("onnx", lambda x: lax.top_k(x, 2)[1], HOLED, -HOLED, "top_k"),
    ],
)
def test_a_caveat_names_the_op_that_the_example_reaches(
    column, fn, harmless, harmful, op, tmp_path
):
    converter = started(column)
    converter.convert(program_of(lambda x: [fn(x)], [harmless], example=[harmless]), tmp_path)
    assert not caveats(converter, tmp_path)
    converter.convert(program_of(lambda x: [fn(x)], [harmful], example=[harmful]), tmp_path)
    (caveat,) = caveats(converter, tmp_path)
    assert caveat.kind == "runtime"
    assert f"{op} at test_hazards.py:" in caveat.message


def test_a_model_with_state_gets_its_caveat(tmp_path):
    entry = EntryPoint(lambda _, phase, x: (phase + x, jnp.cos(phase)), [floats(2)])
    harness = StatefulHarness(None, np.float32([0, 1e8]), {"step": entry})
    converter = started("litert")
    converter.convert_stateful(Model.of(harness).program(Row("row", "row")), tmp_path)
    (caveat,) = caveats(converter, tmp_path)
    assert "cos at test_hazards.py:" in caveat.message
