"""Carries uint32 as two 16-bit halves, for a target that stores integers in floats (WebGL).

No intermediate exceeds 2**24, so random bits come out exactly. An op that has no rule here is
computed on one int32, which is exact as far as the target's integers are.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import INT32, Op, Type
from jaxcross.converters.lowering.carrying import join
from jaxcross.converters.lowering.families import COMPARISONS
from jaxcross.converters.lowering.rules import bits as bit_rules
from jaxcross.converters.lowering.rules import float_bits, random
from jaxcross.converters.lowering.rules import kernel_calls as k

UINT32 = np.dtype(np.uint32)
_HALF, _BYTE = 2**16, 2**8


def rule(op: Op, *args: Array) -> Any:
    """Lowers an op with a uint32 operand or result."""
    if op.name in _RULES and all(x.dtype == UINT32 for x in args):
        return _RULES[op.name](op, *args)
    if op.name == "convert_element_type":
        return _convert(args[0], op.dtype)
    if op.name == "bitcast_convert_type":
        return _bitcast(args[0], op.dtype)

    def signed(dtype: Any) -> Any:
        return INT32 if isinstance(dtype, np.dtype) and dtype == UINT32 else dtype

    outs = tuple(Type(out.shape, signed(out.dtype)) for out in op.outs)
    own = dataclasses.replace(op, outs=outs, params={n: signed(x) for n, x in op.params.items()})
    results = k.apply(own, *(x.astype(signed(x.dtype)) for x in args))
    return [y.astype(out.dtype) for y, out in zip(results, op.outs, strict=True)]


def signed_xor(op: Op, x: Array, y: Array) -> Array:
    """Lowers an int32 xor without its sign bits, whose digits would take the sum past 2**24."""
    plain = bit_rules.xor_by_table(*(jnp.maximum(each, ~each) for each in (x, y)))
    return k.choose((x < 0) == (y < 0), plain, ~plain)


def _split(x: Array) -> list[Array]:
    """The high half and the low half of a uint32 array."""
    return k.apply(Op("parts", (Type(x.shape, INT32),) * 2), x)


def _divided(x: Array, by: Any) -> tuple[Array, Array]:
    quotient = k.elementwise("floor_div", x, by)
    return quotient, x - quotient * by


def _carried(high: Any, low: Array) -> Array:
    """Joins halves that may be out of range, carrying the low half's overflow into the high."""
    carry, low = _divided(low, _HALF)
    return join(UINT32, _divided(carry + high, _HALF)[1], low)


def _by_half(function: Callable[..., Array], carries: bool) -> Callable[..., Array]:
    def apply(op: Op, *args: Array) -> Array:
        high, low = map(function, *map(_split, args))
        return _carried(high, low) if carries else join(UINT32, high, low)

    return apply


def _mul(op: Op, x: Array, y: Array) -> Array:
    (a, b), (c, d) = _split(x), _split(y)

    def product(p: Array, q: Array) -> tuple[Array, Array]:
        upper, lower = _divided(q, _BYTE)
        (h1, l1), (h2, l2) = _divided(p * upper, _BYTE), _divided(p * lower, _HALF)
        return h1 + h2, l1 * _BYTE + l2

    high, low = product(b, d)
    return _carried(high + product(a, d)[1] + product(b, c)[1], low)


