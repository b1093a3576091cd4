"""Bitcasts of floats and rounding to fewer bits, by arithmetic where a target has no bitcast."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import Takes, rule


def _layout(dtype: Any) -> tuple[int, int, Any]:
    """The mantissa's width, the highest exponent field, and the power of two for each field."""
    if dtype not in (np.float32, np.float16, jnp.bfloat16):
        raise Refused(f"needs the bits of {dtype}")
    info = jnp.finfo(dtype)
    top = 2**info.nexp - 1
    powers = 2.0 ** (np.clip(np.arange(top + 1), 1, top - 1) - top // 2)
    return int(info.nmant), top, powers.astype(np.float32)


def decode(bits: Array, dtype: Any) -> Array:
    """The float32 values of the `dtype` whose bits stand at the low end of these int32s."""
    width = _layout(dtype)[0]
    head = bits >> width
    return from_fields(head, bits - (head << width), dtype)


def from_fields(head: Array, mantissa: Array, dtype: Any) -> Array:
    """The float32 values of `dtype` numbers, from their sign and exponent (`head`) and mantissa."""
    width, top, powers = _layout(dtype)
    exponent = head - ((head >> top.bit_length()) << top.bit_length())
    fraction = mantissa.astype(np.float32) * 2.0**-width
    size = k.choose(exponent == 0, fraction, fraction + 1) * k.lookup(powers, exponent)
    special = k.choose(fraction == 0, np.float32(np.inf), np.nan)
    size = k.choose(exponent == top, special, size)
    return k.choose(head == exponent, size, -size)


def encode(x: Array, dtype: Any) -> Array:
    """The inverse of `decode`, sign-extended. Every NaN gives the bits of the usual one."""
    width, top, powers = _layout(dtype)
    finite = abs(x) < math.inf
    size = k.choose(finite, abs(x), 1)
    # The logarithm is within 1 of the exponent, and the comparisons settle it.
    guess = jnp.log(jnp.maximum(size, powers[0])) * (1 / math.log(2)) + (top // 2 + 0.5)
    exponent = jnp.clip(k.call("cast", x.shape, np.int32, jnp.floor(guess)), 1, top - 1)
    exponent = jnp.maximum(exponent - (size < k.lookup(powers, exponent)).astype(np.int32), 1)
    significand = size / k.lookup(powers, exponent) * 2.0**width
    bits = ((exponent - 1) << width) + k.call("cast", x.shape, np.int32, significand)
    special = k.choose(x == x, np.int32(top << width), (2 * top + 1) << (width - 1))
    bits = k.choose(finite, bits, special)
    return k.choose((x < 0) | (1 / x < 0), bits + -((top + 1) << width), bits)


@rule("bitcast_convert_type")
def _bitcast_convert_type(op: Op, x: Array) -> Array:
    return x if x.dtype == op.dtype else k.call("bitcast", op.shape, op.dtype, x)


@rule("bitcast")
def _bitcast(op: Op, x: Array) -> Array:
    if x.dtype == np.int32 and op.dtype == np.float32:
        return decode(x, op.dtype)
    if x.dtype == np.float32 and op.dtype == np.int32:
        return encode(x, x.dtype)
    raise Refused(f"needs a bitcast from {x.dtype} to {op.dtype}")


def _as_integer(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.dtype(f"int{8 * x.dtype.itemsize}"))


def total_order(x: Array) -> Array:
    """Integers that are ordered as -NaN < -inf < -0 < 0 < inf < NaN."""
    bits = _as_integer(x)
    return k.choose(bits < 0, (jnp.iinfo(bits.dtype).min - bits) - 1, bits)


@rule("eq_to lt_to le_to", Takes.ANY)
def _compare_totally(op: Op, x: Array, y: Array) -> Array:
    if jnp.issubdtype(x.dtype, jnp.floating):
        x, y = total_order(x), total_order(y)
    return {"eq_to": lax.eq, "lt_to": lax.lt, "le_to": lax.le}[op.name](x, y)


@rule("nextafter")
def nextafter(op: Op, x: Array, toward: Array) -> Array:
    """Steps to the next float by adding 1 or -1 to its bits."""
    bits = _as_integer(x)
    one = bits.dtype.type(1)
    stepped = bits + k.choose((toward > x) == (x > 0), one, -1)
    from_zero = k.choose(toward > 0, one, jnp.iinfo(bits.dtype).min + 1)
    result = lax.bitcast_convert_type(k.choose(x == 0, from_zero, stepped), x.dtype)
    return k.choose((x != x) | (toward != toward), np.nan, k.choose(x == toward, toward, result))


@rule("reduce_precision")
def _reduce_precision(op: Op, x: Array) -> Array:
    info, y = jnp.finfo(x.dtype), x
    if (dropped := info.nmant - op["mantissa_bits"]) > 0:
        bits = _as_integer(x)
        bits += ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)
        y = lax.bitcast_convert_type((bits >> dropped) << dropped, x.dtype)
    if op["exponent_bits"] < info.nexp:
        bias = 2 ** (op["exponent_bits"] - 1) - 1
        y = k.choose(abs(y) < 2.0 ** (1 - bias), x * 0, y)
        y = k.choose(abs(y) >= 2.0 ** (bias + 1), y * math.inf, y)
    return k.choose(x == x, y, x)


@rule("round_to")
def _round_to(op: Op, x: Array) -> Array:
    if op["to"] in (np.float16, jnp.bfloat16):
        return k.like("round_by_cast", x, to=op["to"])
    return _round_by_arithmetic(op, x)


@rule("round_by_cast")
def _round_by_arithmetic(op: Op, x: Array) -> Array:
    """Rounds float32 values to the nearest of a narrower dtype, ties to even."""
    info = jnp.finfo(op["to"])
    if info.nmant < 2:
        raise Refused(f"not for {op['to']}")
    # Veltkamp's splitting, scaled down where it would overflow.
    large = abs(x) > 2.0**64
    scaled = k.choose(large, x * 2.0**-32, x)
    spread = scaled * 2.0 ** (23 - info.nmant) + scaled
    y = spread - (spread - scaled)
    y = k.choose(large, y * 2.0**32, y)
    if info.nexp < 8:
        step = float(info.smallest_subnormal)
        y = k.choose(abs(x) < float(info.tiny), k.like("round_even", x * (1 / step)) * step, y)
    overflow = float(np.float32(np.inf).astype(op["to"]))  # NaN in a dtype that has no infinity.
    return k.choose(abs(y) <= float(info.max), y, x * overflow)
