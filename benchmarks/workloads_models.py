"""Twelve workloads of a real size whose time is not that of one large matrix product."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Workload = tuple[Callable[..., Any], list[Any]]  # A function and its inputs.
WORKLOADS: dict[str, Callable[[], Workload]] = {}


def _workload(build: Callable[..., Workload]) -> Callable[..., Workload]:
    WORKLOADS[build.__name__] = build
    return build


def _normal(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def _weights(*shape: int, seed: int = 1) -> Any:
    return _normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[:-1]) + 8))


def _bound(module: nn.Module, x: Any) -> Workload:
    """A Flax module with drawn weights, since zero biases and unit scales could be left out."""
    leaves, tree = jax.tree.flatten(jax.eval_shape(module.init, jax.random.key(0), x))
    variables = tree.unflatten([_weights(*leaf.shape, seed=n) for n, leaf in enumerate(leaves)])
    return (lambda x: module.apply(variables, x)), [x]


@_workload
def policy() -> Workload:
    """One step of a robot's controller."""
    hidden = [layer for width in (512, 256, 128) for layer in (nn.Dense(width), nn.elu)]
    return _bound(nn.Sequential([*hidden, nn.Dense(12), nn.tanh]), _normal(1, 48))


@_workload
def lstm() -> Workload:
    """An LSTM over two seconds of speech features."""
    return _bound(nn.RNN(nn.OptimizedLSTMCell(128)), _normal(1, 200, 80))


class _UNetLevel(nn.Module):
    @nn.compact
    def __call__(self, image: Any) -> Any:
        def block(x: Any, channels: int, stride: int) -> Any:
            return nn.swish(nn.GroupNorm(num_groups=8)(nn.Conv(channels, (3, 3), stride)(x)))

        fine = block(image, 32, 1)
        coarse = block(fine, 64, 2)
        learned = nn.ConvTranspose(64, (4, 4), strides=(2, 2))(coarse)
        restored = learned + jax.image.resize(coarse, learned.shape, "bilinear")
        return nn.Conv(3, (1, 1))(jnp.concatenate([fine, restored], axis=-1))


@_workload
def denoiser() -> Workload:
    """One level of a diffusion model's U-Net."""
    return _bound(_UNetLevel(), _normal(1, 64, 64, 3))


@_workload
def mel() -> Workload:
    """The log-mel spectrogram of five seconds at 16 kHz."""
    filters = np.abs(_weights(201, 80))

    def spectrogram(samples: Any) -> Any:
        starts = jnp.arange(0, len(samples) - 400 + 1, 160)
        frames = samples[starts[:, None] + jnp.arange(400)[None, :]]
        power = jnp.square(jnp.abs(jnp.fft.rfft(frames * jnp.hanning(400))))
        return jnp.log(power @ filters + 1e-3)

    return spectrogram, [_normal(80_000)]


@_workload
def messages() -> Workload:
    """One round of message passing on a graph of 2,000 nodes and 20,000 edges."""
    weights = _weights(64, 64)

    def gathered(features: Any, sources: Any, targets: Any) -> Any:
        sent = jnp.tanh(features @ weights)[sources]
        return jax.ops.segment_sum(sent, targets, num_segments=features.shape[0])

    edges = np.random.default_rng(0).integers(0, 2000, (2, 20_000), np.int32)
    return gathered, [_normal(2000, 64), *edges]


@_workload
def selective_scan() -> Workload:
    """The linear recurrence of a state-space model, as a parallel scan."""

    def combine(earlier: Any, later: Any) -> Any:
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    def states(gates: Any, inputs: Any) -> Any:
        return lax.associative_scan(combine, (nn.sigmoid(gates), inputs))[1]

    return states, [_normal(512, 512), _normal(512, 512, seed=1)]


@_workload
def noise() -> Workload:
    """Gaussian noise on a latent image."""

    def noised(key: Any, latent: Any) -> Any:
        return latent + jax.random.normal(key, latent.shape)

    return noised, [np.asarray(jax.random.PRNGKey(0)), _normal(64, 64, 16)]


@_workload
def nucleus() -> Workload:
    """Top-p sampling from a vocabulary of 32,000."""

    def sample(key: Any, logits: Any) -> Any:
        descending = jnp.flip(jnp.sort(logits))
        kept = jnp.sum(jnp.cumsum(nn.softmax(descending)) < 0.9)
        return jax.random.categorical(key, jnp.where(logits < descending[kept], -jnp.inf, logits))

    return sample, [np.asarray(jax.random.PRNGKey(0)), 3 * _normal(32_000)]


@_workload
def photo() -> Workload:
    """A camera's frame, scaled down for a classifier."""

    def prepared(pixels: Any) -> Any:
        return jax.image.resize(pixels.astype(jnp.float32) / 255, (224, 224, 3), "bilinear")

    return prepared, [np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)]


@_workload
def experts() -> Workload:
    """A mixture of 16 experts, each token going to one."""
    gate, matrices = _weights(256, 16), 4 * _weights(16, 256, 256)

    def routed(tokens: Any) -> Any:
        expert = jnp.argmax(tokens @ gate, axis=-1)
        by_expert = jnp.argsort(expert)
        outputs = lax.ragged_dot(tokens[by_expert], matrices, jnp.bincount(expert, length=16))
        return outputs[jnp.argsort(by_expert)]

    return routed, [_normal(128, 256)]


@_workload
def long_scan(steps: int = 3200) -> Workload:
    """A plain RNN, which keeps every state."""
    weights = _weights(128, 128) / 2

    def step(state: Any, x: Any) -> Any:
        state = jnp.tanh(state @ weights + x)
        return state, state

    return (lambda xs: lax.scan(step, xs[0], xs)[1]), [_normal(steps, 128)]


@_workload
def solve() -> Workload:
    """A ridge regression's 32 normal equations."""

    def solution(design: Any, target: Any) -> Any:
        return jnp.linalg.solve(design @ design.T + 32 * jnp.eye(32), target)

    return solution, [_normal(32, 32), _normal(32)]
