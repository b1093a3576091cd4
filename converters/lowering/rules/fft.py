"""Fourier transforms, from the complex transform of the last axis."""

from __future__ import annotations

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op, is_static
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.fft_stages import Stages
from jaxcross.converters.lowering.rules.registry import Takes, rule

# Longer transforms are split in two, where their length has a factor.
_LONGEST_PRODUCT = 64


def _transform(x: Array, axis: int, inverse: bool) -> Array:
    if x.shape[axis] == 1:
        return x
    return jnp.swapaxes(k.like("dft", jnp.swapaxes(x, axis, -1), inverse=inverse), axis, -1)


@rule("fft", Takes.COMPLEX)
def _fft(op: Op, x: Array) -> Array:
    kind, lengths = op["fft_type"], op["fft_lengths"]
    last, axes = x.ndim - 1, range(x.ndim - len(lengths), x.ndim)
    inverse = kind in (lax.FftType.IFFT, lax.FftType.IRFFT)
    stages = Stages.of(lengths[-1])
    if kind == lax.FftType.RFFT and stages:
        x = stages.real_transform(x)
    elif kind == lax.FftType.RFFT:
        x = k.cut(_transform(x.astype(op.dtype), last, inverse), last, 0, op.shape[last])
    for axis in axes if kind in (lax.FftType.FFT, lax.FftType.IFFT) else axes[:-1]:
        x = _transform(x, axis, inverse)
    if kind != lax.FftType.IRFFT:
        return x
    if stages:
        return stages.inverse_real_transform(x)
    # The missing half of the spectrum mirrors the given one.
    place, length = k.positions(lengths[-1]), k.size(lengths[-1])
    whole = k.take(x, jnp.minimum(place, length - place), last)
    return _transform(k.choose(place > length - place, whole.conj(), whole), last, inverse).real


def _roots(rows: Array, columns: Array, length: Array, inverse: bool, dtype: np.dtype) -> Array:
    turns = lax.rem(rows * columns, length).astype(dtype) / length.astype(dtype)
    angles = turns * (2 * math.pi if inverse else -2 * math.pi)
    return lax.complex(jnp.cos(angles), jnp.sin(angles))


@rule("dft", Takes.COMPLEX)
def _dft(op: Op, x: Array) -> Array:
    """Cooley and Tukey's splitting, down to products with small matrices."""
    n, inverse, real = x.shape[-1], op["inverse"], jnp.finfo(x.dtype).dtype
    if stages := Stages.of(n):
        return stages.complex_transform(x, inverse)
    length = jnp.asarray(k.size(n))
    long = is_static([n]) and n > _LONGEST_PRODUCT
    rows = max(f for f in range(1, math.isqrt(n) + 1) if n % f == 0) if long else 1
    if rows == 1:
        y = x @ _roots(k.positions(n, 0, 2), k.positions(n, 1, 2), length, inverse, real)
        scale = length.astype(real)
        return lax.complex(y.real / scale, y.imag / scale) if inverse else y
    grid = _transform(k.reshape(x, (math.prod(x.shape[:-1]), rows, n // rows)), 1, inverse)
    grid *= _roots(k.positions(rows, 1, 3), k.positions(n // rows, 2, 3), length, inverse, real)
    return k.reshape(_transform(grid, 2, inverse).mT, x.shape)
