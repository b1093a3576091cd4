"""Small models for what the zoo lacks, each of which some release once refused or got wrong."""

from __future__ import annotations

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models.example import Example
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.ops.cases import floats
from jaxcross.harness.zoo.weights import with_random_weights


def biased_dense() -> ModelHarness:
    """The weights' sizes differ by block and by output, so that a scale out of place shows."""
    sizes = np.exp(2 * floats(4, 96)).repeat(32, 0)
    weights = [sizes * floats(128, 96), floats(96)]
    return ModelHarness(lambda w, x: nn.relu(x @ w[0] + w[1]), weights, [floats(4, 128)])


def padded_pools() -> ModelHarness:
    """ONNX Runtime folds a border of zeros into the pool after it."""

    def pools(x: jax.Array) -> list[jax.Array]:
        return [
            pool(jnp.pad(y, ((0, 0), (width, extra), (width, width), (0, 0))), (2, 2), (2, 2))
            for extra, pool in enumerate((nn.avg_pool, nn.max_pool))
            for y, width in ((x, 1), (x, 2), (nn.relu(x), 3))
        ]

    return with_random_weights(nn.Sequential([nn.Conv(8, (3, 3)), pools]), [floats(1, 8, 8, 3)])


def lowest_level() -> ModelHarness:
    """Weights that were trained on a grid from -128 to 127, with many at its ends."""
    rng = np.random.default_rng(0)
    shapes = (3, 3, 16, 16), (256, 32)
    weights = [np.float32(rng.integers(-200, 200, s).clip(-128, 127) / 1024) for s in shapes]

    def apply(weights: list[jax.Array], x: jax.Array) -> jax.Array:
        layout = "NHWC", "HWIO", "NHWC"
        y = jax.lax.conv_general_dilated(x, weights[0], (1, 1), "SAME", dimension_numbers=layout)
        return y.reshape(len(y), -1) @ weights[1]

    return ModelHarness(apply, weights, [floats(4, 4, 4, 16)])


EXAMPLES = [
    Example(f"old/{build.__name__}", build) for build in (biased_dense, padded_pools, lowest_level)
]