def _shift(op: Op, x: Array, n: Array) -> Array:
    is_left = op.name == "shift_left"

    def by(x: Array, bits: int) -> Array:
        (high, low), zero = _split(x), k.zeros((), INT32)
        if bits >= 16:
            moved = join(UINT32, *((low, zero) if is_left else (zero, high)))
            return by(moved, min(bits, 32) - 16)
        cut = 2 ** (16 - bits if is_left else bits)
        (a, b), (c, d) = _divided(high, cut), _divided(low, cut)
        halves = (
            (b * (_HALF // cut) + c, d * (_HALF // cut)) if is_left else (a, b * (_HALF // cut) + c)
        )
        return join(UINT32, *halves) if bits else x

    if op.scalars[1] is not None:
        return by(x, int(op.scalars[1]))
    for bits in (1, 2, 4, 8, 16):
        x = k.choose(_divided(_split(n)[1], 2 * bits)[1] >= bits, by(x, bits), x)
    return k.choose(n < 32, x, UINT32.type(0))


def _compare(op: Op, x: Array, y: Array) -> Any:
    (a, b), (c, d) = _split(x), _split(y)
    return getattr(lax, op.name)(k.choose(a == c, b - d, a - c), np.int32(0))


def _division(op: Op, x: Array, y: Array) -> Any:
    """Long division: by bytes for a small constant divisor, and otherwise by bits."""
    if op.scalars[1] is not None and 0 < (by := int(op.scalars[1])) <= _HALF:
        rest, digits = k.zeros((), INT32), []
        for byte in (byte for half in _split(x) for byte in _divided(half, _BYTE)):
            digit, rest = _divided(rest * _BYTE + byte, by)
            digits.append(digit)
        quotient = join(UINT32, digits[0] * _BYTE + digits[1], digits[2] * _BYTE + digits[3])
        return quotient if op.name == "div" else rest.astype(UINT32)

    def step(_: Any, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, bits = carry
        more = (rest << 1) + (bits >> 31)
        fits = (more >= y) | (rest >> 31 > 0)
        return k.choose(fits, more - y, more), (bits << 1) + fits.astype(UINT32)

    start = k.zeros(op.shape, UINT32), k.broadcast(x, op.shape)
    rest, quotient = lax.fori_loop(0, 32, step, start)
    return quotient if op.name == "div" else rest


def _convert(x: Array, dtype: Any) -> Array:
    if dtype == UINT32 and jnp.issubdtype(x.dtype, jnp.floating):
        x = jnp.clip(x.astype(np.float32), 0, 2.0**32)
        high = jnp.minimum(jnp.floor(x / _HALF), _HALF - 1)
        low = jnp.minimum(x - high * _HALF, _HALF - 1)
        return join(UINT32, high.astype(INT32), low.astype(INT32))
    if dtype == UINT32:
        return _carried(0, x.astype(INT32))
    high, low = _split(x)
    if dtype.kind == "b":
        return high + low > 0
    if not jnp.issubdtype(dtype, jnp.integer):
        return (high.astype(np.float32) * _HALF + low.astype(np.float32)).astype(dtype)
    if dtype.itemsize < 4:
        return low.astype(dtype)
    return (k.choose(high < _HALF // 2, high, high - _HALF) * _HALF + low).astype(dtype)


def _bitcast(x: Array, dtype: Any) -> Array:
    if x.dtype != UINT32:
        return lax.bitcast_convert_type(x, INT32).astype(UINT32)
    if dtype != np.float32:
        return lax.bitcast_convert_type(x.astype(INT32), dtype)
    high, low = _split(x)
    head, top = _divided(high, 2**7)
    return float_bits.from_fields(head, top * _HALF + low, dtype)


_RULES: dict[str, Callable[..., Array]] = {
    **{name: _by_half(getattr(lax, name), True) for name in ("add", "sub", "neg")},
    **{name: _by_half(getattr(lax, f"bitwise_{name}"), False) for name in ("and", "or")},
    "xor": _by_half(bit_rules.xor_by_table, False),
    **dict.fromkeys(COMPARISONS, _compare),
    "not": _by_half(lambda half: _HALF - 1 - half, False),
    "mul": _mul,
    "div": _division,
    "rem": _division,
    "max": lambda op, x, y: k.choose(x < y, y, x),
    "min": lambda op, x, y: k.choose(x < y, x, y),
    "rotate_left": random.rotate_left,
    "shift_left": _shift,
    "shift_right_logical": _shift,
}
