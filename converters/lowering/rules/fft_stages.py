"""Fourier transforms of middling length as two matrix products, by Cooley and Tukey's splitting.

A length n is `long * short`. The first stage transforms the samples that lie `short` apart. The
second has a matrix for each frequency of the first, with the twiddle factors multiplied in. Real
and imaginary parts are rows of one array whose last axis is the batch, so each product is wide.
A real signal needs only half of the first stage's frequencies: the others are their conjugates.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxcross.converters.ir.graph import Dim, is_static
from jaxcross.converters.lowering.rules import kernel_calls as k

# A shorter transform is one product, and a longer one would have matrices of megabytes.
_LENGTHS = range(65, 4097)
_LONGEST_STAGE = 128


def _roots(turns: NDArray[Any], length: int) -> NDArray[Any]:
    """`exp(-2 pi i turns / length)`, with exact zeros, so that a real result has no other part."""
    return np.asarray(np.exp(-2j * np.pi * (turns % length) / length).round(15))


def _as_reals(matrices: NDArray[Any]) -> NDArray[Any]:
    """The real matrices that map real parts and then imaginary parts as complex matrices do."""
    return np.block([[matrices.real, -matrices.imag], [matrices.imag, matrices.real]])


def _product(matrices: NDArray[Any], x: Array) -> Array:
    count, rows, inner = matrices.shape
    x = k.reshape(x, (count, inner, x.size // (count * inner)))
    stack, flags = jnp.asarray(matrices, x.dtype), {"transpose_a": False, "transpose_b": False}
    return k.call("matmul", (count, rows, x.shape[2]), x.dtype, stack, x, **flags)


def _columns(x: Array) -> Array:
    return k.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])).T


@dataclass(frozen=True)
class Stages:
    """The two stages of a transform whose length is `long * short`."""

    long: int
    short: int

    @staticmethod
    def of(length: Dim) -> Stages | None:
        """The stages for this length, if it is worth splitting and has suitable factors."""
        if not is_static([length]) or length not in _LENGTHS:
            return None
        short = max(f for f in range(1, math.isqrt(length) + 1) if length % f == 0)
        return Stages(length // short, short) if length // short <= _LONGEST_STAGE else None

    @property
    def length(self) -> int:
        return self.long * self.short

    def complex_transform(self, x: Array, inverse: bool) -> Array:
        """The transform of the last axis. The inverse is the same read backwards, and scaled."""
        first = _as_reals(self._first(self.long)[:, None]).reshape(1, 2 * self.long, -1)
        second = _as_reals(self._second(self.long)) / (self.length if inverse else 1)
        samples = k.concatenate([_columns(x.real), _columns(x.imag)], 0)
        bins = np.arange(self.length) * (-1 if inverse else 1) % self.length
        return self._spectrum(_product(second, _product(first, samples)), bins, x.shape[:-1])

    def real_transform(self, x: Array) -> Array:
        """The first half of the transform of a real last axis."""
        first, second = self._real_matrices()
        bins = np.arange(self.length // 2 + 1)
        computed = np.where(bins % self.long < len(second), bins, self.length - bins)
        y = _product(second, _product(first, _columns(x)))
        return self._spectrum(y, computed, x.shape[:-1])

    def inverse_real_transform(self, half: Array) -> Array:
        """The real signal with this half of a spectrum, by the forward matrices transposed."""
        first, second = self._real_matrices()
        frequencies = self._frequencies(len(second))
        bins = np.minimum(frequencies, self.length - frequencies)
        places = jnp.asarray(np.hstack([bins, bins + half.shape[-1]]), np.int32)
        parts = k.take(k.concatenate([_columns(half.real), _columns(half.imag)], 0), places)
        # A frequency counts for its conjugate too, unless the same matrix has that as well.
        counts = np.where(2 * np.arange(len(second)) % self.long, 2, 1)[:, None, None]
        y = _product(first.mT, _product(second.mT * counts / self.length, parts))
        y = k.reshape(y, (self.length, parts.shape[-1])).T
        return k.reshape(y, (*half.shape[:-1], self.length))

    def _frequencies(self, count: int) -> NDArray[Any]:
        """The frequencies of the second stage's results, for `count` of the first stage's."""
        return np.arange(count)[:, None] + self.long * np.arange(self.short)

    def _first(self, count: int) -> NDArray[Any]:
        return _roots(np.outer(np.arange(count), np.arange(self.long)), self.long)

    def _second(self, count: int) -> NDArray[Any]:
        return _roots(self._frequencies(count)[..., None] * np.arange(self.short), self.length)

    def _real_matrices(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The stages for a real signal. A frequency past the middle gives its mirror image."""
        count = self.long // 2 + 1
        first, second = self._first(count), _as_reals(self._second(count))
        second[:, self.short :][2 * self._frequencies(count) > self.length] *= -1
        return np.stack([first.real, first.imag], 1).reshape(1, 2 * count, self.long), second

    def _spectrum(self, y: Array, frequencies: NDArray[Any], batch: tuple[Dim, ...]) -> Array:
        """Picks these frequencies from the second stage's result, as a complex last axis."""
        rows = k.reshape(y, (y.shape[0] * y.shape[1], y.shape[2]))
        real = frequencies % self.long * 2 * self.short + frequencies // self.long
        parts = (k.take(rows, jnp.asarray(at, np.int32)).T for at in (real, real + self.short))
        return lax.complex(*(k.reshape(part, (*batch, len(frequencies))) for part in parts))
