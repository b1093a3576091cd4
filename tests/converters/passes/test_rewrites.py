"""Passes for digits, missing values, masks and weights: each rewrites its case and no other."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.converters.ir.graph import readers
from jaxcross.converters.passes import (
    activations,
    linear,
    mask_fills,
    nan_guards,
    sums,
    tails,
    views,
    weights,
)
from tests.converters.passes.support import after, ops_after
from tests.converters.programs import floats

pytestmark = pytest.mark.quick

X, MATRIX = floats(4, 4), floats(4, 3, seed=1)


@pytest.mark.parametrize(
    ("rows", "count", "op"),
    [(65, 1, "take"), (65, 2, "slice_at"), (64, 1, "slice_at")],
    ids=["one row", "two rows", "small table"],
)
def test_one_row_of_a_large_table_becomes_a_lookup(rows, count, op):
    table = floats(rows, 4)
    fn = lambda index: lax.dynamic_slice_in_dim(table, index, count)  # noqa: E731
    (y,) = after([weights.LOOKUPS], fn, np.int32(7)).results
    assert (y.node.op.name, y.node.args[0].shape) == (op, table.shape)


def lowest_constant(block):
    return min(x.const.min() for x in readers(block) if x.const is not None)


def test_a_mask_before_a_softmax_is_raised_into_the_range_of_float16():
    fn = lambda x: jax.nn.softmax(jnp.where(np.tri(4, dtype=bool), x, -1e30))  # noqa: E731
    fill = lowest_constant(after([mask_fills.HALF_MASKS], fn, X))
    assert np.finfo(np.float16).min < 2 * fill < -1e4


@pytest.mark.parametrize(
    ("fn", "fill"),
    [
        (lambda x: jnp.where(x > 0, x, -1e30), -1e30),
        (lambda x: jax.nn.softmax(jnp.tanh(jnp.where(x > 0, x, -1e30))), -1e30),
        (lambda x: jax.nn.softmax(jnp.where(x > 0, x, -6e4)), -6e4),
    ],
    ids=["no softmax", "bounded first", "fits already"],
)
def test_other_fill_values_are_left(fn, fill):
    assert lowest_constant(after([mask_fills.HALF_MASKS], fn, X)) == np.float32(fill)


@pytest.mark.parametrize(("is_exposed", "op"), [(True, "erfc"), (False, "gelu")])
def test_an_exact_gelu_is_spelled_out_unless_it_feeds_only_a_layer(is_exposed, op):
    def fn(x):
        y = jax.nn.gelu(x, approximate=False)
        return y if is_exposed else y @ MATRIX

    assert ops_after([activations.GELU, tails.GELUS], fn, X).keys() & {"erfc", "gelu"} == {op}


@pytest.mark.parametrize(
    ("fn", "op", "length", "stages"),
    [
        (jnp.sum, "reduce_sum", 2048, 1),
        (jnp.sum, "reduce_sum", 2053, 2),
        (jnp.cumsum, "cumsum", 8192, 1),
        (jnp.cumsum, "cumsum", 8209, 2),
    ],
)
def test_only_a_long_sum_is_added_in_stages(fn, op, length, stages):
    whole_numbers = np.rint(floats(length))
    assert ops_after([sums.STAGES], fn, whole_numbers)[op] == stages


@pytest.mark.parametrize(
    ("last", "example", "is_guarded"),
    [(jnp.sin, np.where(X > 1, np.nan, X), True), (jnp.isnan, X, True), (jnp.sin, X, False)],
    ids=["in the example", "tested for", "not expected"],
)
def test_a_relu_is_guarded_only_where_nan_is_expected(last, example, is_guarded):
    guard = nan_guards.keeping_nan(nan_guards.LosesNan(["relu"]), lambda block: [example])
    block = after([activations.RELU, guard], lambda x: last(jax.nn.relu(x)), example)
    (relu,) = (node for node in block.nodes if node.op.name == "relu")
    assert relu.op.params.get("keeps_nan", False) == is_guarded


@pytest.mark.parametrize(
    ("fn", "transposes"),
    [(lambda x: jnp.exp(x.T).T, 0), (lambda x: jnp.cumsum(x.T, 0).T, 2)],
    ids=["element-wise", "along an axis"],
)
def test_transposes_cancel_across_an_element_wise_op(fn, transposes):
    assert ops_after([views.SINK], fn, MATRIX)["transpose"] == transposes


@pytest.mark.parametrize("is_read_twice", [False, True])
def test_a_layer_takes_in_its_relu_unless_more_reads_its_result(is_read_twice):
    def fn(x):
        y = x @ MATRIX
        return [jax.nn.relu(y), y if is_read_twice else x]

    assert ops_after([activations.RELU, linear.ACTIVATIONS], fn, X)["relu"] == is_read_twice


@pytest.mark.parametrize("is_constant", [True, False])
def test_only_constant_weights_are_stored_outputs_first(is_constant):
    fn = lambda x, w: x @ (MATRIX if is_constant else w)  # noqa: E731
    (node,) = after([weights.OUTPUTS_FIRST], fn, X, MATRIX).nodes
    assert node.op["transpose_b"] == is_constant
    assert node.args[1].shape == ((3, 4) if is_constant else (4, 3))
