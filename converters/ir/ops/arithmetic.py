"""Ops that work element by element, and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import BOOL, INT32, Array, Op, Type
from jaxcross.converters.ir.ops.declaring import (
    ANY,
    as_stated,
    broadcast_shape,
    declare,
    one_dtype,
    require,
    same,
)


def _special(name: str) -> Callable[..., Any]:
    def compute(*arrays: Array) -> Any:
        from scipy import special  # type: ignore[import-untyped, unused-ignore]

        return getattr(special, name)(*arrays)

    return compute


def _each(kinds: str, dtype: Any = None, /, **functions: Callable[..., Any]) -> None:
    """Declares element-wise ops. The result's `dtype` may be `as_stated`, or None to keep it."""

    def infer(op: Op, *operands: Type) -> Type:
        given = one_dtype(*operands)
        chosen = op.dtype if dtype is as_stated else given if dtype is None else dtype
        return Type(broadcast_shape(*operands), chosen)

    for name, function in functions.items():
        declare(name, kinds, infer, lambda op, *xs, f=function: f(*xs), elementwise=True)


_each("ifc", add=np.add, sub=np.subtract, mul=np.multiply, neg=np.negative, square=np.square)
_each("if", max=np.maximum, min=np.minimum, floor_mod=np.mod)
# `small_mul` is a product of integers that a double holds exactly before it wraps.
_each("i", small_mul=np.multiply, floor_div=np.floor_divide)
_each("i", shift_up=np.left_shift, shift_right=np.right_shift)
_each("bi", **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert})
_each(ANY, BOOL, eq=np.equal, ne=np.not_equal)
_each("if", BOOL, lt=np.less, le=np.less_equal, gt=np.greater, ge=np.greater_equal)
_each("f", BOOL, is_finite=np.isfinite)
_each("fc", div=np.divide, pow=np.power, sqrt=np.sqrt, conj=np.conj)
_each("fc", rsqrt=lambda x: 1 / np.sqrt(x.astype(np.promote_types(x.dtype, np.float64))))
_each("fc", exp=np.exp, expm1=np.expm1, log=np.log, log1p=np.log1p)
_each("fc", logistic=lambda x: 1 / (1 + np.exp(-x)))
_each("fc", sin=np.sin, cos=np.cos, tan=np.tan, asin=np.asin, acos=np.acos, atan=np.atan)
_each("fc", sinh=np.sinh, cosh=np.cosh, tanh=np.tanh)
_each("fc", asinh=np.asinh, acosh=np.acosh, atanh=np.atanh)
_each("f", floor=np.floor, ceil=np.ceil, round_even=np.rint, atan2=np.atan2, nextafter=np.nextafter)
_each("f", relu=lambda x: np.maximum(x, 0), relu6=lambda x: np.clip(x, 0, 6))
_each("f", erf=_special("erf"), erfc=_special("erfc"), erf_inv=_special("erfinv"))
_each("f", lgamma=_special("gammaln"), psi=_special("psi"), zeta=_special("zeta"))
_each("f", polygamma=_special("polygamma"), bessel_i0e=_special("i0e"), bessel_i1e=_special("i1e"))
_each("ifc", as_stated, abs=np.abs)
_each("c", as_stated, real=np.real, imag=np.imag)
_each(ANY, as_stated, cast=lambda x: x)  # The values are in the range of the result's dtype.


def _gelu(op: Op, x: Array) -> Any:
    if op["approximate"]:
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * _special("erfc")(x * -math.sqrt(0.5)) / 2


def _rotate_left(op: Op, x: Array) -> Any:
    word = x.astype(np.uint32)
    return word << op["bits"] | word >> (32 - op["bits"])


def _choice(op: Op, yes: Type, no: Type, condition: Type) -> Type:
    require(condition.dtype == BOOL, "the condition is not bool")
    return Type(broadcast_shape(yes, no, condition), one_dtype(yes, no))


def _below_zero(name: str, function: Callable[[Array], Any]) -> None:
    """Declares an activation that keeps positive numbers, and is else `alpha * function(x)`."""

    def compute(op: Op, x: Array) -> Any:
        return np.where(x > 0, x, op["alpha"] * function(x))

    declare(name, "f", same, compute, elementwise=True)


_below_zero("leaky_relu", np.positive)
_below_zero("elu", np.expm1)
declare("gelu", "f", same, _gelu, elementwise=True)
declare("choose", ANY, _choice, lambda op, yes, no, c: np.where(c, yes, no), elementwise=True)
# An int32's bits, by 1 to 30 places. `by_shift` is set only where `shifts_exactly` has said yes.
declare("rotate_left", "i", same, _rotate_left, elementwise=True)
# Whether the runtime that runs the file has an exact logical shift. "No" is always safe.
declare("shifts_exactly", "i", lambda op, x: Type((), BOOL), lambda op, x: False)
declare("round_by_cast", "f", same, lambda op, x: x.astype(op["to"]), elementwise=True)
# Not element-wise, so that no pass moves it: some targets can do nothing else with its result.
declare("complex", "f", as_stated, lambda op, *parts: np.vectorize(complex, "D")(*parts))
declare("bitcast", "if", as_stated, lambda op, x: x.ravel().view(op.dtype).reshape(op.shape))


def _reduced(op: Op, x: Type) -> Type:
    """The type of a reduction. The reduced axes stay with size 1 if the op's shape has them."""
    kept = len(op.shape) == len(x.shape)
    shape = [
        1 if a in op["axes"] else d for a, d in enumerate(x.shape) if kept or a not in op["axes"]
    ]
    return Type(tuple(shape), x.dtype)


def _reductions(kinds: str, **functions: Callable[..., Any]) -> None:
    for name, function in functions.items():
        declare(
            name,
            kinds,
            _reduced,
            lambda op, x, f=function: np.reshape(f(x, tuple(op["axes"])), op.shape),
        )


def _cumulative(function: Callable[..., Any]) -> Callable[..., Any]:
    def compute(op: Op, x: Array) -> Any:
        flipped = (op["axis"],) if op["reverse"] else ()
        return np.flip(function(np.flip(x, flipped), op["axis"]), flipped)

    return compute


def _without_axis(op: Op, x: Type) -> Type:
    return Type(tuple(dim for axis, dim in enumerate(x.shape) if axis != op["axis"]), INT32)


_reductions("ifc", reduce_sum=np.sum, reduce_prod=np.prod)
_reductions("if", reduce_max=np.max, reduce_min=np.min)
_reductions("b", reduce_and=np.all, reduce_or=np.any)
_reductions("f", mean=np.mean)
declare("cumsum", "ifc", same, _cumulative(np.cumsum))
declare("cumprod", "ifc", same, _cumulative(np.cumprod))
declare("first_largest", "f", _without_axis, lambda op, x: x.argmax(op["axis"]))
declare(  # A stable top-k of each row: of equal elements, the earlier comes first.
    "largest_indices",
    "if",  # No float is NaN.
    lambda op, x: Type((x.shape[0], op.shape[1]), INT32),
    lambda op, x: np.argsort(-x if x.dtype.kind == "f" else ~x, 1, "stable")[:, : op.shape[1]],
    lambda op, x: [op.shape[1:]],
)
