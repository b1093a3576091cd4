"""Graphs that tensorflowjs's own passes get wrong, written in TensorFlow and run in Node."""

import json

import numpy as np
import pytest
import tensorflow as tf

from jaxcross.converters.lowered import Dtypes, Lowered
from jaxcross.converters.tfjs import graph_model
from tests.converters.programs import floats, started

X, W, B = floats(4, 4), floats(4, 4, seed=1), floats(4, seed=2)


def dense(x):
    return tf.nn.bias_add(x @ W, B)


def depthwise(x):
    image = tf.reshape(x, (1, 2, 2, 4))
    return tf.nn.bias_add(tf.nn.depthwise_conv2d(image, floats(3, 3, 4, 1), [1] * 4, "SAME"), B)


def used_twice(x):
    y = depthwise(x)
    return tf.nn.relu(y) + y


def in_loop(body):
    return lambda x: tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, body(x)), (0, x))[1]


def named_alike(x):
    return tf.multiply(x, tf.constant(B, name="scale"), name="scaled") + 1


CASES = {
    "dense": (lambda x: tf.nn.relu(dense(x)), ["_FusedMatMul"], "Relu"),
    "depthwise": (lambda x: tf.nn.relu6(depthwise(x)), ["FusedDepthwiseConv2dNative"], "Relu6"),
    "two activations": (lambda x: tf.nn.relu6(tf.nn.relu(9 * dense(x))), ["_FusedMatMul"], ""),
    "tanh": (lambda x: tf.tanh(dense(x)), ["_FusedMatMul", "Tanh"], "BiasAdd"),
    "residual": (lambda x: x @ W + x, ["MatMul", "AddV2"], "_FusedMatMul"),
    "result used twice": (used_twice, ["FusedDepthwiseConv2dNative", "Relu"], "BiasAdd"),
    "dense in a loop": (in_loop(lambda x: tf.nn.relu(dense(x))), ["_FusedMatMul"], "Relu"),
    "second output in a loop": (in_loop(lambda x: tf.cast(tf.math.top_k(x, 4)[1], "float32")),),
    "names with one start in a loop": (in_loop(named_alike),),
    "dead op that TF.js lacks": (lambda x: [tf.math.lgamma(x), -x][1],),
}


def write(fn, folder):
    dtypes = Dtypes("tfjs", ["float32"], ["float32"], {})
    graph_model.write(Lowered(lambda x: [fn(x)], [tf.TensorSpec((4, 4))], [], dtypes), folder)


@pytest.mark.parametrize("name", CASES)
def test_runs_on_wasm_as_in_tensorflow(name, tmp_path):
    fn, present, absent = (*CASES[name], [], "")[:3]
    converter = started("jax2tfjs", backend="wasm")
    write(fn, tmp_path)
    (found,) = converter.load(tmp_path)([X])
    converter.close()
    np.testing.assert_allclose(found, fn(tf.constant(X)), rtol=1e-5, atol=1e-5)
    graph = json.dumps(json.loads((tmp_path / "model.json").read_text())["modelTopology"])
    assert [op for op in (*present, absent) if f'"op": "{op}"' in graph] == present


def test_an_op_that_tfjs_lacks_is_named(tmp_path):
    started("jax2tfjs")
    with pytest.raises(ValueError, match=r"has no op for: Lgamma$"):
        write(tf.math.lgamma, tmp_path)
