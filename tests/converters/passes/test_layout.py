"""The passes that tidy a graph, fuse its layers and lay it out."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.converters.exporters.litert.target import TARGET as LITERT
from jaxcross.converters.ir.graph import FLOAT32, Op, Type, Value, readers
from jaxcross.converters.lowering.graph_builder import GraphBuilder
from jaxcross.converters.passes import (
    activations,
    axes,
    channels,
    closing,
    empty_arrays,
    linear,
    stacking,
    tidying,
    views,
    weights,
)
from jaxcross.converters.passes.legalising import legalise
from tests.converters.passes.support import after, linen, ops_after
from tests.converters.programs import floats

pytestmark = pytest.mark.quick
IMAGES, TABLE = floats(2, 6, 6, 4), floats(20, 8)


@pytest.mark.parametrize(
    ("each", "left"),
    [
        (tidying.PRUNE, ["neg", "exp", "exp", "add", "mul", "add"]),
        (tidying.FOLD, ["exp", "exp", "add", "mul", "add"]),
        (tidying.SHARE, ["neg", "exp", "add", "mul", "add"]),
        (tidying.SIMPLIFY, ["neg", "exp", "exp", "add", "add"]),
    ],
)
def test_each_tidying_pass_does_its_own_job(each, left):
    g, scalar = GraphBuilder(), Type((), FLOAT32)
    (x,) = g.block.params = [Value(scalar)]
    add = lambda name, *args: g.add_node(Op(name, (scalar,)), args)[0]  # noqa: E731
    _dead, known = add("sin", x), add("neg", g.constant(2, FLOAT32))
    twice = add("add", add("exp", x), add("exp", x))
    g.block.results = [add("add", add("mul", twice, g.constant(1, FLOAT32)), known)]
    assert [node.op.name for node in tidying.PRUNE.run(each.run(g.block)).nodes] == left


def with_batch_norm(layer):
    return linen(nn.Sequential([layer, nn.BatchNorm(use_running_average=True), nn.relu]), IMAGES)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv(4, (3, 3)),
        nn.Conv(8, (3, 3), feature_group_count=4, use_bias=False),
        nn.ConvTranspose(3, (2, 2), (2, 2)),
        nn.Dense(5),
    ],
)
def test_a_layer_takes_in_its_batch_norm_and_its_activation(layer):
    passes = [activations.RELU, views.SINK, linear.AFFINE, linear.ACTIVATIONS]
    block = after(passes, with_batch_norm(layer), IMAGES)
    (node,) = (node for node in block.nodes if node.op.name != "reshape")
    assert (len(node.args), node.op["activation"]) == (3, "relu")


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: [x @ TABLE * 3, x[:, :8] @ TABLE.T],
        lambda x: [y := x @ TABLE, y * 3],
        lambda x: x @ TABLE * floats(2, 1),
        lambda x: x @ (TABLE * 1e-30) * 1e30,
    ],
    ids=["tied", "read twice", "per row", "huge"],
)
def test_a_scale_stays_where_folding_it_would_cost_or_be_wrong(fn):
    assert ops_after([linear.AFFINE], fn, floats(2, 20))["mul"] == 1


@pytest.mark.parametrize("first", [[], [weights.OUTPUTS_FIRST]])
def test_tied_weights_stand_once_and_need_no_transpose(first):
    fn = lambda x: jnp.tanh(x @ TABLE) @ jnp.asarray(TABLE).T  # noqa: E731
    block = after([*first, weights.TIE, weights.FLAGS], fn, floats(2, 20))
    assert [x.size for x in readers(block) if x.const is not None] == [TABLE.size]
    assert [node.op.name for node in block.nodes] == ["matmul", "tanh", "matmul"]


def residual(x):
    x = nn.max_pool(nn.Conv(4, (3, 3), padding=((2, 1), (0, 2)))(x), (2, 2), padding="SAME")
    y = jnp.concatenate([x[..., :2], nn.sigmoid(nn.Conv(2, (1, 1))(x))], -1)
    return nn.Conv(4, (3, 3), 2)(x + y * y.mean((1, 2), keepdims=True)).sum((1, 2))


class Residual(nn.Module):
    __call__ = nn.compact(lambda self, x: residual(x))


@pytest.mark.parametrize("shapes", [None, ["b, 2*h, 2*w, _"]])
def test_channels_stay_first_through_a_whole_network(shapes):
    passes = [linear.AFFINE, channels.CHANNELS_FIRST, views.SINK]
    ops = ops_after(passes, linen(Residual(), IMAGES), IMAGES, shapes=shapes)
    assert (ops["transpose"], ops["channels_first"], ops["pad_edges"]) == (1, 4, 0)


def test_a_chain_of_views_is_one_transpose_unless_it_is_tangled():
    chain = lambda x: x.T.reshape(2, 2, 36, 2).transpose(2, 0, 3, 1).reshape(6, -1).T  # noqa: E731
    assert ops_after([axes.COLLAPSE], chain, IMAGES) == {"transpose": 1}
    assert ops_after([axes.COLLAPSE], lambda x: x.T.reshape(2, 3).T, floats(2, 3))["transpose"] == 2


def test_legalising_leaves_only_what_the_target_takes():
    block = after([legalise(LITERT)], lambda x: lax.erf(x).cumsum(2), floats(2, 1, 3, 2, 2))
    assert all(LITERT.accepts(node.op, [x.type for x in node.args]) for node in block.nodes)


def test_closed_blocks_read_only_their_parameters_and_constants():
    def fn(x):
        branch = lambda h: lax.cond(h[0, 0] > 0, lambda: h + x, lambda: jnp.ones_like(x))  # noqa: E731
        return lax.fori_loop(0, 3, lambda i, h: branch(h) * x, x)

    block = after(
        [stacking.expand_scans(LITERT), closing.SIZES, closing.CLOSE],
        fn,
        floats(2, 3),
        shapes=["b, _"],
    )
    inner = [each for node in block.walk() for each in node.blocks]
    assert len(inner) == 4
    for each in inner:
        own = {*each.params, *(y for node in each.nodes for y in node.outs)}
        read = {x for node in each.nodes for x in (*node.args, *node.sizes) if x.const is None}
        assert read <= own


@pytest.mark.parametrize("rows", [1, 3])
def test_a_product_is_padded_only_if_it_may_be_empty(rows):
    fn = lambda x: [x[1:].T @ x[1:], x.T @ x]  # noqa: E731
    block = after([empty_arrays.never_empty("matmul")], fn, floats(rows, 3), shapes=["b, _"])
    products = [node for node in block.nodes if node.op.name == "matmul"]
    assert [bool(node.args[1].made_by("pad_edges")) for node in products] == [True, False]
    assert np.all([jax.core.max_dim(dim, 1) == dim for n in products for dim in n.args[1].shape])


def test_tied_weights_stand_once_when_they_are_widened_too():
    table = jnp.asarray(floats(200, 80), jnp.bfloat16)
    fn = lambda ids: jnp.dot(table[ids], table.T, preferred_element_type=np.float32)  # noqa: E731
    block = after([weights.TIE, weights.FLAGS], fn, np.int32([3, 1]))
    assert sum(x.size for x in readers(block) if x.const is not None) < 1.1 * table.size
