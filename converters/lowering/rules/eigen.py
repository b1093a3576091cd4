"""Eigenvalues and singular values. Vectors are defined up to sign or phase, as in JAX."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op, Type, is_static
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.linalg import grid, repeat
from jaxcross.converters.lowering.rules.registry import Takes, rule

# Jacobi's method converges quadratically: this is enough for thousands of rows.
_SWEEPS = 15


def _whole_spectrum(op: Op, size: int) -> None:
    if op["subset_by_index"] not in (None, (0, size)):
        raise Refused("not for a subset of the spectrum")


def _on_finite(name: str, op: Op, outs: tuple[Type, ...], x: Array) -> list[Array]:
    """Runs a kernel, giving NaN for a matrix that is not finite. TensorFlow would raise on one."""
    finite = jnp.isfinite(x).all((-2, -1), keepdims=True)
    results = k.apply(Op(name, outs, op.params), k.choose(finite, x, 0))
    return [k.choose(k.reshape(finite, finite.shape[: y.ndim]), y, np.nan) for y in results]


@rule("eigh", Takes.COMPLEX)
def _eigh(op: Op, x: Array) -> list[Array]:
    _whole_spectrum(op, x.shape[-1])
    rows, columns = grid(x)
    given = rows >= columns if op["lower"] else rows <= columns
    return _on_finite("hermitian_eig", op, op.outs, k.choose(given, x, x.mT.conj()))


@rule("svd", Takes.COMPLEX)
def _svd(op: Op, x: Array) -> list[Array]:
    if 0 in x.shape:
        raise Refused("not for an empty matrix")
    _whole_spectrum(op, op.shape[-1])
    return _on_finite("singular_values", op, op.outs, x)


@rule("eig", Takes.COMPLEX)
def _eig(op: Op, x: Array) -> list[Array]:
    values, right = _on_finite("general_eig", op, (op.outs[0], Type(x.shape, op.dtype)), x)
    results = [values]
    if op["compute_left_eigenvectors"]:
        left = jnp.linalg.inv(right).mT.conj()
        results.append(left / jnp.linalg.norm(left, axis=-2, keepdims=True))
    return [*results, right] if op["compute_right_eigenvectors"] else results


def _partners(size: int) -> Any:
    """A round-robin tournament: in each round, each index's partner, or itself if it has none."""
    if not is_static([size]):
        raise Refused("not for a matrix of symbolic size")
    return ((np.arange(size)[:, None] - np.arange(size)) % size).astype(np.int32)


def _rotation(own: Array, other: Array, between: Array, partner: Array) -> tuple[Array, Array]:
    """The cosines and sines that clear the off-diagonal entry of each pair's 2 by 2 matrix."""
    place = k.positions(partner.shape[0])
    gap = other - own
    forward = k.choose(gap == 0, place < partner, gap > 0)
    tangent = 2 * between / (abs(gap) + jnp.hypot(gap, 2 * between))
    tangent = k.choose((between == 0) | (place == partner), 0, k.choose(forward, tangent, -tangent))
    cosine = lax.rsqrt(1 + tangent * tangent)
    return cosine[..., None, :], (tangent * cosine)[..., None, :]


def _rotated(x: Array, partner: Array, cosine: Array, sine: Array) -> Array:
    return cosine * x - sine * k.take(x, partner, x.ndim - 1)


def _sweep(x: Array, entries: Any, two_sided: bool) -> tuple[Array, Array]:
    """Rotates pairs of columns, all pairs of a round at once. Returns x and the rotations."""
    size = x.shape[-1]
    partners = jnp.asarray(_partners(size))

    def step(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, basis = state
        partner = k.take(partners, number % size)
        own, between = entries(x, k.take(x, partner, x.ndim - 1))
        between = (between + k.take(between, partner, x.ndim - 2)) * 0.5
        rotation = partner, *_rotation(own, k.take(own, partner, x.ndim - 2), between, partner)
        x = _rotated(x, *rotation)
        return _rotated(x.mT, *rotation) if two_sided else x, _rotated(basis, *rotation)

    identity = jnp.broadcast_to(jnp.eye(size, dtype=x.dtype), (*x.shape[:-2], size, size))
    result: tuple[Array, Array] = repeat(_SWEEPS * size, step, (x, identity))
    return result


def _diagonal(x: Array) -> Array:
    return k.choose(jnp.equal(*grid(x)), x, 0).sum(-2)


def _columns(x: Array, order: Array) -> Array:
    return jnp.take_along_axis(x, order[..., None, :], -1, mode="clip")


@rule("hermitian_eig")
def _jacobi_eigh(op: Op, x: Array) -> tuple[Array, Array]:
    x, vectors = _sweep(x, lambda x, swapped: (_diagonal(x), _diagonal(swapped)), two_sided=True)
    values = _diagonal(x)
    return _columns(vectors, jnp.argsort(values)), jnp.sort(values)


@rule("singular_values")
def _jacobi_svd(op: Op, x: Array) -> Any:
    _partners(x.shape[-2] + x.shape[-1])
    wide = x.shape[-2] < x.shape[-1]
    scale = abs(x).max((-2, -1), keepdims=True)
    x = (x.mT if wide else x) / k.choose(scale == 0, 1, scale)
    x, right = _sweep(x, lambda x, swapped: ((x * x).sum(-2), (x * swapped).sum(-2)), False)
    norms = jnp.sqrt((x * x).sum(-2))
    values = -jnp.sort(-norms) * scale[..., 0]
    if not op["compute_uv"]:
        return values
    # The columns are orthogonal. QR scales them, and completes them where the rank falls short.
    order = jnp.argsort(-norms)
    left, r = lax.linalg.qr(_columns(x, order), full_matrices=op["full_matrices"])
    signs = k.choose(_diagonal(r)[..., None, :] < 0, np.asarray(-1, x.dtype), 1)
    right = _columns(right, order) * signs
    return (values, right, left.mT) if wide else (values, left, right.mT)
