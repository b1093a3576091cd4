"""A small ConvNeXt in Flax NNX, with batch statistics and dropout so that eval mode matters."""

import dataclasses

import jax
from flax import nnx

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.weights import random_images, random_weights

FEATURES = 24


class ConvNextBlock(nnx.Module):
    """A depthwise convolution and an MLP, beside a shortcut."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.mix = nnx.Conv(FEATURES, FEATURES, (7, 7), feature_group_count=FEATURES, rngs=rngs)
        self.norm = nnx.LayerNorm(FEATURES, rngs=rngs)
        self.expand = nnx.Linear(FEATURES, 4 * FEATURES, rngs=rngs)
        self.project = nnx.Linear(4 * FEATURES, FEATURES, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return x + self.project(nnx.gelu(self.expand(self.norm(self.mix(x)))))


class ConvNext(nnx.Module):
    """Maps images to the logits of ten classes."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.patches = nnx.Conv(3, FEATURES, (4, 4), strides=4, rngs=rngs)
        self.norm = nnx.BatchNorm(FEATURES, rngs=rngs)
        self.blocks = nnx.Sequential(ConvNextBlock(rngs), ConvNextBlock(rngs))
        self.dropout = nnx.Dropout(0.2)
        self.head = nnx.Linear(FEATURES, 10, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        x = self.blocks(self.norm(self.patches(images)))
        return self.head(self.dropout(x.mean(axis=(1, 2))))


def build() -> ModelHarness:
    shapes = nnx.eval_shape(lambda: ConvNext(nnx.Rngs(0)))
    model = ModelHarness.from_nnx(shapes, [random_images(2, 32, 32, 3, low=-2, high=2)])
    return dataclasses.replace(model, variables=random_weights(model.variables))
