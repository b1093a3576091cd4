"""ResNet-18 as timm trained it on ImageNet (recipe A1)."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
from numpy.typing import NDArray

from jaxcross.harness.models import metrics
from jaxcross.harness.models.model import Dims, ModelHarness
from jaxcross.harness.zoo.pooling import max_pool
from jaxcross.harness.zoo.pretrained import hub

REPOSITORY = "timm/resnet18.a1_in1k"
SIZE = 224
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _conv_norm(x: jax.Array, conv: str, norm: str, width: int, size: int, stride: int) -> jax.Array:
    x = nn.Conv(width, (size, size), stride, size // 2, use_bias=False, name=conv)(x)
    normalised: jax.Array = nn.BatchNorm(use_running_average=True, name=norm)(x)
    return normalised


class BasicBlock(nn.Module):
    """Two convolutions beside a shortcut."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = nn.relu(_conv_norm(x, "conv1", "bn1", self.width, 3, self.stride))
        y = _conv_norm(y, "conv2", "bn2", self.width, 3, 1)
        if self.stride > 1:
            x = _conv_norm(x, "downsample.0", "downsample.1", self.width, 1, self.stride)
        return nn.relu(x + y)


class ResNet18(nn.Module):
    """Maps normalised images, channels last, to the logits of ImageNet's classes."""

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = nn.relu(_conv_norm(images, "conv1", "bn1", 64, 7, 2))
        x = max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, width in enumerate((64, 128, 256, 512), 1):
            x = BasicBlock(width, 1 if stage == 1 else 2, name=f"layer{stage}.0")(x)
            x = BasicBlock(width, 1, name=f"layer{stage}.1")(x)
        return nn.Dense(1000, name="fc")(x.mean(axis=(1, 2)))


def _photo() -> NDArray[np.float32]:
    """Matplotlib's portrait of Grace Hopper, at half size and normalised."""
    from matplotlib import cbook, image

    pixels = image.imread(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) / 255
    height, width, _ = pixels.shape
    halved = pixels.reshape(height // 2, 2, width // 2, 2, 3).mean(axis=(1, 3))
    return np.asarray((halved - MEAN) / DEVIATION, np.float32)


def build() -> ModelHarness:
    photo = _photo()

    def sample(rng: np.random.Generator, dims: Dims) -> list[Any]:
        corners = rng.integers(np.array(photo.shape[:2]) - SIZE, size=(dims.shapes[0][0], 2))
        return [np.stack([photo[top : top + SIZE, left : left + SIZE] for top, left in corners])]

    inputs = sample(np.random.default_rng(0), Dims({}, [(2, SIZE, SIZE, 3)]))
    variables = hub.load_variables(REPOSITORY, ResNet18(), inputs)
    metric = metrics.top1_agreement(max_drop=0.1, samples=300)
    return ModelHarness(ResNet18().apply, variables, inputs, sample=sample, metric=metric)
