"""A conversion in the caller's process keeps nothing of the model."""

import gc
import weakref

import jax
import jax.numpy as jnp
import pytest

from jaxcross.converters.program import Program
from jaxcross.converters.registry import new_converter
from jaxcross.converters.stateful import StatefulProgram
from tests.converters.programs import floats


def converted_weights(name, folder, stateful):
    """Converts a model, and returns weak references to its arrays."""
    dense, kernel, x = floats(64, 64), floats(5, 5, 11), floats(2, 5, 64)

    def apply(weights, x):
        x = jax.lax.conv(x, weights[0], (1,), "SAME")
        return [jax.lax.fori_loop(0, 40, lambda _, h: jnp.tanh(h @ dense), x)]

    spec = jax.ShapeDtypeStruct(x.shape, x.dtype)
    program = Program("test", apply, [kernel], [spec], calibration=lambda: [[x]])
    column = new_converter(name)
    if stateful:
        calls = lambda: [("step", [x])]  # noqa: E731
        column.convert_stateful(
            StatefulProgram("test", {"step": program}, [x], ["h"], calls), folder
        )
    else:
        column.convert(program, folder)
    return [weakref.ref(array) for array in (dense, kernel)]


@pytest.mark.parametrize("name", ["onnx", "onnx+int8", "litert+int4", "tfjs+fp16"])
@pytest.mark.parametrize("stateful", [False, True])
def test_the_weights_are_freed(name, stateful, tmp_path):
    arrays = converted_weights(name, tmp_path, stateful)
    gc.collect()
    assert [array() is None for array in arrays] == [True, True]
