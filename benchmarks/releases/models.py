"""Small models for what the zoo lacks, each of which some release once refused or got wrong."""

from __future__ import annotations

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models.example import Example
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.models.stateful.harness import EntryPoint, StatefulHarness
from jaxcross.harness.zoo.ops.cases import floats
from jaxcross.harness.zoo.weights import random_weights, with_random_weights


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


def long_strides() -> ModelHarness:
    """SAME windows whose stride is longer than they are, as in a ResNet's shortcut."""
    shapes = (1, 1, 16, 16), (1, 3, 16, 16), (3, 1, 1, 16), (2, 2, 16, 16)
    steps = (2, 2), (2, 1), (2, 2), (3, 3)

    def apply(weights: list[jax.Array], x: jax.Array) -> list[jax.Array]:
        layout = "NHWC", "HWIO", "NHWC"
        found = [
            jax.lax.conv_general_dilated(x, w, step, "SAME", None, None, layout, 16 // w.shape[2])
            for w, step in zip(weights, steps, strict=True)
        ]
        found += (pool(x, (3, 1), (2, 2), "SAME") for pool in (nn.avg_pool, nn.max_pool))
        return [*found, jax.lax.conv_transpose(x, weights[3], (3, 3), "SAME")]

    return ModelHarness(apply, [floats(*shape) / 4 for shape in shapes], [floats(2, 6, 6, 16)])


def resized_loop() -> ModelHarness:
    """A loop whose carry has a symbolic size, which changes from call to call."""

    def apply(_: None, x: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, x.shape[0], lambda _, y: y / 2 + x, x)

    return ModelHarness(apply, None, [floats(5, 4)])


def wide_scatter() -> ModelHarness:
    """Enough wide rows that ONNX combines them by gathering, with many for one result."""
    ids = np.random.default_rng(0).zipf(1.5, 600).astype(np.int32) % 90
    return ModelHarness(
        lambda _, x: jax.ops.segment_sum(x, ids[np.argsort(ids % 7)], 90), None, [floats(600, 32)]
    )


def long_cache() -> StatefulHarness:
    """Attention to a cache that is long enough for LiteRT to read only the part in use."""
    attention, x = nn.MultiHeadDotProductAttention(2, decode=True), floats(1, 128, 32)
    shapes = jax.eval_shape(lambda: attention.init(jax.random.key(0), x))
    cache = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes["cache"])
    variables = {"params": random_weights(shapes["params"]), "cache": cache}

    def scenario(model: Any, rng: np.random.Generator) -> None:
        for token in rng.normal(size=(66, 1, 1, 32)).astype(np.float32):
            model.step(token)

    entries = {"step": EntryPoint("__call__", [x[:, :1]])}
    return StatefulHarness.from_linen(attention, variables, entries, scenario=scenario)


def resized_branch() -> ModelHarness:
    """The same for the branches of a condition."""

    def apply(_: None, x: jax.Array) -> jax.Array:
        return jax.lax.cond(x[0, 0] > 0, lambda: x / 2 + x * x, lambda: x * x - x)

    return ModelHarness(apply, None, [floats(5, 4)])


EXAMPLES = [
    Example("old/biased_dense", biased_dense),
    Example("old/padded_pools", padded_pools),
    Example("old/lowest_level", lowest_level),
    Example("old/long_strides", long_strides, [["(_, h, w, _)"]]),
    Example("old/resized_loop", resized_loop, [["(b, _)"]]),
    Example("old/resized_branch", resized_branch, [["(b, _)"]]),
    Example("old/wide_scatter", wide_scatter),
    Example("old/long_cache", long_cache),
]
