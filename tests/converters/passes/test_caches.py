"""The passes for a model with a key-value cache, each alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.converters.exporters.onnx.target import pipeline, with_state
from jaxcross.converters.passes import activations, attention, axes, caches
from tests.converters.passes.support import after, ops_after
from tests.converters.programs import floats

pytestmark = pytest.mark.quick

TARGET = with_state(pipeline(23)).target
RECOGNISE = [activations.SOFTMAX, attention.ATTENTION, axes.COLLAPSE]


def decode(q, cache, new, at, masks_keys=True, reads_update=True):
    """One step in which four heads of queries share two heads of keys."""
    updated = lax.dynamic_update_slice(cache, new, (0, at, 0, 0))
    keys = updated if reads_update else cache
    shown = jnp.arange(cache.shape[1] if masks_keys else 1) <= at
    return updated, jax.nn.dot_product_attention(q, keys, keys, mask=shown[None, None, None])


def attentions(each, length, shapes=None, **variant):
    """The attention nodes that are left after a pass."""
    inputs = floats(1, 1, 4, 3), floats(1, length, 2, 3), floats(1, 1, 2, 3), np.int32(5)
    step = lambda *xs: decode(*xs, **variant)  # noqa: E731
    block = after([*RECOGNISE, each], step, *inputs, shapes=shapes, target=TARGET)
    return [node for node in block.nodes if node.op.name.endswith("attention")]


@pytest.mark.parametrize(("each", "length"), [(caches.CACHED, 8), (caches.LONG_CACHES, 128)])
def test_attention_reads_a_cache_as_it_is_stored(each, length):
    (node,) = attentions(each, length)
    assert node.op.name == "cached_attention"
    assert node.args[0].shape == (1, 2, 2, 3)  # Heads that share their keys are one head.
    _, views = axes.views_before(node.args[1])
    assert "transpose" not in [view.op.name for view in views]


@pytest.mark.parametrize(
    ("each", "length", "variant"),
    [
        (caches.CACHED, 8, {"masks_keys": False}),
        (caches.CACHED, 8, {"reads_update": False}),
        (caches.LONG_CACHES, 127, {}),
        (caches.LONG_CACHES, 128, {"shapes": ["b, ...", "b, ...", "b, ...", None]}),
    ],
    ids=["no mask on keys", "no cache", "short", "symbolic"],
)
def test_other_attention_is_left(each, length, variant):
    assert [node.op.name for node in attentions(each, length, **variant)] == ["attention"]


@pytest.mark.parametrize(
    ("shape", "is_partial"), [((2, 2, 3), True), ((1, 1, 2), True), ((2, 5, 3), False)]
)
def test_only_a_partial_update_becomes_a_scatter(shape, is_partial):
    def write(x, update, at):
        return lax.dynamic_update_slice(x, update, (at, at + 9, at))  # The second is clamped.

    inputs = floats(2, 5, 3), floats(*shape, seed=1), np.int32(1)
    ops = ops_after([caches.SCATTER], write, *inputs, target=TARGET)
    assert (ops["set_at"], ops["update_slice"]) == (is_partial, 0)
