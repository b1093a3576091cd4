"""Arrays of a dtype in which the target does not compute, held in arrays in which it does.

Narrow floats are float32 values, rounded after every op. Narrow integers are int32 values.
uint32 and uint64 are the same bits in int32 and int64, or for WebGL two halves. Complex numbers are
two real arrays, and a random key is one array for each of its words.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from jaxcross.converters.ir.graph import INT32, SMALL, Op, Type, Value, is_key
from jaxcross.converters.lowering.carriers import complex_pairs, halves, keys, narrow
from jaxcross.converters.lowering.carriers.layout import part_dtypes
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.families import ELEMENTWISE, MOVES

if TYPE_CHECKING:
    from jaxcross.converters.lowering.builder import Builder
    from jaxcross.converters.lowering.target import Target

_PRODUCTS = frozenset({"dot_general", "conv_general_dilated"})
_ARITHMETIC = ELEMENTWISE - {"convert_element_type", "choose"}


def part_types(target: Target, whole: Type) -> tuple[Type, ...]:
    """The arrays that carry one of this type. None if it needs none, or can have none."""
    if target.computes_in(whole.dtype):
        return ()
    if in_halves(target, whole.dtype):
        return (Type(whole.shape, INT32),) * 2
    parts = tuple(Type(whole.shape, dtype) for dtype in part_dtypes(whole.dtype))
    held = all(target.computes_in(part.dtype) or part_types(target, part) for part in parts)
    return parts if held else ()


def in_halves(target: Target, dtype: Any) -> bool:
    """Whether `halves.py` carries it."""
    return target.halves and dtype == halves.UINT32


def lacking(dtype: Any) -> str:
    """The reason to refuse a dtype that a target can neither compute in nor carry."""
    remedy = ": the option float64=float32 computes in 32 bits" if dtype in ("d", "q", "D") else ""
    return f"there is no {dtype}{remedy}"


def leaf_types(target: Target, whole: Type) -> list[Type]:
    """The arrays that the target holds for one of this type."""
    parts = part_types(target, whole)
    return [leaf for part in parts for leaf in leaf_types(target, part)] if parts else [whole]


def parts(builder: Builder, value: Value) -> tuple[Value, ...]:
    """The values that carry this one. None if it needs none, or can have none."""
    types = part_types(builder.target, value.type)
    if not types or value.const is None:
        return value.parts
    if value.size > SMALL and len(types) == 1 and value.dtype in builder.target.interface:
        # Weights stay as narrow in the file as they are in JAX.
        return tuple(builder.add_node(Op("cast", types), [value]))
    arrays = (value.const.real, value.const.imag) if len(types) == 2 else (value.const,)
    if in_halves(builder.target, value.dtype):
        arrays = np.divmod(value.const, 2**16)
    return tuple(builder.constant(x.astype(types[0].dtype), types[0].dtype) for x in arrays)


def apply(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    """Applies an op that has a carried operand or result."""
    target = builder.target
    carried = [
        t for t in (*(arg.type for arg in args), *op.outs) if not target.computes_in(t.dtype)
    ]
    for whole in carried:
        if not part_types(target, whole):
            raise Refused(lacking(whole.dtype))
    if op.name == "parts":
        return list(parts(builder, args[0]))
    if op.name == "join":
        return [Value(op.outs[0], parts=tuple(builder.broadcast(x, op.shape) for x in args))]
    if op.name in MOVES:
        return [_move(builder, op, args)]
    if op.name == "convert_element_type" and (exact := _before_rounding(builder, op, args[0])):
        return [exact]
    if any(is_key(whole.dtype) for whole in carried):
        return builder.expand(keys.rule, op, args)
    if any(in_halves(target, whole.dtype) for whole in carried):
        return builder.expand(halves.rule, op, args)
    if all(whole.dtype.kind == "c" for whole in carried):
        return builder.expand(complex_pairs.rule, op, args)
    return builder.expand(narrow.rule, op, args)


def _before_rounding(builder: Builder, op: Op, x: Value) -> Value | None:
    """Under `jit`, a narrow result that the program widens at once is never rounded.

    On the CPU this holds for all arithmetic in bfloat16, and for products in float16.
    """
    skipping = _PRODUCTS | (_ARITHMETIC if x.dtype == jnp.bfloat16 else frozenset())
    if builder.in_rule or op.dtype != np.float32 or len(x.parts) != 1:
        return None
    if not any(origin.name in skipping for origin, _ in x.origins):
        return None
    rounding = x.parts[0].origin("round_to")
    return rounding[1][0] if rounding else None


def _move(builder: Builder, op: Op, args: Sequence[Value]) -> Value:
    moved = [parts(builder, arg) for arg in args[: MOVES[op.name]]]
    results = [
        builder.apply(dataclasses.replace(op, outs=(out,)), [*operands, *args[len(moved) :]])[0]
        for out, *operands in zip(part_types(builder.target, op.outs[0]), *moved, strict=True)
    ]
    return Value(op.outs[0], parts=tuple(results))
