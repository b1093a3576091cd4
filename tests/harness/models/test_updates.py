"""A model whose calls update what its outputs read is refused, and converts with its state."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import keras
import numpy as np
import onnxruntime
import pytest
from flax import nnx

import jaxcross
from jaxcross import ModelHarness, StatefulHarness
from jaxcross.harness.models.flatten import FlatModel

pytestmark = pytest.mark.quick
X = np.random.default_rng(0).normal(size=(1, 3, 4)).astype(np.float32)


def traced(harness):
    flat = FlatModel.of(harness)
    return jax.eval_shape(flat.apply, flat.weights, *flat.inputs)


def gru():
    return keras.Sequential([keras.Input(batch_shape=X.shape), keras.layers.GRU(5, stateful=True)])


class Sampler(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.seeds = keras.layers.Dense(2), keras.random.SeedGenerator(0)
        self.dense.build(X.shape)
        self.built = True

    def mean(self, x, training=True):
        return self.dense(x) * (1 + training)

    def call(self, x):
        return self.dense(x) + keras.random.normal((2,), seed=self.seeds)


class Total(nnx.Module):
    def __init__(self):
        self.total, self.rngs = nnx.Variable(jnp.zeros(4)), nnx.Rngs(0)

    def __call__(self, x):
        self.total[...] += x.sum((0, 1))
        return x + self.total[...]

    def noisy(self, x):
        return x + jax.random.normal(self.rngs(), x.shape)

    def logged(self, x):
        self.total[...] += x.sum((0, 1))
        self.seen = nnx.Intermediate(x)
        return 2 * x


class Scanned(nnx.Module):
    def __init__(self):
        make = nnx.vmap(lambda key: nnx.Linear(4, 4, rngs=nnx.Rngs(key)), out_axes=1)
        self.layers = make(jax.random.split(jax.random.key(0), 3))
        self.norm = nnx.BatchNorm(4, rngs=nnx.Rngs(0))
        self.rnn = nnx.RNN(nnx.GRUCell(4, 4, rngs=nnx.Rngs(0)))

    def __call__(self, x):
        layer = nnx.remat(lambda x, layer: layer(x))
        x = nnx.scan(layer, in_axes=(nnx.Carry, 1), out_axes=nnx.Carry)(x, self.layers)
        x = nnx.cond(x.sum() > 0, lambda n, x: n(x), lambda n, x: x, self.norm, x)
        return self.rnn(nnx.jit(lambda norm, x: norm(x))(self.norm, x))


class Cached(nn.Module):
    @nn.compact
    def __call__(self, x):
        last = self.variable("cache", "last", jnp.zeros, x.shape)
        y, last.value = x + last.value, x
        return y


class Delay(eqx.Module):
    index: eqx.nn.StateIndex

    def __init__(self):
        self.index = eqx.nn.StateIndex(jnp.zeros(X.shape[1:]))

    def __call__(self, x, state):
        return x + state.get(self.index), state.set(self.index, x)


def cached(**options):
    return ModelHarness.from_linen(Cached(), Cached().init(jax.random.key(0), X), [X], **options)


def delayed():
    module, state = eqx.nn.make_with_state(Delay)()
    return ModelHarness.from_equinox(module, [X], state=state, vmap=True)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ModelHarness.from_keras(gru(), [X]), "gru.*from_keras"),
        (lambda: ModelHarness.from_keras(Sampler(), [X]), "seed_generator.*from_keras"),
        (lambda: ModelHarness.from_nnx(Total(), [X]), "total.*from_nnx"),
        (lambda: ModelHarness.from_nnx(Total(), [X], method="noisy"), "count.*from_nnx"),
        (cached, "from_linen"),
        (lambda: cached(apply_kwargs={"mutable": ["cache"]}), "cache/last.*from_linen"),
        (delayed, "state.*from_equinox"),
    ],
)
def test_an_update_that_an_output_reads_is_refused_with_the_remedy(make, words):
    with pytest.raises(jaxcross.UsageError, match=f"(?s){words}") as raised:
        traced(make())
    assert "StatefulHarness" in str(raised.value)


def test_what_is_only_logged_or_handed_back_is_no_state():
    assert traced(ModelHarness.from_nnx(Total(), [X], method="logged"))[0].shape == X.shape
    scanned = nnx.jit(lambda: Scanned())()  # One compilation, and not one for each operation.
    assert traced(ModelHarness.from_nnx(scanned, [X]))[0].shape == X.shape
    state = StatefulHarness.from_nnx(scanned, {"run": jaxcross.EntryPoint("__call__", [X])}).state
    assert all("rngs" in jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(state))


@pytest.mark.parametrize("by_name", [True, False])
def test_keras_calls_the_chosen_method_not_training(by_name):
    model = Sampler()
    harness = ModelHarness.from_keras(model, [X], method="mean" if by_name else model.mean)
    np.testing.assert_allclose(harness.apply(harness.variables, X), model.dense(X), atol=1e-6)
    with pytest.raises(jaxcross.UsageError, match="Sampler has no method 'median'"):
        ModelHarness.from_keras(model, [X], method="median")


@pytest.mark.parametrize("make", [gru, Sampler])
def test_a_keras_model_with_state_follows_keras_from_call_to_call(make, tmp_path):
    model = make()
    model(X)  # The file starts from the state that the model has now.
    harness = StatefulHarness.from_keras(model, {"call": [X]})
    jaxcross.export(harness, tmp_path / "m", format="onnx", check=False)
    session = onnxruntime.InferenceSession(tmp_path / "m/call.onnx")
    names, state = [x.name for x in session.get_inputs()], jax.tree.leaves(harness.state)
    assert len(state) == 1
    for _ in range(3):
        found, *state = session.run(None, dict(zip(names, map(np.array, [X, *state]), strict=True)))
        np.testing.assert_allclose(found, model(X), atol=1e-5)
