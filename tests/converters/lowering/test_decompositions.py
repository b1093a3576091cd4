"""Fast decompositions of random bits, linear algebra, sorts and scatters, and their fallbacks."""

import functools
from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.converters.exporters.litert.gpu import for_the_delegate
from jaxcross.converters.exporters.litert.target import PIPELINE
from jaxcross.converters.exporters.onnx.target import pipeline
from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.passes.pipeline import compile_jaxpr
from tests.converters.lowering.support import case, differences, exact, floats
from tests.converters.programs import assert_agrees, loaded, program_of, started

KEY = np.array([7, 0xF00DFACE], np.uint32)
SQUARE, RIGHT = floats(6, 6), floats(6, 2)


def compiled(fn, *inputs):
    return compile_jaxpr(jax.make_jaxpr(fn)(*inputs), pipeline(20)).block


def ops_run(fn, *inputs):
    """The results of the graph in NumPy, and how often it ran each op."""
    counts = Counter()

    def watch(value, array):
        counts[value.node.op.name if value.node else ""] += 1

    return interpret(compiled(fn, *inputs), inputs, watch), counts


def spoiled(x, *values):
    x = x.copy()
    x.flat[1 : 1 + 3 * len(values) : 3] = values
    return x


def _orders(x):
    return (
        lax.top_k(x, 9),
        jnp.argsort(x)[:, -5:],
        jnp.sort(x)[:, ::-1][:, :3],
        jnp.argsort(x)[:, 2],
    )


def _segments(x, ids):
    return (
        jax.ops.segment_max(x, ids, 90),
        jax.ops.segment_min(x[:, 1], ids, 90),
        jnp.arange(90).at[ids].min(ids * ids[::-1] * 99991),
        jnp.zeros(90).at[jnp.tile(ids, 4)].set(x[:, 2:6].ravel()),
        jax.ops.segment_sum(x[:40][ids % 40], ids, 90),
    )


def _factors(a):
    return lax.linalg.lu(a), jnp.linalg.qr(a)


def _both(a, b):
    lower = jax.scipy.linalg.solve_triangular(a, b, lower=True)
    return jnp.linalg.solve(a, b), lower


LOWEST = np.finfo(np.float32).min
ROWS, TIED = floats(300, 32).round(), floats(2, 150).round() + 0
IDS = np.random.default_rng(0).zipf(1.3, 300).astype(np.int32) % 99 - 2
SWAPS = np.array([[[0, 1, 2], [1, 1, 0], [-1, 1, 4], [0, -2, 1]], [[0, 1, 2]] * 3 + [[0, 3, 1]]])
ODD = (np.nan, -0.0, np.inf)
TIES = exact("odd floats with ties", lambda x: lax.top_k(x, 99), spoiled(TIED, *ODD))
CASES = (
    exact("many bits", lambda key: jax.random.uniform(key, (2050,)), KEY),
    exact("orders", _orders, floats(2, 150)),
    exact("odd floats", lambda x: lax.top_k(x, 99), spoiled(floats(2, 150), *ODD)),
    exact("segments", _segments, spoiled(ROWS, np.nan, -np.inf, LOWEST), IDS),
    case("solves", _both, np.stack([SQUARE, SQUARE.T]), np.stack([RIGHT, -RIGHT]), rtol=1e-4),
    case("tied pivots", lax.linalg.lu, SWAPS.astype(np.float32)),
    case("wide factors", _factors, floats(3, 5)),
)


@pytest.mark.parametrize(
    "column", ["onnx", "litert", pytest.param("onnx@openvino", marks=pytest.mark.slow)]
)
def test_each_agrees_with_jax(column):
    started(column).close()  # Skips a runtime that is not installed.
    # OpenVINO puts ties in another order, which is one of its hazards.
    assert not differences(column, CASES if "openvino" in column else (*CASES, TIES))


@pytest.mark.slow
@pytest.mark.parametrize("column", ["onnx", "litert"])
def test_fallbacks_agree_with_jax_at_symbolic_sizes(column, tmp_path):
    def fn(x, rows, ids, a):
        solved = jnp.linalg.solve(a, a[..., ::-1] + 1)
        return jax.tree.leaves(
            [_orders(x)[:2], _segments(rows, ids)[:2], jnp.isfinite(solved).all(1)]
        )

    singular = np.stack([SQUARE, SQUARE * (np.arange(6) != 2)])
    odd = spoiled(TIED, np.nan, -0.0, np.inf, -np.inf)
    first = [TIED, ROWS, IDS, np.stack([SQUARE] * 2)]
    program = program_of(fn, first, shapes=["b, _", "n, _", "n", "b, _, _"])
    with loaded(started(column), program, tmp_path) as run:
        assert_agrees(run, program, first)
        assert_agrees(run, program, [odd, spoiled(ROWS, np.inf, -np.inf), IDS, singular])


