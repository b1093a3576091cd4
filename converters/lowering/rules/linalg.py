"""Triangular factorisations and solves."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, core, lax

from jaxcross.converters.ir.graph import Dim, Op, is_static
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules import solving
from jaxcross.converters.lowering.rules.registry import Takes, rule

_UNROLLED = (
    32  # Up to this many steps are written out, since a loop's own ops would double the time.
)


def repeat(count: Dim, step: Callable[[Array, Any], Any], state: Any) -> Any:
    """Runs `state = step(index, state)` `count` times, as a while loop."""
    return lax.while_loop(
        lambda pair: pair[0] < k.size(count),
        lambda pair: (pair[0] + 1, step(*pair)),
        (jnp.zeros((), np.int32), state),
    )[1]


def _sweep(count: Dim, step: Callable[[Any, Any], Any], state: Any, unrolls: bool = False) -> Any:
    """Runs `state, rows = step(state, index)`, and joins each of the rows into a matrix."""
    if not (unrolls and is_static([count]) and count <= _UNROLLED):
        state, stacks = lax.scan(step, state, k.positions(count))
        return state, [jnp.moveaxis(jnp.squeeze(stack, -2), 0, -2) for stack in stacks]
    steps = []
    for index in range(count):
        state, rows = step(state, np.int32(index))
        steps.append(rows)
    return state, [k.concatenate(rows, rows[0].ndim - 2) for rows in zip(*steps, strict=True)]


def _stacked(x: Array) -> Array:
    """Merges the axes before the matrices into one, if there are several."""
    return x if x.ndim == 2 else k.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))


def _outer(left: Array, right: Array) -> Array:
    """The outer product of two rows. ONNX Runtime's Mul would start anew on each of its rows."""
    shape = (*left.shape[:-2], left.shape[-1], right.shape[-1])
    return k.call("matmul", shape, left.dtype, left, right, transpose_a=True, transpose_b=False)


def grid(x: Array) -> tuple[Array, Array]:
    """The row and column numbers of a stack of matrices."""
    return k.positions(x.shape[-2], 0, 2), k.positions(x.shape[-1], 1, 2)


def _row(x: Array, index: Array) -> Array:
    return k.take(x, k.reshape(index, (1,)), x.ndim - 2)


def _column(x: Array, index: Array) -> Array:
    return k.take(x, k.reshape(index, (1,)), x.ndim - 1)


@rule("cholesky", Takes.COMPLEX)
def _cholesky(op: Op, x: Array) -> Array:
    """Factors as LAPACK does: the upper triangle stays, and an indefinite matrix gives NaN."""
    factor = k.like("lower_cholesky", x)
    rows, columns = grid(x)
    sound = ((factor.real > 0) | (rows != columns)).all((-2, -1), keepdims=True)
    return k.choose(sound, k.choose(rows >= columns, factor, x), np.nan)


@rule("lower_cholesky", Takes.COMPLEX)
def _lower_cholesky(op: Op, x: Array) -> Array:
    """Eliminates by rows of the transpose, and takes the square roots of all pivots at the end."""

    def step(x: Array, j: Array) -> Any:
        row = _row(x, j)
        pivot = _column(row, j).real
        return x - _outer(row.conj(), row / pivot), [row, pivot]

    _, (rows, pivots) = _sweep(x.shape[-1], step, _stacked(x).mT.conj(), unrolls=True)
    factor = k.reshape((rows / jnp.sqrt(pivots)).mT.conj(), x.shape)
    return k.choose(jnp.greater_equal(*grid(x)), factor, 0)


@rule("lu", Takes.COMPLEX)
def _lu(op: Op, x: Array) -> Any:
    """Eliminates with LAPACK's pivots. Rows stay in place, and only their order is swapped."""
    (*_, height, width), batch = x.shape, math.prod(x.shape[:-2])
    places = k.positions(height, 1, 2)
    starts = k.elementwise("small_mul", k.positions(batch, 0, 2), k.size(height))
    count = core.min_dim(height, width)

    def rows_of(x: Array, order: Array) -> Array:
        return k.take(k.reshape(x, (batch * height, *x.shape[2:])), order)

    def step(state: tuple[Array, Array], j: Array) -> Any:
        x, order = state
        column = k.take(x, j, 2)
        ordered = rows_of(column, order)
        size = abs(ordered.real) + abs(ordered.imag) if x.dtype.kind == "c" else abs(ordered)
        size = k.choose((places >= j) & (size == size), size, -1)
        pivot = jnp.maximum(_first_largest(size), j)[:, None]
        chosen = rows_of(order, starts + pivot)
        order = k.choose(places == j, chosen, k.choose(places == pivot, _column(order, j), order))
        row, head = rows_of(x, chosen), rows_of(column, chosen)
        factors = (column / k.choose(head == 0, 1, head))[:, None]
        return (x - _outer(factors, row), order), [factors, row, pivot[:, None]]

    if count == 0:
        return x, k.zeros(op.outs[1].shape, np.int32), k.positions(height, x.ndim - 2, x.ndim - 1)
    state = k.reshape(x, (batch, height, width)), starts + places
    (_, order), (lower, upper, pivots) = _sweep(count, step, state)
    lower, upper = _extended(lower, width).mT, _extended(upper, height)
    results = k.choose(jnp.greater(*grid(x)), rows_of(lower, order), upper), pivots, order - starts
    return [k.reshape(y, out.shape) for y, out in zip(results, op.outs, strict=True)]


