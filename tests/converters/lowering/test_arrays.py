"""Shapes, reductions, sorting, control flow and linear algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.converters.lowering.support import COLUMNS, assert_agree, case, exact, floats

INF, NAN = np.inf, np.nan
X = floats(3, 4)
DEEP = floats(2, 3, 2, 2, 3, 2, 2)
ODD = np.array([[1, NAN, 3, NAN], [-INF] * 4, [2, INF, 2, INF], [0.0, -0.0, -1, -1]], np.float32)
LARGE = np.array(
    [[2**31 - 1, -(2**31), 2**24 + 1, 2**24], [5, -1234567891, 5, 987654321]], np.int32
)
FLAGS = X > 0


def _moves(x):
    return [
        x[::-1, ::3].T,
        jnp.flip(x.reshape(-1, 2, 2), (0, 2)),
        lax.pad(x, x[0, 0], [(1, -1, 0), (-1, 2, 1)]),
        jnp.tile(x, (2, 2)),
        jnp.where(jnp.arange(4) % 2 == 0, x, x[:1]),
        jnp.stack(jnp.split(x, 2, 1)),
        x[x[:, 0].argsort()].at[1, 1:3].set(x[0, :2]),
    ]


def _deep(x):
    y = x.transpose(6, 4, 2, 0, 5, 3, 1)[:, ::2, ..., ::-1]
    padded = jnp.pad(x * x[:1, :, :1, :, :1, :, :1], [(0, 1), *[(0, 0)] * 5, (1, 0)])
    return jnp.concatenate([y, y], 2), padded.max((1, 3, 5)), jnp.cumsum(x, 3)


def _argmax_by_reduce(x):
    def pick(a, b):
        return jax.tree.map(lambda p, q: jnp.where(a[0] >= b[0], p, q), a, b)

    return lax.reduce((x, lax.broadcasted_iota("int32", x.shape, 1)), (-INF, 0), pick, (1,))


def _reductions(x):
    return [f(x, axis=1) for f in (jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.sum, jnp.prod)]


def _cumulative(x):
    return [
        f(x, 1, reverse=r)
        for f, r in [(lax.cumsum, True), (lax.cumprod, False), (lax.cummax, True)]
    ]


def _neighbours(x):
    return lax.reduce_window(x, 0.0, lax.add, (3, 7), (1, 1), "SAME")


def _late_relu(x):
    x = lax.conv_general_dilated(
        x, floats(2, 2, 2, 3), (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
    )
    return jax.nn.relu(lax.reduce_window(x, -INF, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"))


ARRAYS = [
    *[exact(f"moves of {x.dtype}", _moves, x) for x in (X, LARGE, FLAGS)],
    case("seven axes", _deep, DEEP),
    *[case(f"reductions of {x.dtype}", _reductions, x) for x in (ODD, LARGE, FLAGS)],
    *[case(f"cumulative of {x.dtype}", _cumulative, x) for x in (ODD, LARGE)],
    exact("bit reductions", lambda x: [lax.reduce_xor(x, (1,)), lax.reduce_and(x, (0,))], LARGE),
    exact("reduce", _argmax_by_reduce, X),
    exact("empty", lambda x: [x[:0].sum(0), x[:, :0] @ x[:0], jnp.concatenate([x[:0], x])], X),
    exact("sort", lambda x: [jnp.sort(x), jnp.argsort(x, axis=0), *lax.top_k(x, 3)], ODD),
    exact(
        "sort of neighbours",
        lambda x, n: [jnp.argsort(x), *lax.top_k(x, 3), jnp.sort(n)],
        np.float32(1 + np.arange(9) * 4 % 9 * 2.0**-23),
        np.int32(2**30 + np.arange(9) * 4 % 9),
    ),
    exact("sort by two keys", lambda x: lax.sort((x > 4, x, x[::-1]), num_keys=2), LARGE),
    exact("clamped slice", lambda x, i: lax.dynamic_slice(x, (i[0, 0], i[1, 0]), (2, 2)), X, LARGE),
    exact(
        "clamped update", lambda x, i: lax.dynamic_update_slice(x, -x[:2, :2], i[:, 0]), X, LARGE
    ),
    exact("apply", lambda x, i: x.at[i[1] % 4].apply(lambda y: y * 2 + 1), X, LARGE),
    exact("integer segment sum", lambda x: jax.ops.segment_sum(x.T, x[1] % 3, 2), LARGE),
    exact(
        "pooled NaN and -inf",
        lambda x: lax.reduce_window(x, -INF, lax.max, (1, 2), (1, 2), "SAME"),
        ODD,
    ),
    case("ReLU after pooling", _late_relu, floats(1, 5, 5, 2)),
    exact("whole sums", _neighbours, np.arange(200, dtype=np.float32).reshape(10, 20) ** 2 % 97),
    case("vector by matrix", lambda x: [x[:, 0] @ x, x[0] @ x.T, x @ x[0], x[0] @ x[1]], X),
    case("ragged dot", lambda x: lax.ragged_dot(x, jnp.stack([x.T, -x.T]), jnp.array([1, 2])), X),
]


def _nested_loops(x):
    def step(total, row):
        inner = lax.fori_loop(0, jnp.argmax(row), lambda i, y: y * 0.5 + i, total)
        total = lax.cond(row[0] > 0, lambda: inner + row, lambda: inner - x[0])
        return total, (total.sum(), row > 0)

    return lax.scan(step, x[0], x, reverse=True)


@jax.custom_vjp
def _clip_gradient(x):
    return x


_clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.1, 0.1),))


def _recurrent_loss(x):
    step = jax.checkpoint(lambda h, row: (jnp.tanh(_clip_gradient(h) * row + 1), h))
    return lax.scan(step, x[0], x)[1].sum()


def _passing_through(x):
    table = floats(9, 9)

    def step(carry, row):
        kept = lax.cond(row[0] > 0, lambda: (carry[1], table), lambda: (x[0], carry[2]))
        return (kept[0], carry[0], kept[1]), (row, carry[0], carry[0], 1.0)

    return lax.scan(step, (x[0], x[1], -table), x), x, table


CONTROL = [
    case("nested loops", _nested_loops, X),
    case(
        "switch",
        lambda x, i: [
            lax.switch(n, [jnp.sin, jnp.abs, jnp.exp], x) for n in (i[0, 1], i[1, 0] - 4, i[0, 0])
        ],
        X,
        LARGE,
    ),
    case("batched while", jax.vmap(lambda r: lax.while_loop(lambda y: y.sum() < 9, jnp.exp, r)), X),
    exact("values that pass through", _passing_through, X),
    case("gradient of a scan", jax.grad(_recurrent_loss), X),
    exact("loop that never runs", lambda x: lax.while_loop(lambda y: y[0, 0] > 99, jnp.sin, x), X),
]

SQUARE = floats(2, 4, 4)
POSITIVE = SQUARE @ SQUARE.mT + np.eye(4, dtype=np.float32)


def _solves(a, b):
    solve = lax.linalg.triangular_solve
    return solve(a, b, left_side=True, lower=True), solve(
        a, b, transpose_a=True, unit_diagonal=True
    )


def _recomposed_eigh(a):
    values, vectors = jnp.linalg.eigh(a)
    return values, (vectors * values[:, None]) @ vectors.mT


def _recomposed_svd(a):
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    return s, (u * s) @ vh, vh @ vh.T


def _spectra(x):
    spectrum = jnp.fft.rfft2(x)
    return (
        spectrum.real,
        spectrum.imag,
        jnp.fft.irfft(spectrum * 1j, 5),
        abs(jnp.fft.ifft(x.ravel(), 72)),
    )


LINEAR_ALGEBRA = [
    case(
        "cholesky", lambda a: jnp.linalg.cholesky(a * jnp.array([1, -1])[:, None, None]), POSITIVE
    ),
    case("triangular solve", _solves, POSITIVE, SQUARE),
    case("solve", lambda a: [jnp.linalg.solve(a, a.mT), jnp.linalg.det(a)], SQUARE, rtol=1e-4),
    case("qr", lambda a: jnp.linalg.qr(a.T, "complete"), X),
    case("eigh", _recomposed_eigh, POSITIVE, atol=1e-4),
    case("svd", _recomposed_svd, X),
    case("fft", _spectra, X),
]


@pytest.mark.parametrize("target", COLUMNS)
def test_shapes_reductions_and_sorting(target):
    assert_agree(target, ARRAYS)


@pytest.mark.quick
@pytest.mark.parametrize("target", COLUMNS)
def test_loops_and_branches(target):
    assert_agree(target, CONTROL)


@pytest.mark.parametrize("target", COLUMNS)
def test_linear_algebra(target):
    assert_agree(target, LINEAR_ALGEBRA)
