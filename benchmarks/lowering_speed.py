"""Times lowered networks against the same networks written directly in TensorFlow.

    python -m benchmarks.lowering_speed

Both have the same weights and must give the same outputs. For LiteRT, the direct one goes through
`TFLiteConverter`.
They are timed in turns, on one thread, and the ratio is the median over the turns.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import flax.linen as nn
import jax
import numpy as np
import tensorflow as tf
from tabulate import tabulate

from benchmarks.measure import in_turns
from jaxcross.converters.exporters import saved_model
from jaxcross.converters.loaders import litert
from jaxcross.converters.program import Program
from jaxcross.converters.registry import new_converter

_CHANNELS = (32, 64, 128)
_WIDTH, _HEADS, _LENGTH = 256, 4, 128


class ConvNet(nn.Module):
    """Three stages of convolution, batch norm and pooling, then a classifier."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for channels in _CHANNELS:
            x = nn.relu(nn.Conv(channels, (3, 3))(x))
            x = nn.Conv(channels, (3, 3), use_bias=False)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=True)(x))
            x = nn.max_pool(x, (2, 2), (2, 2))
        return nn.Dense(10)(x.mean((1, 2)))


def direct_conv_net(variables: Any, x: Any) -> Any:
    """`ConvNet` in TensorFlow."""
    params = variables["params"]
    for stage in range(len(_CHANNELS)):
        first, second = params[f"Conv_{2 * stage}"], params[f"Conv_{2 * stage + 1}"]
        norm = params[f"BatchNorm_{stage}"] | variables["batch_stats"][f"BatchNorm_{stage}"]
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, first["kernel"], 1, "SAME"), first["bias"]))
        x = tf.nn.conv2d(x, second["kernel"], 1, "SAME")
        x, _, _ = tf.compat.v1.nn.fused_batch_norm(
            x, norm["scale"], norm["bias"], norm["mean"], norm["var"], 1e-5, is_training=False
        )
        x = tf.nn.max_pool2d(tf.nn.relu(x), 2, 2, "VALID")
    return _dense(params["Dense_0"], tf.reduce_mean(x, (1, 2)))


class TransformerBlock(nn.Module):
    """Self-attention and a GELU layer, each after a layer norm."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x += nn.MultiHeadDotProductAttention(_HEADS, name="attention")(nn.LayerNorm()(x))
        hidden = nn.gelu(nn.Dense(4 * _WIDTH)(nn.LayerNorm()(x)))
        return x + nn.Dense(_WIDTH)(hidden)


def _dense(layer: Any, rows: Any) -> Any:
    kernel = layer["kernel"].reshape(rows.shape[-1], -1)
    return tf.nn.bias_add(tf.matmul(rows, kernel), layer["bias"].ravel())


def _layer_norm(layer: Any, x: Any) -> Any:
    mean, variance = tf.nn.moments(x, [1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-6) * layer["scale"] + layer["bias"]


def direct_transformer_block(variables: Any, x: Any) -> Any:
    """`TransformerBlock` in TensorFlow."""
    params, depth = variables["params"], _WIDTH // _HEADS
    x = tf.reshape(x, (-1, _WIDTH))
    normed = _layer_norm(params["LayerNorm_0"], x)
    query, key, value = (
        tf.transpose(
            tf.reshape(_dense(params["attention"][name], normed), (-1, _LENGTH, _HEADS, depth)),
            (0, 2, 1, 3),
        )
        for name in ("query", "key", "value")
    )
    weights = tf.nn.softmax(tf.matmul(query * depth**-0.5, key, transpose_b=True))
    mixed = tf.reshape(tf.transpose(tf.matmul(weights, value), (0, 2, 1, 3)), (-1, _WIDTH))
    x += _dense(params["attention"]["out"], mixed)
    hidden = _dense(params["Dense_0"], _layer_norm(params["LayerNorm_1"], x))
    x += _dense(params["Dense_1"], tf.nn.gelu(hidden, approximate=True))
    return tf.reshape(x, (-1, _LENGTH, _WIDTH))


@dataclass(frozen=True)
class Network:
    """One network, written twice."""

    name: str
    module: nn.Module
    direct: Callable[[Any, Any], Any]
    shape: tuple[int, ...]


NETWORKS = (
    Network("conv net", ConvNet(), direct_conv_net, (4, 64, 64, 3)),
    Network(
        "transformer block", TransformerBlock(), direct_transformer_block, (4, _LENGTH, _WIDTH)
    ),
)


def _variables(network: Network, x: Any) -> Any:
    rng = np.random.default_rng(0)

    def fill(leaf: jax.ShapeDtypeStruct) -> Any:
        if leaf.ndim == 1:  # Positive, since some are variances.
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        return (rng.normal(size=leaf.shape) * 0.05).astype(np.float32)

    return jax.tree.map(fill, jax.eval_shape(network.module.init, jax.random.key(0), x))


def _directly(fn: Callable[[Any], Any], x: Any, target: str, folder: Path) -> Path:
    saved_model.save(lambda x: [fn(x)], [tf.TensorSpec(x.shape, name="input_0")], folder)
    if target == "litert":
        content = tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()
        (folder / litert.MODEL_FILE).write_bytes(content)
    return folder


def measure(network: Network, target: str, turns: int) -> list[str]:
    """One row of the table."""
    x = np.random.default_rng(1).normal(size=network.shape).astype(np.float32)
    variables = _variables(network, x)
    spec = jax.ShapeDtypeStruct(x.shape, x.dtype)
    program = Program("", lambda _, x: [network.module.apply(variables, x)], [], [spec])
    converter = new_converter(target)
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        converter.convert(program, Path(first))
        folders = (
            Path(first),
            _directly(partial(network.direct, variables), x, target, Path(second)),
        )
        ours, direct = (partial(converter.load(folder), [x]) for folder in folders)
    (expected,) = direct()
    np.testing.assert_allclose(ours()[0], expected, rtol=1e-3, atol=1e-4 * abs(expected).max())
    return [network.name, target, *in_turns(ours, direct, turns)]


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100, help="default: %(default)s")
    turns = parser.parse_args().turns
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    rows = [measure(n, target, turns) for n in NETWORKS for target in ("tensorflow", "litert")]
    headers = ["Network", "Target", "Lowered (ms)", "Direct (ms)", "Ratio"]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
