import os
import runpy
import subprocess
import sys
from pathlib import Path

import cloudpickle
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jaxcross
from jaxcross import ModelHarness
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.example import Example
from jaxcross.harness.models.flatten import FlatModel

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
EXAMPLE_FILES = sorted((Path(__file__).parents[3] / "examples/libraries").glob("*.py"))


def run(model):
    """The first output, as a worker computes it: pickled, flattened and compiled."""
    flat = FlatModel.of(cloudpickle.loads(cloudpickle.dumps(model)))
    return np.asarray(jax.jit(flat.apply)(flat.weights, *flat.inputs)[0])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("path", EXAMPLE_FILES, ids=lambda path: path.stem)
def test_an_example_file_exports_with_a_symbolic_batch(path, monkeypatch):
    found = []
    monkeypatch.setattr(
        jaxcross,
        "example",
        lambda name, polymorphic_shapes: (
            lambda f: found.append(Example(name, f, polymorphic_shapes))
        ),
    )
    runpy.run_path(str(path))
    [example] = found
    model = example.build()
    program = FlatModel.of(model).program(example.rows()[1])
    exported = jax.export.export(jax.jit(program.fn))(*program.input_specs)
    assert_close(exported.call(model.inputs[0][:1])[0], run(model)[:1])


def test_a_function_takes_keywords_and_options():
    model = ModelHarness.from_function(jnp.sum, [X], apply_kwargs={"axis": 1}, rtol=0.5)
    assert_close(run(model), X.sum(axis=1))
    assert model.rtol == 0.5


def test_a_keyword_meant_for_the_model_is_explained():
    with pytest.raises(TypeError, match=r"apply_kwargs=\{'train': False\}"):
        ModelHarness.from_function(jnp.sum, [X], train=False)


def test_a_module_of_another_library_is_refused():
    with pytest.raises(TypeError, match=r"flax\.nnx\.Module, not a Dense"):
        ModelHarness.from_nnx(nn.Dense(2), [X])


@pytest.mark.quick
def test_linen_calls_the_chosen_method():
    layer = nn.Embed(5, 3)
    table = np.arange(15, dtype=np.float32).reshape(5, 3)
    model = ModelHarness.from_linen(layer, {"params": {"embedding": table}}, [X], method="attend")
    assert_close(run(model), X @ table.T)


class Net(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.norm = nnx.BatchNorm(3, epsilon=0, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.rngs = rngs

    def __call__(self, x):
        return self.dropout(self.norm(x))

    def shifted(self, x, scale):
        return scale * x + self.norm.bias[...]


@pytest.mark.quick
def test_nnx_runs_in_eval_mode_with_its_state_and_leaves_the_module_alone():
    net = Net()
    net.norm.mean[...] += 2
    model = ModelHarness.from_nnx(net, [X])
    net.norm.mean[...] += 5
    assert_close(run(model), X - 2)
    assert not net.dropout.deterministic
    assert not net.norm.use_running_average
    assert len(jax.tree.leaves(model.variables)) == 4


@pytest.mark.quick
def test_nnx_calls_a_bound_method_on_its_own_variables():
    net = Net()
    model = ModelHarness.from_nnx(net, [X], method=net.shifted, apply_kwargs={"scale": 2})
    net.norm.bias[...] += 5
    assert_close(run(model), 2 * X)


@pytest.mark.quick
def test_equinox_runs_in_inference_mode_with_its_state():
    def make():
        norm = eqx.nn.BatchNorm(3, "batch", mode="batch")
        return eqx.nn.Sequential([norm, eqx.nn.Dropout(0.5)])

    net, state = eqx.nn.make_with_state(make)()
    state = jax.tree.map(lambda leaf: leaf + 2, state)
    expected, _ = jax.vmap(eqx.nn.inference_mode(net), (0, None), (0, None))(X, state)
    assert_close(run(ModelHarness.from_equinox(net, [X], state=state, vmap=True)), expected)
    assert not net.layers[1].inference


@pytest.mark.quick
def test_a_subclassed_keras_model_reaches_a_fresh_process():
    import keras

    def doubled(x):
        return 2 * x

    class Custom(keras.Model):
        def __init__(self, **keywords):
            super().__init__(**keywords)
            self.dense = keras.layers.Dense(2, activation=doubled)
            self.dropout = keras.layers.Dropout(0.5)

        def call(self, x, training=True):
            return self.dropout(self.dense(x), training=training)

    net = Custom()
    with pytest.raises(UsageError, match="no weights yet"):
        ModelHarness.from_keras(net, [X])
    expected = net(X, training=False)
    code = (
        "import pickle, sys, numpy; sys.modules['tensorflow'] = None;"  # Keras would import it.
        "m = pickle.load(sys.stdin.buffer);"
        "sys.stdout.buffer.write(numpy.asarray(m.apply(m.variables, *m.inputs)).tobytes())"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code],
        input=cloudpickle.dumps(ModelHarness.from_keras(net, [X])),
        env={name: value for name, value in os.environ.items() if name != "KERAS_BACKEND"},
    )
    assert_close(np.frombuffer(output, np.float32).reshape(4, 2), expected)


def test_keras_uses_the_variables_that_it_is_given():
    import keras

    net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model = ModelHarness.from_keras(net, [X])
    ones = jax.tree.map(np.ones_like, model.variables)
    assert_close(model.apply(ones, X), X @ np.ones((3, 2)) + 1)


def test_keras_on_another_back_end_is_refused(monkeypatch):
    import keras

    monkeypatch.setattr(keras.config, "backend", lambda: "tensorflow")
    with pytest.raises(UsageError, match=r"runs on tensorflow.*KERAS_BACKEND=jax"):
        ModelHarness.from_keras(keras.Sequential(), [X])
