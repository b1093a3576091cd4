"""Converts a graph's inputs and outputs when the target lacks their dtype."""

from __future__ import annotations

from jaxcross.converters.ir.graph import BOOL, FLOAT32, INT32, Op, Type, Value
from jaxcross.converters.lowering import carrying
from jaxcross.converters.lowering.builder import Builder
from jaxcross.converters.lowering.target import Target


def carrier_type(target: Target, whole: Type) -> Type:
    """The type of the file's tensor for an input or output. Unchanged if it cannot be carried."""
    if whole.dtype == BOOL and not target.passes_bool:
        return Type(whole.shape, INT32)
    if carrying.in_halves(target, whole.dtype):
        return Type((*whole.shape, 2), FLOAT32)
    parts = carrying.part_types(target, whole)
    if not parts or whole.dtype in target.interface:
        return whole
    if len(parts) == 2:
        return Type((*whole.shape, 2), parts[0].dtype) if target.pairs else whole
    return parts[0]


def enter(builder: Builder, x: Value, whole: Type) -> Value:
    """Turns the tensor that the caller passes into the model's input, of type `whole`."""
    if whole.dtype == BOOL and x.dtype != BOOL:
        return builder.each("ne", x, 0)
    parts = carrying.part_types(builder.target, whole)
    if not parts:
        return _checked(builder, x)
    if x.shape != whole.shape:
        places = (builder.constant(index, "int32") for index in (0, 1))
        x = x if x.dtype == parts[0].dtype else builder.each("cast", x, dtype=parts[0].dtype)
        return Value(whole, parts=tuple(builder.take(x, at, len(whole.shape)) for at in places))
    if x.dtype == parts[0].dtype:
        return Value(whole, parts=(x,))
    if whole.dtype not in builder.target.interface:
        return builder.refuse(Op("", (whole,)), [], f"{whole.dtype} cannot be an input")[0]
    names = ("real", "imag") if len(parts) == 2 else ("cast",)
    nodes = [builder.add_node(Op(n, (t,)), [x])[0] for n, t in zip(names, parts, strict=True)]
    return Value(whole, parts=tuple(nodes))


def leave(builder: Builder, y: Value) -> Value:
    """Turns one of the model's outputs into the tensor that the caller gets."""
    carrier = carrier_type(builder.target, y.type)
    if y.dtype == BOOL and carrier.dtype != BOOL:
        return builder.each("cast", y, dtype=carrier.dtype)
    parts = builder.parts(y)
    if not parts:
        return _checked(builder, y)
    if carrier.shape != y.shape:
        same = (
            x if x.dtype == carrier.dtype else builder.each("cast", x, dtype=carrier.dtype)
            for x in parts
        )
        columns = (builder.reshape(part, (*y.shape, 1)) for part in same)
        return builder.call("concatenate", carrier, *columns, dimension=len(y.shape))
    if parts[0].dtype == carrier.dtype:
        return parts[0]
    if len(parts) == 2 and not builder.target.has("complex", parts[0].dtype):
        reason = f"{y.dtype} cannot be an output: return its real and imaginary parts"
        return builder.refuse(Op("", (parts[0].type,)), parts, reason)[0]
    return builder.add_node(Op("complex" if len(parts) == 2 else "cast", (carrier,)), parts)[0]


def _checked(builder: Builder, x: Value) -> Value:
    if builder.target.computes_in(x.dtype) or x.made_by("refused"):
        return x
    return builder.refuse(Op("", (x.type,)), [x], carrying.lacking(x.dtype))[0]
