"""Layers are found however a library spells them, and what only looks like one is left alone."""

import functools

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

from jaxcross.converters.passes import activations, attention, axes, norms, rotary, weights
from tests.converters.passes.support import after, linen, ops_after, trained
from tests.converters.programs import floats

pytestmark = pytest.mark.quick
X, ROW, KEY = floats(2, 5, 12), floats(12, seed=1), jax.random.key(0)
CAUSAL = np.tri(5, dtype=bool)


def keras_layer(name, *arguments, **keywords):
    layer = getattr(pytest.importorskip("keras").layers, name)(*arguments, **keywords)
    inputs = [X, X] if "Attention" in name else [X]
    layer.build(*(x.shape for x in inputs))
    layer.set_weights(trained(layer.get_weights()))
    return lambda x: layer(*[x] * len(inputs))


def nnx_layer(kind):
    graph, state = nnx.split(kind(12, rngs=nnx.Rngs(0)))
    return lambda x, state=trained(state): nnx.merge(graph, state)(x)  # noqa: B008


def rows(layer):
    return jax.vmap(jax.vmap(trained(layer)))


def centred(x):
    return x - x.mean(-1, keepdims=True)


def cubic(x, coefficient):
    return 0.5 * x * (1 + jnp.tanh(0.7978845608 * x * (1 + coefficient * x * x)))


@pytest.mark.parametrize(
    ("fn", "found"),
    [
        (jax.nn.gelu, True),
        (lambda x: jax.nn.gelu(x * x, approximate=False), True),
        (lambda x: x * (lax.erf(x / np.sqrt(2)) + 1) / 2, True),
        (lambda x: cubic(x, 0.044715), True),
        (lambda x: cubic(x, 0.0447), False),
        (lambda x: 0.5 * x * (1 + lax.erf(x)), False),
        (lambda x: 0.5 * x[::-1] * (1 + lax.erf(x / np.sqrt(2))), False),
    ],
)
def test_gelu(fn, found):
    ops = ops_after([activations.GELU], fn, X)
    assert (ops["gelu"], ops["tanh"] + ops["erf"] + ops["erfc"]) == (found, not found)


def test_relu_and_relu6():
    ops = ops_after([activations.RELU], lambda x: [nn.relu6(9 * x), nn.relu(x), x.clip(0, 5)], X)
    assert (ops["relu6"], ops["relu"], ops["min"], ops["max"]) == (1, 1, 1, 0)


def test_means_and_average_pools_but_no_other_quotient():
    fn = lambda x: [x.mean(1), x.sum(2) * (1 / 12), x.sum(0) / 3, nn.avg_pool(x, (3,))]  # noqa: E731
    ops = ops_after([activations.MEANS], fn, X)
    assert (ops["mean"], ops["reduce_window_mean"], ops["reduce_sum"]) == (2, 1, 1)


@pytest.mark.parametrize(("axis", "found"), [(-1, True), (1, False)])
def test_softmax_of_the_last_axis(axis, found):
    square = floats(2, 5, 5)
    assert (
        ops_after([activations.SOFTMAX], lambda x: nn.softmax(x, axis), square)["softmax"] == found
    )


NORMS = {
    "linen": (lambda: linen(nn.LayerNorm(), X), "layer_norm"),
    "linen, slow": (lambda: linen(nn.LayerNorm(use_fast_variance=False), X), "layer_norm"),
    "nnx": (lambda: nnx_layer(nnx.LayerNorm), "layer_norm"),
    "equinox": (lambda: rows(eqx.nn.LayerNorm(12)), "layer_norm"),
    "keras": (lambda: keras_layer("LayerNormalization"), "layer_norm"),
    "jnp": (
        lambda: lambda x: ROW * centred(x) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) + ROW,
        "layer_norm",
    ),
    "linen rms": (lambda: linen(nn.RMSNorm(), X), "rms_norm"),
    "nnx rms": (lambda: nnx_layer(nnx.RMSNorm), "rms_norm"),
    "equinox rms": (lambda: rows(eqx.nn.RMSNorm(12, use_bias=False)), "rms_norm"),
    "jnp rms": (lambda: lambda x: x * ((x**2).mean(-1, keepdims=True) + 1e-6) ** -0.5, "rms_norm"),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_becomes_one_op(name):
    build, op = NORMS[name]
    assert ops_after([activations.MEANS, norms.NORMS], build(), X) == {op: 1}


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: centred(x) / (x.std(-1, keepdims=True) + 0.1),
        lambda x: x * lax.rsqrt(x.var(-1, keepdims=True) + 0.1),
        lambda x: centred(x) * lax.rsqrt(x.var(-1) + 0.1),
        lambda x: jax.nn.standardize(x, 0),
    ],
)
def test_what_is_nearly_a_norm_is_left(fn):
    ops = ops_after([activations.MEANS, norms.NORMS], fn, floats(4, 4))
    assert not ops["layer_norm"] + ops["rms_norm"]


