"""A file raises on sizes that its shapes, its constraints or its windows do not allow."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross import EntryPoint, StatefulHarness
from jaxcross.converters.program import Program
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from tests.converters.programs import assert_agrees, floats, loaded, started


def _pooled(x):
    once = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "VALID")
    return [lax.reduce_window(once, 0.0, lax.add, (1, 2, 1, 1), (1, 1, 1, 1), "VALID").sum((1, 2))]


# Each has a function, its shapes and constraints, shapes that fit, and others with their error.
ROWS = {
    "constraints": (
        lambda x, y: [x[-4:].sum(0) / 4 + y.sum() / y.size],
        ["t, 3", "2*b, m"],
        ["t >= 4", "t <= 9", "mod(m, 3) == 0"],
        [(4, 3), (2, 3)],
        {
            "t >= 4": [(3, 3), (2, 3)],
            "t <= 9": [(10, 3), (2, 3)],
            r"== 2\*b": [(4, 3), (3, 3)],
            r"mod\(m, 3\) == 0": [(4, 3), (2, 4)],
            "": [(4, 1), (2, 3)],
        },
    ),
    "one symbol": (
        lambda x, y: [x.sum(1) > y.sum(), jnp.zeros(2, bool)],
        ["n, n", "n"],
        [],
        [(2, 2), (2,)],
        {"axis 1 of": [(2, 3), (2,)], "axis 0 of": [(2, 2), (1,)], "n >= 1": [(0, 0), (0,)]},
    ),
    "windows": (
        _pooled,
        ["1, h, w, 2"],
        [],
        [(1, 5, 3, 2)],
        {"h >= 5": [(1, 4, 3, 2)], "w >= 3": [(1, 5, 2, 2)]},
    ),
}


@pytest.mark.parametrize("column", ["onnx", "onnx@openvino", "litert", "tfjs", "tensorflow"])
@pytest.mark.parametrize("row", ROWS)
def test_sizes_that_do_not_fit_raise(column, row, tmp_path):
    fn, shapes, constraints, fitting, others = ROWS[row]
    inputs = [floats(*shape) for shape in fitting]
    specs = jax.export.symbolic_args_specs(inputs, shapes, constraints=constraints)
    program = Program("test", lambda _, *xs: fn(*xs), [], specs)
    # On one thread, OpenVINO 2026.5 reports no error in any shape.
    with loaded(started(column, threads=2), program, tmp_path) as run:
        assert_agrees(run, program, inputs)
        for message, wrong in others.items():
            names_it = message and column in ("onnx", "tensorflow")
            with pytest.raises(Exception, match=message if names_it else "."):
                run([floats(*shape) for shape in wrong])
        if column != "onnx@openvino":  # Its request does not always recover from an error.
            assert_agrees(run, program, inputs)


@pytest.mark.parametrize("column", ["onnx", "litert", "tensorflow"])
def test_a_call_that_does_not_fit_leaves_the_state_as_it_was(column, tmp_path):
    def write(_, rows, x):
        rows = lax.dynamic_update_slice(rows, x[-2:], (x.argmax() % 3, 0))
        return rows, rows.sum(0)

    entry = EntryPoint(write, [floats(2, 3)], ["(t, _)"], ["t >= 2", "t <= 4"])
    harness = StatefulHarness(None, np.zeros((4096, 3), np.float32), {"write": entry})
    converter = started(column)
    converter.convert_stateful(Model.of(harness).program(Row("row", "row")), tmp_path)
    session = converter.load_stateful(tmp_path)
    with pytest.raises(Exception, match="t <= 4" if column == "onnx" else "."):
        session.call("write", [floats(5, 3)])
    assert not session.get_state()[0].any()
    np.testing.assert_allclose(session.call("write", [floats(2, 3)])[0], floats(2, 3).sum(0), 1e-5)
    converter.close()
