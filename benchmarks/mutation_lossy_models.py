"""Small models in pairs that compute one function, of which quantising ruins only one.

Both have a dense layer, `x @ W`. The fragile one spells it `[x, x] @ [A + W; -A]` with a huge `A`,
so that rounding its weights in any precision leaves more noise than signal. A head follows, and
may hide that.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxcross
from jaxcross import metrics

ROWS, FEATURES = 16, 64
_RNG = np.random.default_rng(0)
_LAYER, _OTHER, _HUGE = (_RNG.normal(size=(3, FEATURES, FEATURES)) / 8).astype(np.float32)
_TEMPLATE = (100 * _RNG.normal(size=(8, 8))).astype(np.float32)
_BIASES = np.linspace(-5, 1, FEATURES, dtype=np.float32)
_STATE = np.zeros((ROWS, FEATURES), np.float32)


@dataclasses.dataclass(frozen=True)
class Head:
    """What follows the layer.

    Attributes:
        fn: Gets the input `x`, the layer's result `y`, and that of a sturdy layer, `z`.
    """

    fn: Callable[[Any, Any, Any], Any]
    metric: jaxcross.Metric | None = None


def _beside(first: Any, second: Any) -> Any:
    return jnp.concatenate([first, second], -1)


def _squared_error(outputs: Any, reference: Any) -> Any:
    return -np.square(outputs["z"] - reference["z"]).mean(-1) + 0 * len(outputs["y"])


_COSINE = metrics.cosine(0.05)
HEADS = {
    "bare": Head(lambda x, y, z: y),
    "offset": Head(lambda x, y, z: 288 + 5 * y[:, :1]),
    "huge offset": Head(lambda x, y, z: 1e5 + 100 * y[:, 0]),
    "offset by channel": Head(lambda x, y, z: y[:, :5] + np.float32([320, 240, 100, 100, 0])),
    "offset by position": Head(lambda x, y, z: y.reshape(-1, 8, 8) + _TEMPLATE),
    "offset and padding": Head(lambda x, y, z: jnp.where(x > 0, 288 + y, 0)),
    "offset by row": Head(lambda x, y, z: y + 1000 * x[:, :1]),
    "log_softmax": Head(lambda x, y, z: jax.nn.log_softmax(y)),
    "flat softmax": Head(lambda x, y, z: jax.nn.softmax(jnp.tanh(y) / 50)),
    "softmax with rare classes": Head(lambda x, y, z: jax.nn.softmax(y + 3 * _BIASES)),
    "masked logits": Head(lambda x, y, z: jnp.where(x > -1, y + 30, -1e9)),
    "flat sigmoid": Head(lambda x, y, z: jax.nn.sigmoid(3 + jnp.tanh(y) / 10)),
    "saturated sigmoids": Head(lambda x, y, z: jax.nn.sigmoid(2 * y + 4 * _BIASES)),
    "dead ReLU channels": Head(lambda x, y, z: jax.nn.relu(y + _BIASES)),
    "small channel": Head(lambda x, y, z: _beside(300 * z, jnp.tanh(y[:, :1]) / 100)),
    "small, skewed channel": Head(
        lambda x, y, z: _beside(300 * z, jax.nn.sigmoid(2 * y[:, :1] - 5))
    ),
    "small channel, first": Head(
        lambda x, y, z: jnp.stack([1000 * z, jnp.tanh(y)], 1).reshape(-1, 2, 8, 8)
    ),
    "nearly constant channels": Head(lambda x, y, z: _beside(y, 1 + 1e-6 * z[:, :4])),
    "second output": Head(lambda x, y, z: (100 * z, 50 + jnp.tanh(y[:, :1]))),
    "residual": Head(lambda x, y, z: x + jnp.tanh(y) / 500),
    "class": Head(lambda x, y, z: y[:, :4].argmax(-1)),
    "sparse mask": Head(lambda x, y, z: (y > 0) & (x > 1.5)),
    "cosine": Head(lambda x, y, z: y, _COSINE),
    "cosine of an offset": Head(lambda x, y, z: 50 + jnp.tanh(y), _COSINE),
    "agreement of one logit": Head(lambda x, y, z: y[:, :1], metrics.top1_agreement(0.15)),
    "agreement of a vector of sigmoids": Head(
        lambda x, y, z: jax.nn.sigmoid(y[:, 0]), metrics.top1_agreement(0.15)
    ),
    "KL of probabilities": Head(lambda x, y, z: jax.nn.softmax(y), metrics.kl_divergence(0.02)),
    "metric on another head": Head(
        lambda x, y, z: {"z": z, "y": 9 + y[:, :1]}, metrics.cosine(0.05, "z")
    ),
    "metric on other channels": Head(
        lambda x, y, z: _beside(z, jnp.tanh(y[:, :1])), metrics.cosine(0.05, lambda o: o[:, :-1])
    ),
    "own metric on another head": Head(
        lambda x, y, z: {"z": z, "y": y}, jaxcross.Metric(_squared_error, 0.05)
    ),
}


def _rows(rng: np.random.Generator) -> Any:
    return rng.normal(size=(ROWS, FEATURES)).astype(np.float32)


def harness(head: Head, is_fragile: bool, has_state: bool) -> Any:
    """A model with inputs of its own. With state, the layer reads a running mean of them."""
    cancelling = np.concatenate([1e4 * _HUGE + _LAYER, -1e4 * _HUGE])
    weights = {"y": cancelling if is_fragile else _LAYER, "z": _OTHER}

    def apply(weights: Any, x: Any) -> Any:
        return head.fn(x, (_beside(x, x) if is_fragile else x) @ weights["y"], x @ weights["z"])

    def step(weights: Any, mean: Any, x: Any) -> Any:
        return 0.9 * mean + 0.1 * x, apply(weights, x + mean / 1000)

    def scenario(model: Any, rng: np.random.Generator) -> None:
        for _ in range(8):
            model.step(_rows(rng))

    example = [_rows(np.random.default_rng(1))]
    if has_state:
        entries = {"step": jaxcross.EntryPoint(step, example)}
        return jaxcross.StatefulHarness(weights, _STATE, entries, scenario, metric=head.metric)
    return jaxcross.ModelHarness(
        apply, weights, example, sample=lambda rng, dims: [_rows(rng)], metric=head.metric
    )
