"""What is converted and judged is what the caller's function computes at that moment."""

import importlib
import sys
import threading

import flax.linen as nn
import jax
import jax.numpy as jnp
import keras
import numpy as np
import onnxruntime
import pytest

import jaxcross
from jaxcross.harness.models import behaviour
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from tests.converters.programs import floats
from tests.support import write

X = floats(2, 40)


@pytest.fixture
def net():
    """A module that workers can import too, and that has changed since its import."""
    module = importlib.import_module("tests.harness.api.callers_net")
    module.params["w"], module.Settings.gain, module.RANGE = floats(40, 40), 3.0, (2, 3)
    module.bias()[:] = floats(40)
    yield module
    del sys.modules[module.__name__]


def exported(model, tmp_path, **options):
    """The checked file as a function. The unchecked one has the same bytes."""
    checked, unchecked = tmp_path / "checked.onnx", tmp_path / "unchecked.onnx"
    assert jaxcross.export(model, path=checked, **options).status == "pass"
    jaxcross.export(model, path=unchecked, check=False, **options)
    assert checked.read_bytes() == unchecked.read_bytes()
    session = onnxruntime.InferenceSession(checked)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[-1]


@pytest.mark.quick
def test_a_module_that_changed_after_its_import(net, tmp_path):
    harness = jaxcross.ModelHarness.from_function(net.predict, [X], sample=net.sample)
    np.testing.assert_allclose(exported(harness, tmp_path)(X), net.predict(X), atol=1e-4)


@pytest.mark.quick
def test_what_no_pickle_carries_at_symbolic_sizes(net, tmp_path):
    harness = jaxcross.ModelHarness.from_function(net.shifted, [X])
    run = exported(
        harness, tmp_path, polymorphic_shapes=["(b, _)"], polymorphic_constraints=["b >= 2"]
    )
    np.testing.assert_allclose(run(floats(5, 40)), net.shifted(floats(5, 40))["y"], atol=1e-4)


def test_a_keras_layer_that_changed_after_it_was_built(tmp_path, monkeypatch):
    # Keras imports TensorFlow to unpickle a model, if it can. The export must not need it.
    monkeypatch.syspath_prepend(
        write(tmp_path / "blocked/tensorflow.py", "raise ImportError").parent
    )
    model = keras.Sequential([keras.Input((40,)), keras.layers.Dense(3), keras.layers.ReLU()])
    model.layers[-1].negative_slope = 0.25
    run = exported(jaxcross.ModelHarness.from_keras(model, [X]), tmp_path)
    np.testing.assert_allclose(run(X), model(X), atol=1e-5)


def test_a_patched_library_and_a_lock_in_a_model_with_state(monkeypatch, tmp_path):
    monkeypatch.setattr(nn, "gelu", jnp.sin)
    lock, w = threading.Lock(), jnp.asarray(floats(40, 40))

    def step(_, total, x):
        with lock:
            return total + nn.gelu(x @ w), total

    entries = {name: jaxcross.EntryPoint(step, [X]) for name in ("first", "second")}
    harness = jaxcross.StatefulHarness(None, np.zeros_like(X), entries)
    files = []
    for check in (True, False):
        jaxcross.export(harness, tmp_path / str(check), format="onnx", check=check)
        files.append({file.name: file.read_bytes() for file in (tmp_path / str(check)).iterdir()})
    assert files[0] == files[1]
    assert b"Sin" in files[0]["first.onnx"]


def test_a_function_that_builds_the_model_sees_the_callers_globals(net, tmp_path):
    def build():
        return jaxcross.ModelHarness.from_function(net.shifted, [X])

    results = jaxcross.check(build, "onnx", jobs=1, output_dir=tmp_path / "r", keep_artifacts=True)
    session = onnxruntime.InferenceSession(
        tmp_path / "r" / results.cells[0].artifact / "model.onnx"
    )
    np.testing.assert_allclose(session.run(["y"], {"x": X})[0], net.shifted(X)["y"], atol=1e-4)


def test_noise_from_outside_jax_is_not_frozen_into_a_file(tmp_path):
    with pytest.raises(jaxcross.ExportError, match="does not agree with itself"):
        jaxcross.export(lambda x: x + np.random.default_rng().normal(), [X], tmp_path / "m.onnx")


@pytest.mark.filterwarnings("ignore:.*caveat")
def test_a_quantised_file_from_data_in_memory_is_the_same_unchecked(tmp_path):
    w = floats(40, 64)
    harness = jaxcross.ModelHarness.from_function(lambda batch: batch["rows"] @ w, [{"rows": X}])
    data = {"batch": {"rows": jnp.asarray(floats(64, 40))}, "labels": ["cat", "dog"] * 32}
    exported(harness, tmp_path, precision="int8", mode="static", data=data, seed=3)
    with pytest.raises(jaxcross.UsageError, match="The inputs in `data` do not fit"):
        jaxcross.export(
            harness, tmp_path / "m.onnx", precision="int8", data=[X[:, 1:]], check=False
        )


def test_behaviour_tells_apart_what_differs_only_in_a_callback_or_at_other_sizes():
    def model(fn):
        return Model.of(jaxcross.ModelHarness.from_function(fn, [X]))

    rows = [Row("symbolic", "model", ("(b, _)",))]
    plain, sized = model(lambda x: x * 2), model(lambda x: x * (2 if x.shape[0] == 2 else 3))
    assert behaviour.behaviour_of(plain, []) == behaviour.behaviour_of(sized, [])
    assert behaviour.behaviour_of(plain, rows) != behaviour.behaviour_of(sized, rows)
    one, other = (model(lambda x, f=f: jax.pure_callback(f, x, x)) for f in (np.sin, np.cos))
    assert behaviour.behaviour_of(one, []).is_opaque
    assert behaviour.output_difference(*map(behaviour.example_outputs, (one, other)))
    assert not behaviour.output_difference(*map(behaviour.example_outputs, (one, one)))