@pytest.mark.parametrize(("condition", "eliminates"), [(1e1, False), (1e3, False), (1e7, True)])
def test_a_solve_has_a_small_backward_error(condition, eliminates):
    left, right = (np.linalg.qr(floats(24, 24, seed=seed))[0] for seed in (1, 2))
    a = (left * np.geomspace(1, condition, 24) @ right).astype(np.float32)
    (x,), counts = ops_run(jnp.linalg.solve, a, b := floats(24))
    assert (counts["first_largest"] > 0) == eliminates
    assert abs(a.astype(float) @ x - b).max() < 1e-6 * (abs(a) @ abs(x)).max()


def test_a_solve_by_another_matrix_is_left_alone():
    def preconditioned(a, b):
        factors = jax.scipy.linalg.lu_factor(a + 1)
        return lax.custom_linear_solve(a.dot, b, lambda _, y: jax.scipy.linalg.lu_solve(factors, y))

    (x,), _ = ops_run(preconditioned, SQUARE, RIGHT)
    np.testing.assert_allclose((SQUARE + 1) @ x, RIGHT, atol=1e-4)


def test_nan_in_a_triangular_solve_reaches_only_later_rows():
    solve = functools.partial(jax.scipy.linalg.solve_triangular, lower=True)
    (x,), _ = ops_run(solve, SQUARE, spoiled(RIGHT[:, 0], 1, np.nan))
    assert np.isnan(x).tolist() == [False] * 4 + [True] * 2


@pytest.mark.parametrize(
    ("fn", "count"),
    [
        (lambda x: jnp.sort(x)[-3:], 4),
        (lambda x: jnp.argsort(x)[::-1][1:7:2], 8),
        (lambda x: jnp.argsort(x, descending=True)[:2], 2),
        (lambda x: jnp.sort(x.astype(jnp.bfloat16))[::-1][-1].astype(np.float32), 1),
        (lambda x: jnp.sort(x)[70:75], 150),
        (lambda x: jnp.lexsort((-x, x > 0))[:2], 150),
    ],
)
def test_the_end_of_a_sort_is_a_top_k(fn, count):
    block = compiled(fn, TIED[0])
    assert {n.op.shape[1] for n in block.walk() if n.op.name == "largest_indices"} == {count}
    np.testing.assert_array_equal(interpret(block, [TIED[0]])[0], jax.jit(fn)(TIED[0]))


@pytest.mark.parametrize(("shift", "is_mantissa"), [(9, True), (8, False)])
def test_only_a_mantissa_skips_the_decoding_of_a_float(shift, is_mantissa):
    def fn(bits):
        return lax.bitcast_convert_type(np.uint32(0x3F800000) | bits >> shift, np.float32)

    (y,), counts = ops_run(fn, KEY)
    assert (counts["take"] == 0) == is_mantissa
    np.testing.assert_array_equal(y, fn(KEY))


def test_the_gpu_delegate_is_given_no_segment_maximum():
    jaxpr = jax.make_jaxpr(lambda x, ids: jax.ops.segment_max(x, ids, 3))(RIGHT, IDS[:6])
    blocks = [compile_jaxpr(jaxpr, each).block for each in (PIPELINE, for_the_delegate(PIPELINE))]
    assert [any(n.op.name == "max_rows" for n in x.walk()) for x in blocks] == [True, False]


@pytest.mark.parametrize("narrows", [False, True])
def test_a_solve_in_float64(narrows):
    usual, dtype = pipeline(20), np.float32 if narrows else np.float64
    chosen = replace(usual, target=replace(usual.target, narrows=narrows))
    with jax.enable_x64():
        jaxpr = jax.make_jaxpr(jnp.linalg.solve)(SQUARE.astype(float), RIGHT.astype(float))
        block = compile_jaxpr(jaxpr, chosen).block
    (x,) = interpret(block, [SQUARE.astype(dtype), RIGHT.astype(dtype)])
    np.testing.assert_allclose(SQUARE @ x, RIGHT, atol=1e-5 if narrows else 1e-12)
