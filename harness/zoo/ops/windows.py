"""Convolutions, pooling and resizing."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo import pooling
from jaxcross.harness.zoo.ops.cases import case, floats
from jaxcross.harness.zoo.weights import with_random_weights


def conv1d_causal() -> ModelHarness:
    layer = nn.Conv(4, (3,), kernel_dilation=2, padding="CAUSAL")
    return with_random_weights(layer, [floats(2, 10, 3)])


def conv3d() -> ModelHarness:
    return with_random_weights(nn.Conv(4, (2, 3, 3), (1, 2, 2)), [floats(1, 4, 6, 7, 2)])


def conv_channels_first() -> ModelHarness:
    """Also pads each side differently, and takes its kernel as an input."""
    return case(
        lambda x, kernel: lax.conv_general_dilated(x, kernel, (2, 1), ((0, 2), (1, 0))),
        floats(2, 3, 7, 6),
        floats(4, 3, 3, 2),
    )


def conv_dilated_between_plain() -> ModelHarness:
    """TensorFlow may write the middle one as space-to-batch, which converters then fuse."""
    dilated = nn.Conv(4, (3, 3), kernel_dilation=2)
    net = nn.Sequential([nn.Conv(4, (3, 3)), nn.relu, dilated, nn.relu, nn.Conv(2, (3, 3))])
    return with_random_weights(net, [floats(2, 9, 8, 3)])


def conv_depthwise() -> ModelHarness:
    """Two outputs for each channel, so that their order matters."""
    return with_random_weights(nn.Conv(6, (3, 3), 2, feature_group_count=3), [floats(2, 8, 7, 3)])


def conv_grouped() -> ModelHarness:
    return with_random_weights(nn.Conv(6, (3, 3), feature_group_count=2), [floats(2, 6, 6, 4)])


def conv_transpose() -> ModelHarness:
    return with_random_weights(nn.ConvTranspose(4, (3, 4), (2, 2)), [floats(2, 4, 5, 3)])


def conv_grad() -> ModelHarness:
    def loss(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return jnp.sum(lax.conv(x, kernel, (2, 2), "SAME") ** 2)

    return case(jax.grad(loss, argnums=(0, 1)), floats(2, 3, 6, 7), floats(4, 3, 3, 3))


def avg_pool_same() -> ModelHarness:
    """At the borders Flax counts the padding by default, and TensorFlow's AvgPool never does."""

    def fn(x: jax.Array) -> Any:
        return [pooling.avg_pool(x, (3, 3), (2, 2), "SAME", counted) for counted in (True, False)]

    return case(fn, floats(2, 7, 6, 3))


def max_pool() -> ModelHarness:
    """Every value is negative, so padding with zeros would show."""
    return case(
        lambda x: pooling.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))),
        floats(2, 8, 7, 3, low=-2, high=-1),
    )


def max_pool_grad() -> ModelHarness:
    """The windows overlap, so one element can win several."""
    return case(
        jax.grad(lambda x: jnp.sum(pooling.max_pool(x, (3, 3), (2, 2), "SAME") ** 2)),
        floats(2, 7, 6, 3),
    )


def resize() -> ModelHarness:
    return case(
        lambda x: [jax.image.resize(x, (1, 9, 4, 2), method) for method in ("nearest", "bilinear")],
        floats(1, 5, 6, 2),
    )
