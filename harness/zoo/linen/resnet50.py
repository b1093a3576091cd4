"""ResNet-50 (v1.5) at its true depth and widths, in inference mode."""

import flax.linen as nn
import jax

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.pooling import max_pool
from jaxcross.harness.zoo.weights import random_images, with_random_weights


def _conv_norm(x: jax.Array, features: int, size: int, stride: int = 1) -> jax.Array:
    # With SAME padding, JAX cannot prove that a block and its shortcut have one symbolic size.
    x = nn.Conv(features, (size, size), stride, padding=size // 2, use_bias=False)(x)
    normalised: jax.Array = nn.BatchNorm(use_running_average=True)(x)
    return normalised


class Bottleneck(nn.Module):
    """Three convolutions beside a shortcut."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        features = 4 * self.width
        y = nn.relu(_conv_norm(x, self.width, 1))
        y = nn.relu(_conv_norm(y, self.width, 3, self.stride))
        y = _conv_norm(y, features, 1)
        if x.shape[-1] != features:
            x = _conv_norm(x, features, 1, self.stride)
        return nn.relu(x + y)


class ResNet50(nn.Module):
    """Maps images to the logits of 1,000 classes."""

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = nn.relu(_conv_norm(images, 64, 7, 2))
        x = max_pool(x, (3, 3), (2, 2), padding="SAME")
        for stage, blocks in enumerate((3, 4, 6, 3)):
            for block in range(blocks):
                x = Bottleneck(64 * 2**stage, stride=2 if stage > 0 and block == 0 else 1)(x)
        return nn.Dense(1000)(x.mean(axis=(1, 2)))


def build() -> ModelHarness:
    # 48 shrinks to 24, 12, 6, 3 and 2, so strides meet both even and odd sizes.
    return with_random_weights(ResNet50(), [random_images(2, 48, 48, 3, low=-2, high=2)])