def grouped(x):
    q, kv = x.reshape(*x.shape[:2], 6, 2), x[..., :6].reshape(*x.shape[:2], 3, 2)
    return jax.nn.dot_product_attention(q, kv, kv * 2, is_causal=True)


def by_einsum(x):
    q, kv = x.reshape(*x.shape[:2], 2, 3, 2), x[..., :4].reshape(*x.shape[:2], 2, 2)
    scores = jnp.einsum("btkgh,bskh->bkgts", q, kv) * 0.3 + ROW[:5]
    return jnp.einsum("bkgts,bskh->btkgh", nn.softmax(jnp.where(CAUSAL, scores, -jnp.inf)), kv + 1)


def equinox_attention():
    layer = trained(eqx.filter_eval_shape(eqx.nn.MultiheadAttention, 3, 12, key=KEY))
    return jax.vmap(lambda x: layer(x, x, x, mask=CAUSAL))


ATTENTIONS = {
    "linen": lambda: linen(nn.SelfAttention(3), X, mask=CAUSAL[None, None]),
    "equinox": equinox_attention,
    "keras": lambda: keras_layer("MultiHeadAttention", 3, 4, kernel_initializer="zeros"),
    "grouped": lambda: grouped,
    "einsum": lambda: by_einsum,
    "one head": lambda: lambda x: nn.softmax(x @ x.mT / 3) @ x,
}
ATTENTION = [activations.SOFTMAX, attention.ATTENTION]


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name):
    shapes = None if name == "keras" else ["b, ..."]
    ops = ops_after(ATTENTION, ATTENTIONS[name](), X, shapes=shapes)
    assert (ops["attention"], ops["softmax"]) == (1, 0)


@pytest.mark.parametrize(("normalised", "masking"), [(True, "adds"), (False, "replaces")])
def test_a_mask_is_added_only_where_no_score_can_show_through(normalised, masking):
    norm, attend = linen(nn.LayerNorm(), X), ATTENTIONS["linen"]()
    passes = [weights.DENSE, activations.MEANS, norms.NORMS, *ATTENTION]
    block = after(passes, lambda x: attend(norm(x) if normalised else x), X)
    assert [n.op["masking"].value for n in block.walk() if n.op.name == "attention"] == [masking]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: nn.softmax(x @ x.mT).mT @ x,
        lambda x: (
            nn.softmax(
                functools.reduce(lambda s, _: s / 4 + s / 2, range(40), x[..., :1] + x[0, :, 0])
            )
            @ x
        ),
        lambda x: nn.softmax(jnp.tanh(x @ x.mT)) @ x,
        lambda x: nn.softmax(jnp.where(~CAUSAL, x @ x.mT, -9.0)) @ x,
        lambda x: nn.softmax((x @ x.mT).swapaxes(0, 1)) @ x,
    ],
)
def test_what_is_nearly_attention_is_left(fn):
    assert not ops_after(ATTENTION, fn, floats(5, 5, 3))["attention"]


HEADS = floats(2, 5, 3, 4)
COS, SIN = (f(floats(5, 1, 2)) for f in (np.cos, np.sin))


def halves(x, sign=1):
    a, b = jnp.split(x, 2, -1)
    return jnp.concatenate([a * COS - b * SIN, b * COS + sign * a * SIN], -1)


def alternating(x):
    a, b = x[..., ::2], x[..., 1::2]
    return jnp.stack([a * COS - b * SIN, a * SIN + b * COS], -1).reshape(x.shape)


def rotate_half(x, twice=lambda angles: jnp.concatenate([angles, angles], -1)):
    angles = twice(jnp.arange(x.shape[1])[:, None, None] * np.float32([1, 0.1]))
    return x * jnp.cos(angles) + jnp.concatenate([-x[..., 2:], x[..., :2]], -1) * jnp.sin(angles)


@pytest.mark.parametrize(
    ("fn", "shapes", "found"),
    [
        (halves, None, True),
        (alternating, None, True),
        (rotate_half, None, True),
        (rotate_half, ["b, t, ..."], True),
        (lambda x: halves(x, -1), None, False),
        (lambda x: rotate_half(x, lambda angles: angles.repeat(2, -1)), None, False),
    ],
)
def test_rotary_embedding(fn, shapes, found):
    assert ops_after([rotary.ROTARY], fn, HEADS, shapes=shapes)["rotary"] == found


@pytest.mark.parametrize("batch", [1, 2])
def test_a_dense_layer_has_its_weights_second_and_no_transpose(batch):
    layer = trained(eqx.filter_eval_shape(eqx.nn.Linear, 12, 7, use_bias=False, key=KEY))
    block = after([weights.DENSE, axes.COLLAPSE], jax.vmap(jax.vmap(layer)), floats(batch, 1, 12))
    (product,) = (node for node in block.nodes if node.op.name != "reshape")
    assert (product.op.name, product.args[1].const.shape) == ("matmul", (12, 7))
