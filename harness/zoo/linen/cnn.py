"""An MNIST classifier."""

import flax.linen as nn
import jax

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.pooling import avg_pool
from jaxcross.harness.zoo.weights import RELU_GAIN, random_images, with_random_weights


class Cnn(nn.Module):
    """Two convolutions with average pooling, then two dense layers."""

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = images
        for features in (32, 64):
            x = nn.relu(nn.Conv(features, (3, 3))(x))
            # SAME padding and the mean below let the net take images of any size, even 1 by 1.
            x = avg_pool(x, (2, 2), (2, 2), padding="SAME")
        x = nn.relu(nn.Dense(256)(x.mean(axis=(1, 2))))
        return nn.Dense(10)(x)


def build() -> ModelHarness:
    return with_random_weights(Cnn(), [random_images(2, 28, 28, 1, low=-1)], RELU_GAIN)
