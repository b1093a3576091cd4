"""A node's source names the user's line, and the line in a library that made the op."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

import jaxcross
from jaxcross.converters.exporters.litert.target import TARGET
from jaxcross.converters.lowering.tracing import lower_jaxpr
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.jaxprs.sources import source_line
from tests.converters.lowering.support import floats

HERE = r"test_source\.py:\d+"


def lines(harness):
    """By op, the source line of its last node."""
    model = FlatModel.of(harness)
    traced = jax.make_jaxpr(lambda *xs: model.apply(model.weights, *xs))(*model.inputs)
    return {node.op.name: node.source.line for node in lower_jaxpr(traced, TARGET).block.walk()}


def test_a_librarys_line_follows_the_users_only_where_the_library_made_the_op():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.sin(nn.Dense(3, use_bias=False)(x))

    variables = {"params": {"Dense_0": {"kernel": floats(4, 3)}}}
    found = lines(jaxcross.ModelHarness.from_linen(Net(), variables, [floats(2, 4)]))
    assert re.fullmatch(rf"{HERE} via flax/linen/linear\.py:\d+", found["matmul"])
    assert re.fullmatch(HERE, found["sin"])


@pytest.mark.slow
def test_a_keras_op_has_its_layers_line_and_none_of_jaxcrosss():
    import keras

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    found = lines(jaxcross.ModelHarness.from_keras(model, [floats(2, 4)]))
    assert re.fullmatch(rf"{HERE} via keras/src/layers/core/dense\.py:\d+", found["matmul"])


def test_the_harness_names_the_same_lines_as_the_lowering():
    traced = jax.make_jaxpr(lambda x: nn.pooling.max_pool(x, (2,)))(floats(1, 4, 2))
    assert re.fullmatch(rf".*{HERE} via flax/linen/pooling\.py:\d+", source_line(traced.eqns[-1:]))
