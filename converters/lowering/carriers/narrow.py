"""Ops on narrow floats, narrow integers and unsigned integers, in terms of their carriers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op, Type
from jaxcross.converters.lowering.carrying import join, part_dtypes, split
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.families import COMPARISONS
from jaxcross.converters.lowering.rules import elementwise, float_bits
from jaxcross.converters.lowering.rules import kernel_calls as k

# These return some of their operands' values, and depend only on their order.
_ORDERING = COMPARISONS | {"max", "min", "reduce_max", "reduce_min", "cummax", "cummin"}
_ORDERING |= {"argmax", "argmin", "reduce_window_max", "reduce_window_min"}
# These give a result that needs no rounding or wrapping.
_CLOSED = _ORDERING | {"and", "or", "xor", "sign", "floor", "ceil", "round", "stop_gradient"}
# These give the same bits for signed and unsigned operands.
_SIGN_BLIND = {"add", "add_any", "sub", "mul", "neg", "square", "integer_pow", "matmul", "iota"}
_SIGN_BLIND |= {"and", "or", "xor", "not", "clz", "population_count", "sum_rows", "dim_as_value"}
_SIGN_BLIND |= {"shift_left", "shift_right_logical", "shift_right_arithmetic", "reduce_window_sum"}
_SIGN_BLIND |= {"reduce_sum", "reduce_prod", "reduce_and", "reduce_or", "reduce_xor", "cumsum"}
_SIGN_BLIND |= {"cumprod", "conv2d", "grouped_conv2d", "depthwise_conv2d", "conv3d", "eq", "ne"}
_SIGN_BLIND |= {"conv2d_transpose", "rotate_left", "shifts_exactly"}
# These would see the bits that a carrier has beyond a narrow integer's width.
_READ_HIGH_BITS = {"shift_right_logical", "shift_right_arithmetic", "clz", "population_count"}
# These are decomposed in the narrow dtype itself, since JAX rounds after each of their steps.
_IN_NARROW_STEPS: dict[str, Callable[..., Array]] = {
    "logistic": lambda op, x: 1 / (1 + jnp.exp(-x)),
    "integer_pow": elementwise.integer_pow,
    "nextafter": float_bits.nextafter,
}


def rule(op: Op, *args: Array) -> Any:
    """Lowers an op with an operand or result that is carried in one wider or signed array."""
    if op.name == "convert_element_type":
        return _convert(args[0], op.dtype)
    if op.name == "bitcast_convert_type":
        return _bitcast(args[0], op.outs[0])
    if op.name in _IN_NARROW_STEPS:
        return _IN_NARROW_STEPS[op.name](op, *args)
    if op.name == "mul" and any(x.dtype != op.dtype for x in args):
        return args[0].astype(op.dtype) * args[1].astype(op.dtype)
    dtype = args[0].dtype if args else op.dtype
    if _is_wide_unsigned(dtype) and op.name not in _SIGN_BLIND:
        return _unsigned(op, *args)
    if op.name in _READ_HIGH_BITS and not _is_wide_unsigned(dtype) and _is_carried(dtype):
        return _within_width(op, *args)
    finish = _joined if op.name in _CLOSED else _narrowed
    return [finish(y, out.dtype) for y, out in zip(_on_carriers(op, *args), op.outs, strict=True)]


def _within_width(op: Op, x: Array, *rest: Array) -> Array:
    """Runs a bit op on a narrow integer's carrier, with the spare high bits set to suit the op."""
    bits = jnp.iinfo(x.dtype).bits
    extend = _signed if op.name == "shift_right_arithmetic" else _low_bits
    (y,) = _on_carriers(op, extend(_carrier(x), bits), *rest)
    return _narrowed(y - (32 - bits) if op.name == "clz" else y, x.dtype)


def _is_carried(dtype: Any) -> bool:
    return len(part_dtypes(dtype)) == 1


def _is_integer(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.integer))


def _is_wide_unsigned(dtype: Any) -> bool:
    return dtype in (np.uint32, np.uint64)


def _carrier_dtype(dtype: Any) -> Any:
    return part_dtypes(dtype)[0] if isinstance(dtype, np.dtype) and _is_carried(dtype) else dtype


def _carrier(x: Array) -> Array:
    return split(x)[0] if _is_carried(x.dtype) else x


def _joined(x: Array, dtype: Any) -> Array:
    return join(dtype, x) if _is_carried(dtype) else x


def _on_carriers(op: Op, *args: Array) -> list[Array]:
    outs = tuple(Type(out.shape, _carrier_dtype(out.dtype)) for out in op.outs)
    params = {name: _carrier_dtype(value) for name, value in op.params.items()}
    return k.apply(dataclasses.replace(op, outs=outs, params=params), *map(_carrier, args))


def _low_bits(x: Array, bits: int) -> Array:
    return jnp.bitwise_and(x, 2**bits - 1)


def _signed(x: Array, bits: int) -> Array:
    """Wraps x to a signed width. Shifts would need integers that TF.js on a GPU does not have."""
    half = 2 ** (bits - 1)
    return jnp.subtract(_low_bits(x + half, bits), half)


