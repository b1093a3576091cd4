"""Lowers an op that has an operand or a result in a dtype that the target lacks."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcross.converters.ir.graph import Op, Value, is_key
from jaxcross.converters.lowering.builder import Builder
from jaxcross.converters.lowering.carriers import complex_pairs, halves, keys, narrow
from jaxcross.converters.lowering.carrying import in_halves, lacking, part_types
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.families import ELEMENTWISE, MOVES
from jaxcross.converters.lowering.rules.registry import Rule
from jaxcross.converters.lowering.target import Target

_PRODUCTS = frozenset({"dot_general", "conv_general_dilated"})
_ARITHMETIC = ELEMENTWISE - {"convert_element_type", "choose"}


def apply_carried(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    """Computes the op on the carriers of its operands."""
    target = builder.target
    types = (*(arg.type for arg in args), *op.outs)
    carried = [each for each in types if not target.computes_in(each.dtype)]
    for whole in carried:
        if not part_types(target, whole):
            raise Refused(lacking(whole.dtype))
    if op.name == "parts":
        return list(builder.parts(args[0]))
    if op.name == "join":
        return [Value(op.outs[0], parts=tuple(builder.broadcast(x, op.shape) for x in args))]
    if op.name in MOVES:
        return [_move(builder, op, args)]
    if op.name == "convert_element_type" and (exact := _before_rounding(builder, op, args[0])):
        return [exact]
    return builder.expand(_rule_for(target, [whole.dtype for whole in carried]), op, args)


def _rule_for(target: Target, dtypes: Sequence[Any]) -> Rule:
    if any(map(is_key, dtypes)):
        return keys.rule
    if any(in_halves(target, dtype) for dtype in dtypes):
        return halves.rule
    return complex_pairs.rule if all(dtype.kind == "c" for dtype in dtypes) else narrow.rule


def _before_rounding(builder: Builder, op: Op, x: Value) -> Value | None:
    """The float32 value of x before it was rounded, where `jit` would skip that rounding.

    Under `jit`, a narrow result that the program widens at once is never rounded. On the CPU this
    holds for all arithmetic in bfloat16, and for products in float16.
    """
    skipping = _PRODUCTS | (_ARITHMETIC if x.dtype == jnp.bfloat16 else frozenset())
    if builder.in_rule or op.dtype != np.float32 or len(x.parts) != 1:
        return None
    if not any(origin.name in skipping for origin, _ in x.origins):
        return None
    rounding = x.parts[0].origin("round_to")
    return rounding[1][0] if rounding else None


def _move(builder: Builder, op: Op, args: Sequence[Value]) -> Value:
    moved = [builder.parts(arg) for arg in args[: MOVES[op.name]]]
    results = [
        builder.apply(dataclasses.replace(op, outs=(out,)), [*operands, *args[len(moved) :]])[0]
        for out, *operands in zip(part_types(builder.target, op.outs[0]), *moved, strict=True)
    ]
    return Value(op.outs[0], parts=tuple(results))
