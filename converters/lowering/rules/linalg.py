"""Triangular factorisations and solves. LU needs no rule: JAX's own decomposition is used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, core, lax

from jaxcross.converters.ir.graph import Dim, Op
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule


def repeat(count: Dim, step: Callable[[Array, Any], Any], state: Any) -> Any:
    """Runs `state = step(index, state)` `count` times, as a while loop."""
    return lax.while_loop(
        lambda pair: pair[0] < k.size(count),
        lambda pair: (pair[0] + 1, step(*pair)),
        (jnp.zeros((), np.int32), state),
    )[1]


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
    rows, columns = grid(x)

    def step(j: Array, x: Array) -> Array:
        column = _column(x, j)
        column = k.choose(rows >= j, column / jnp.sqrt(_row(column, j).real), 0)
        return k.choose(
            columns == j, column, x - k.choose(columns > j, column * column.mT.conj(), 0)
        )

    result: Array = repeat(x.shape[-1], step, x)
    return result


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
    rows, _ = grid(b)

    def step(j: Array, b: Array) -> Array:
        column = _column(a, j)
        solved = _row(b, j) / _row(column, j)
        return k.choose(rows > j, b - column * solved, k.choose(rows == j, solved, b))

    result: Array = repeat(a.shape[-1], step, b)
    return result


def _reflect(x: Array, vector: Array, tau: Array) -> Array:
    return x - (tau * vector) * (vector.conj() * x).sum(-2, keepdims=True)


@rule("geqrf", Takes.COMPLEX)
def _householder_qr(op: Op, x: Array) -> Any:
    """Householder QR with LAPACK's choice of signs, so that Q and R are the ones JAX gives."""
    rows, columns = grid(x)
    count = core.min_dim(*x.shape[-2:])

    def step(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, taus = state
        column = _column(x, j)
        head, tail = _row(column, j), k.choose(rows > j, column, 0)
        scale = jnp.maximum(abs(tail).max(-2, keepdims=True), abs(head))
        norm = scale * jnp.sqrt(
            ((abs(tail) / scale) ** 2).sum(-2, keepdims=True) + (abs(head) / scale) ** 2
        )
        done = (tail == 0).all(-2, keepdims=True) & (head.imag == 0)
        beta = k.choose(done, head, k.choose(head.real < 0, norm, -norm).astype(x.dtype))
        tau = k.choose(done, 0, (beta - head) / beta)
        vector = k.choose(rows == j, 1, k.choose(done, 0, tail / (head - beta)))
        stored = k.choose(rows > j, vector, k.choose(rows == j, beta, column))
        x = k.choose(
            columns > j, _reflect(x, vector, tau.conj()), k.choose(columns == j, stored, x)
        )
        return x, k.choose(k.positions(count) == j, k.reshape(tau, tau.shape[:-1]), taus)

    return repeat(count, step, (x, k.zeros(op.outs[1].shape, x.dtype)))


@rule("householder_product", Takes.COMPLEX)
def _householder_product(op: Op, x: Array, taus: Array) -> Array:
    rows, columns = grid(x)
    count = taus.shape[-1]
    identity = jnp.broadcast_to((rows == columns).astype(x.dtype), x.shape)

    def step(number: Array, q: Array) -> Array:
        j = k.size(count - 1) - number
        vector = k.choose(rows > j, _column(x, j), (rows == j).astype(x.dtype))
        return _reflect(q, vector, _column(taus, j)[..., None])

    return identity if count == 0 else repeat(count, step, identity)
