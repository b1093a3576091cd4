"""The column of tensorflowjs's own `convert_jax`."""

import sys

import jax.numpy as jnp
import pytest
from jax.experimental import jax2tf

import jaxcross
from jaxcross.converters.columns.third_party.tensorflowjs import TENSORFLOWJS, TensorflowJs
from tests.converters.programs import assert_agrees, floats, loaded, program_of, started


def model(w, x, scale):
    return [jnp.tanh(x @ w), x * scale]


def program_with(shapes):
    return program_of(model, [floats(2, 3), floats(3)], [floats(3, 4)], shapes)


def test_it_refuses_the_xla_op_that_jax2tf_writes(tmp_path):
    with pytest.raises(ValueError, match=r"Unsupported Ops[\s\S]*XlaCallModule"):
        started("tensorflowjs").convert(program_with(["b, _", None]), tmp_path)


def test_what_it_can_convert_runs_in_node(tmp_path, monkeypatch):
    """jax2tf wrote plain TensorFlow ops when `convert_jax` was made, as `to_tensorflow` does."""
    monkeypatch.setattr(jax2tf, "convert", jaxcross.to_tensorflow)
    program = program_with(None)
    with loaded(started("tensorflowjs"), program, tmp_path) as run:
        assert_agrees(run, program, [floats(2, 3, seed=1), floats(3)])


def test_its_stand_in_modules_do_not_stay():
    started("tensorflowjs")
    assert not {"tensorflowjs", "tensorflow_hub"} & set(sys.modules)


def test_without_the_library_it_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflowjs", None)
    assert TENSORFLOWJS.install in TensorflowJs.missing()
    assert not TensorflowJs.default
