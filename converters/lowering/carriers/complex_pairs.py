"""Complex arithmetic on real and imaginary parts, for targets that have no complex dtype.

Finite results agree with JAX. Where JAX gives an infinity in one part, these may give NaN.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcross.converters.ir.graph import Op, Type
from jaxcross.converters.lowering.carrying import join, split
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.lookup import find_for_complex

_LINEAR = {"add", "sub", "neg", "reduce_sum", "cumsum", "sum_rows", "reduce_window_sum"}
_BILINEAR = {"mul", "matmul", "conv2d", "grouped_conv2d", "depthwise_conv2d", "conv3d"}
_BILINEAR |= {"conv2d_transpose"}


def rule(op: Op, *args: Array) -> Any:
    """Lowers an op with a complex operand or result."""
    if op.name == "complex":
        return join(op.dtype, *args)
    if op.name in _LINEAR:
        parts = [split(x) if x.dtype == op.dtype else [x, x] for x in args]
        return join(op.dtype, *(_on_reals(op, *xs) for xs in zip(*parts, strict=True)))
    if op.name in _BILINEAR:
        (a, b), (c, d) = (split(x.astype(op.dtype)) for x in args)
        product = functools.partial(_on_reals, op)
        return join(op.dtype, product(a, c) - product(b, d), product(a, d) + product(b, c))
    if op.name in _OF_PARTS:
        dtype = jnp.result_type(op.dtype, *args)  # `conj` also takes a real operand.
        return _OF_PARTS[op.name](*(part for x in args for part in split(x.astype(dtype))))
    if op.name in _OF_WHOLES:
        return _OF_WHOLES[op.name](*args)
    return find_for_complex(op)(op, *args)


def _on_reals(op: Op, *args: Array) -> Array:
    out = Type(op.shape, jnp.finfo(op.dtype).dtype)
    return k.apply(dataclasses.replace(op, outs=(out,), primitive=None), *args)[0]


def _magnitude(a: Array, b: Array) -> Array:
    large, small = jnp.maximum(abs(a), abs(b)), jnp.minimum(abs(a), abs(b))
    ratio = k.choose(large == small, 1.0, small / large)
    return large * jnp.sqrt(1 + ratio * ratio)


def _divide(a: Array, b: Array, c: Array, d: Array) -> Array:
    scale = jnp.maximum(abs(c), abs(d))
    c, d = c / scale, d / scale
    norm = (c * c + d * d) * scale
    return lax.complex((a * c + b * d) / norm, (b * c - a * d) / norm)


def _sqrt(a: Array, b: Array) -> Array:
    large = jnp.sqrt(_magnitude(a, b) / 2 + abs(a) / 2)
    small = k.choose(large == 0, 0.0, abs(b) / (2 * large))
    imaginary = k.choose(a >= 0, small, large)
    return lax.complex(k.choose(a >= 0, large, small), k.choose(b < 0, -imaginary, imaginary))


def _tanh(a: Array, b: Array) -> Array:
    a = jnp.clip(a, -20, 20)  # Beyond this the result no longer changes, and sinh overflows.
    norm = jnp.sinh(a) ** 2 + jnp.cos(b) ** 2
    return lax.complex(jnp.sinh(a) * jnp.cosh(a) / norm, jnp.sin(b) * jnp.cos(b) / norm)


def _expm1(a: Array, b: Array) -> Array:
    real = jnp.expm1(a) * jnp.cos(b) - 2 * jnp.sin(b / 2) ** 2
    return lax.complex(real, jnp.exp(a) * jnp.sin(b))


def _log1p(a: Array, b: Array) -> Array:
    near = jnp.log1p(a * (2 + a) + b * b) / 2
    real = k.choose(_magnitude(a, b) < 0.5, near, jnp.log(_magnitude(1 + a, b)))
    return lax.complex(real, jnp.arctan2(b, 1 + a))


def _power(x: Array, y: Array) -> Array:
    at_zero = (y == 0).astype(x.dtype)
    return k.choose((x == 0) & (y.real >= 0), at_zero, jnp.exp(y.astype(x.dtype) * jnp.log(x)))


_OF_PARTS: dict[str, Callable[..., Array]] = {
    "real": lambda a, b: a,
    "imag": lambda a, b: b,
    "conj": lambda a, b: lax.complex(a, -b),
    "abs": _magnitude,
    "eq": lambda a, b, c, d: (a == c) & (b == d),
    "ne": lambda a, b, c, d: (a != c) | (b != d),
    "div": _divide,
    "sqrt": _sqrt,
    "exp": lambda a, b: lax.complex(jnp.exp(a) * jnp.cos(b), jnp.exp(a) * jnp.sin(b)),
    "expm1": _expm1,
    "log": lambda a, b: lax.complex(jnp.log(_magnitude(a, b)), jnp.arctan2(b, a)),
    "log1p": _log1p,
    "sin": lambda a, b: lax.complex(jnp.sin(a) * jnp.cosh(b), jnp.cos(a) * jnp.sinh(b)),
    "cos": lambda a, b: lax.complex(jnp.cos(a) * jnp.cosh(b), -jnp.sin(a) * jnp.sinh(b)),
    "sinh": lambda a, b: lax.complex(jnp.sinh(a) * jnp.cos(b), jnp.cosh(a) * jnp.sin(b)),
    "cosh": lambda a, b: lax.complex(jnp.cosh(a) * jnp.cos(b), jnp.sinh(a) * jnp.sin(b)),
    "tanh": _tanh,
}

_OF_WHOLES: dict[str, Callable[..., Array]] = {
    "pow": _power,
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "tan": lambda x: -1j * jnp.tanh(1j * x),
}
