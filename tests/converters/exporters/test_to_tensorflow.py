"""`to_tensorflow`, the stand-in for `jax2tf.convert`."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

from jaxcross import UnavailableError, to_tensorflow
from tests.converters.lowering.support import floats

pytestmark = pytest.mark.quick

PARAMS = {"w": floats(3, 2), "layers": [floats(2), (floats(1),)]}


def model(params, x, *, scale=1.0):
    y = jnp.tanh(x @ params["w"] + params["layers"][0] * params["layers"][1][0]) * scale
    return {"y": y, "more": (y.mean(0), None, y > 0)}


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for tensor, array in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(tensor.numpy(), np.asarray(array), 1e-5, 1e-6, strict=True)


def test_pytrees_and_keywords_eagerly():
    x = floats(4, 3)
    found = to_tensorflow(model)(PARAMS, x.astype(np.float64), scale=2.0)
    assert_same(found, model(PARAMS, x, scale=2.0))


def test_a_module_with_variables_is_saved_and_runs_at_any_batch(tmp_path):
    module = tf.Module()
    module.params = tf.nest.map_structure(tf.Variable, PARAMS)
    converted = to_tensorflow(model, polymorphic_shapes=[None, "(b, _)"])
    module.serve = tf.function(
        lambda x: converted(module.params, x)["y"], input_signature=[tf.TensorSpec([None, 3])]
    )
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    loaded.params["w"].assign(2 * PARAMS["w"])
    for x in (floats(1, 3), floats(5, 3)):
        assert_same(loaded.serve(x), model(PARAMS | {"w": 2 * PARAMS["w"]}, x)["y"])


def test_the_gradient_is_the_one_jax_defines():
    def loss(x, ids):
        return (x * jax.lax.stop_gradient(x))[ids].sum(), ids + 1

    x, ids = tf.Variable(floats(4)), np.array([0, 2, 2], np.int32)
    with tf.GradientTape(persistent=True) as tape:
        (y, _), (cut_off, _) = (to_tensorflow(loss, with_gradient=g)(x, ids) for g in (True, False))
    assert_same(tape.gradient(y, x), jax.grad(loss, has_aux=True)(x.numpy(), ids)[0])
    assert tape.gradient(cut_off, x) is None


def test_a_function_without_a_gradient_is_saved_and_fails_only_when_differentiated(tmp_path):
    fn = to_tensorflow(lambda x: jax.lax.while_loop(lambda y: y < 9, jnp.exp, x), enable_xla=False)
    module = tf.Module()
    module.serve = tf.function(fn, input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(module, tmp_path)
    assert tf.saved_model.load(tmp_path).serve(3.0).numpy() == pytest.approx(np.exp(3))
    with pytest.raises(tf.errors.InvalidArgumentError, match="has no gradient"):
        tf.function(lambda x: tf.gradients(fn(x), x))(tf.constant(3.0))


def test_typed_keys_come_and_go_as_their_words():
    key = jax.random.key(3)
    assert_same(to_tensorflow(jax.random.split)(key), jax.random.key_data(jax.random.split(key)))


def test_sizes_that_break_the_polymorphic_shapes_are_an_error():
    fn = to_tensorflow(lambda x: x.sum() / x.shape[0], ["(2*b,)"], ["b >= 2"])
    function = tf.function(fn, input_signature=[tf.TensorSpec([None])])
    assert function(tf.ones(6)) == 1
    for size in (5, 2):
        with pytest.raises(tf.errors.InvalidArgumentError, match="do not fit the polymorphic"):
            function(tf.ones(size))


def test_wrong_use_names_the_remedy():
    with pytest.raises(ValueError, match="use jax2tf"):
        to_tensorflow(jnp.sin, enable_xla=True)
    with pytest.raises(ValueError, match="does not match the 1 positional"):
        to_tensorflow(jnp.sin, ["b", "b"])(floats(2))
    with pytest.raises(ValueError, match="name its unknown dimensions in polymorphic_shapes"):
        tf.function(to_tensorflow(jnp.sin)).get_concrete_function(tf.TensorSpec([None]))


def test_without_tensorflow_the_call_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(UnavailableError, match=r"pip install .*\[tensorflow\]"):
        to_tensorflow(jnp.sin)


def test_a_scatter_of_any_length_adds_up_repeated_indices():
    def totals(x, ids):
        return jax.ops.segment_sum(x, ids, 4), jax.ops.segment_max(x, ids, 4)

    converted = to_tensorflow(totals, ["(n, _)", "(n,)"])
    specs = tf.TensorSpec([None, 2]), tf.TensorSpec([None], tf.int32)
    x, ids = np.arange(18, dtype=np.float32).reshape(9, 2), np.int32([2, 0, 2, 2, 7, 0, 2, 3, 2])
    found = tf.function(converted, input_signature=specs)(x, ids)
    np.testing.assert_array_equal(found, totals(x, ids))


def test_each_none_in_a_shape_is_its_own_size():
    mean = to_tensorflow(lambda x: x.sum() / x.size, ["(None, None)"])
    assert float(mean(tf.ones((2, 6)))) == 1
    with pytest.raises(ValueError, match="names b, which no shape has"):
        to_tensorflow(abs, ["(n,)"], ["b >= 2"])(tf.ones(3))