def _narrowed(x: Array, dtype: Any) -> Array:
    """Rounds or wraps a carrier's values to `dtype`, and returns them as an array of that dtype."""
    if not _is_carried(dtype) or _is_wide_unsigned(dtype):
        return _joined(x, dtype)
    if not _is_integer(dtype):
        return join(dtype, k.like("round_to", x, to=dtype))
    info = jnp.iinfo(dtype)
    return join(dtype, (_signed if info.min < 0 else _low_bits)(x, info.bits))


def _unsigned(op: Op, *args: Array) -> Any:
    dtype = args[0].dtype
    top_bit = jnp.iinfo(_carrier_dtype(dtype)).min
    if op.name in _ORDERING:  # Adding the top bit turns the unsigned order into the signed one.
        (y,) = _on_carriers(op, *(_carrier(x) + top_bit for x in args))
        is_value = op.dtype == dtype and not op.name.startswith("arg")
        return join(dtype, y + top_bit) if is_value else _joined(y, op.dtype)
    if op.name == "sign":
        return (args[0] != 0).astype(dtype)
    if op.name not in ("div", "rem"):
        raise Refused(f"needs {op.name} for {dtype}")
    # Half the dividend is positive as a signed number, and leaves the quotient at most 1 short.
    x, y = args
    divisor = _carrier(y)
    half = k.elementwise("floor_div", _carrier(x >> 1), jnp.maximum(divisor, 1))
    quotient = join(dtype, k.choose(divisor < 0, 0, half + half))
    quotient += (x - quotient * y >= y).astype(dtype)
    return x - quotient * y if op.name == "rem" else k.choose(y == 0, ~dtype.type(0), quotient)


def _convert(x: Array, dtype: Any) -> Array:
    source, wide = x.dtype, _carrier_dtype(dtype)
    if source.kind == "c":
        return x.real.astype(dtype)
    y = _carrier(x)
    if _is_wide_unsigned(source) and dtype.kind != "b" and not _is_integer(dtype):
        half = 4 * source.itemsize  # Each half is exact as a float, so the sum is rounded once.
        exact = np.float32 if half == 16 and wide not in (np.float64, np.complex128) else np.float64
        high, low = _carrier(x >> half).astype(exact), _low_bits(y, half).astype(exact)
        return _narrowed((high * 2.0**half + low).astype(wide), dtype)
    if source == np.uint32 and wide == np.int64:
        return _joined(_low_bits(y.astype(wide), 32), dtype)
    if y.dtype.kind == "f" and _is_integer(dtype) and _is_carried(dtype):
        return _saturated(y, dtype)
    return (_joined if _always_fits(source, dtype) else _narrowed)(y.astype(wide), dtype)


def _always_fits(source: Any, dtype: Any) -> bool:
    """Whether a cast from bool or an integer dtype needs no rounding or wrapping."""
    exact = source.kind == "b" or (source.kind in "iu" and np.can_cast(source, dtype))
    return bool(exact and dtype.kind in "iuf")


def _saturated(x: Array, dtype: Any) -> Array:
    """Converts floats to a carried integer dtype, clamping them to its range as JAX does."""
    wide = _carrier_dtype(dtype)
    if not _is_wide_unsigned(dtype):
        return join(dtype, jnp.clip(x.astype(wide), jnp.iinfo(dtype).min, jnp.iinfo(dtype).max))
    top = 2.0 ** (8 * dtype.itemsize - 1)
    upper = (x - top).astype(wide) + jnp.iinfo(wide).min
    return join(dtype, k.choose(x >= top, upper, jnp.maximum(x.astype(wide), 0)))


def _width(dtype: Any) -> int:
    return int((jnp.iinfo if _is_integer(dtype) else jnp.finfo)(dtype).bits)


def _bitcast(x: Array, out: Type) -> Array:
    """A bitcast to or from a carried dtype, through integers with the bits at their low end."""
    before, after = _width(x.dtype), _width(out.dtype)
    holder = np.int64 if max(before, after) == 64 else np.int32
    if _is_integer(x.dtype):
        bits = _carrier(x)
    elif _is_carried(x.dtype):
        bits = float_bits.encode(_carrier(x), x.dtype)
    else:
        bits = lax.bitcast_convert_type(x, np.dtype(f"int{before}"))
    bits = bits.astype(holder)
    shifts = np.arange(0, max(before, after), min(before, after), dtype=holder)
    if before > after:
        bits = bits[..., None] >> shifts
    elif before < after:
        bits = (_low_bits(bits, before) << shifts).sum(-1, dtype=holder)
    bits = bits.astype(np.int64 if after == 64 else np.int32)
    if _is_integer(out.dtype):
        return _narrowed(bits, out.dtype)
    if _is_carried(out.dtype):
        return join(out.dtype, float_bits.decode(_low_bits(bits, after), out.dtype))
    return lax.bitcast_convert_type(bits, out.dtype)