def _first_largest(sizes: Array) -> Array:
    """The argmax of each row, which holds no NaN. Not every target has that kernel in float64."""
    if sizes.dtype != np.float32:
        return lax.argmax(sizes, 1, np.int32)
    return k.call("first_largest", sizes.shape[:1], np.int32, sizes, axis=1)


def _extended(x: Array, height: Dim) -> Array:
    """Repeats the last row up to this height."""
    if x.shape[-2] == height:
        return x
    return k.take(x, jnp.minimum(k.positions(height), k.size(x.shape[-2] - 1)), x.ndim - 2)


@rule("triangular_solve", Takes.COMPLEX)
def _triangular_solve(op: Op, a: Array, b: Array) -> Array:
    left, lower = op["left_side"], op["lower"]
    a = a.conj() if op["conjugate_a"] else a
    if op["transpose_a"] == left:
        a, lower = a.mT, not lower
    b = b if left else b.mT
    if not lower:  # Read backwards, an upper triangle is a lower one.
        a, b = jnp.flip(a, (-2, -1)), jnp.flip(b, -2)
    if op["unit_diagonal"]:
        a = k.choose(jnp.equal(*grid(a)), 1, a)
    x = k.call("lower_solve", b.shape, b.dtype, a, b)
    x = x if lower else jnp.flip(x, -2)
    return x if left else x.mT


@rule("lower_solve", Takes.COMPLEX)
def _lower_solve(op: Op, a: Array, b: Array) -> Array:
    if not solving.is_worth_inverting(a):
        return _substitute(a, b)
    lower = k.choose(np.tri(a.shape[-1], dtype=bool), a, 0)
    inverse = solving.lower_inverse(a)
    return solving.checked_solution(jnp.matmul, lower, inverse, b, lambda: _substitute(a, b))


def _substitute(a: Array, b: Array) -> Array:
    rows, _ = grid(b)

    def step(j: Array, b: Array) -> Array:
        column = _column(a, j)
        solved = _row(b, j) / _row(column, j)
        return k.choose(rows > j, b - column * solved, k.choose(rows == j, solved, b))

    result: Array = repeat(a.shape[-1], step, b)
    return result


@rule("geqrf", Takes.COMPLEX)
def _householder_qr(op: Op, x: Array) -> Any:
    """Householder QR with LAPACK's choice of signs, so that Q and R are the ones JAX gives.

    The steps reflect the finished columns too, but only the parts that they return are kept.
    """
    height, width = x.shape[-2:]
    places, count = k.positions(height), core.min_dim(height, width)

    def step(x: Array, j: Array) -> Any:
        column = k.take(x, j, x.ndim - 1)
        head, tail = _column(column, j), k.choose(places > j, column, 0)
        # The sum of the sizes is near enough to the norm to keep the squares in range.
        total = abs(tail).sum(-1, keepdims=True)
        done = (total == 0) & (head.imag == 0)
        scale = total + abs(head)
        squares = jnp.square(abs(tail) / scale).sum(-1, keepdims=True)
        norm = scale * jnp.sqrt(squares + jnp.square(abs(head) / scale))
        beta = k.choose(done, head, k.choose(head.real < 0, norm, -norm).astype(x.dtype))
        tau = k.choose(done, 0, (beta - head) / beta)
        vector = tail / k.choose(done, 1, head - beta) + (places == j).astype(x.dtype)
        vector, beta, tau = (each[..., None, :] for each in (vector, beta, tau))
        x -= _outer(tau.conj() * vector, vector.conj() @ x)
        return x, [vector, _row(x, j), beta, tau]

    if count == 0:
        return x, k.zeros(op.outs[1].shape, x.dtype)
    _, (vectors, upper, betas, taus) = _sweep(count, step, _stacked(x))
    rows, columns = grid(x)
    upper = k.choose(rows == columns, _extended(betas, height), _extended(upper, height))
    packed = k.choose(rows > columns, _extended(vectors, width).mT, upper)
    return k.reshape(packed, x.shape), k.reshape(taus, op.outs[1].shape)


@rule("householder_product", Takes.COMPLEX)
def _householder_product(op: Op, x: Array, taus: Array) -> Array:
    """Multiplies all reflections at once, as `I - V T V^H`. The inverse of T is triangular."""
    rows, columns = grid(x)
    identity, count = (rows == columns).astype(x.dtype), taus.shape[-1]
    if count == 0:
        return jnp.broadcast_to(identity, x.shape)
    vectors = k.cut(k.choose(rows > columns, x, identity), x.ndim - 1, 0, count)
    scaled = taus[..., None] * vectors.mT.conj()
    right = k.cut(scaled, x.ndim - 1, 0, x.shape[-1])
    solved = lax.linalg.triangular_solve(
        scaled @ vectors, right, left_side=True, unit_diagonal=True
    )
    return identity - vectors @ solved
