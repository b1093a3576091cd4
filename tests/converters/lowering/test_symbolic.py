"""One artifact with symbolic dimensions, run at several sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.converters.lowering.support import COLUMNS, difference, floats, run_converted, run_jax

KERNEL = floats(3, 2, 2)
LAYOUT = ("NWC", "WIO", "NWC")


def _pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 1), (1, 2, 1), "SAME")


def _conv(x):
    return lax.conv_general_dilated(x, KERNEL, (2,), "SAME", dimension_numbers=LAYOUT)


def _causal_attention(x):
    heads = x[..., None, :]
    return jax.nn.dot_product_attention(heads, heads, heads, is_causal=True)


FUNCTIONS = {
    "sizes as values": lambda x: x.reshape(-1, 2).sum(0) / (x.shape[1] // 2 + x.shape[0] % 3),
    "slices": lambda x: jnp.concatenate([x[:, 1:], x[:, ::2], x[:, -1:], x[::-1]], 1),
    "shift": lambda x: jnp.pad(x, ((0, 0), (1, 0), (0, 0)))[:, :-1].at[:, 0].add(1),
    "convolution": lambda x: _conv(_pool(_conv(x))),
    "gradient": jax.grad(lambda x: _pool(x * x).sum()),
    "transposed": lambda x: _conv(lax.conv_transpose(x, KERNEL, (2,), "SAME")),
    "whole window": lambda x: lax.reduce_window(
        x, 0.0, lax.add, (1, x.shape[1], 1), (1, 1, 1), "VALID"
    ),
    "broadcast": lambda x: _conv(jnp.broadcast_to(x[:, :1], x.shape)),
    "attention": _causal_attention,
    "sort": lambda x: jnp.take_along_axis(x, jnp.argsort(x, 1), 1),
    "scatter": lambda x: x.at[:, x[0, :, 0].argmax() + jnp.arange(x.shape[1]) // 2].max(-x),
    "cumulative": lambda x: lax.cummax(x, 1, reverse=True),
    "scan": lambda x: lax.scan(
        lambda h, r: (h * 0.5 + r, h), x[:, 0], x.swapaxes(0, 1), reverse=True
    )[1],
}


def _all(x):
    return [fn(x) for fn in FUNCTIONS.values()]


@pytest.fixture(scope="module")
def trials():
    inputs = [[floats(1, 1, 2)], [floats(3, 6, 2)], [floats(2, 5, 2)]]
    return inputs, [run_jax(_all, xs) for xs in inputs]


@pytest.mark.parametrize("target", COLUMNS)
def test_one_artifact_serves_every_size(target, trials):
    inputs, expected = trials
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, t, 2"), np.float32)]
    wrong = [
        f"{runtime}: {name} of {xs[0].shape}: {text}"
        for runtime, results in run_converted(target, _all, specs, inputs)
        for xs, found, references in zip(inputs, results, expected, strict=True)
        for name, y, reference in zip(FUNCTIONS, found, references, strict=True)
        if (text := difference(y, reference, 1e-5, 1e-5))
    ]
    assert not wrong, "\n".join(wrong)
