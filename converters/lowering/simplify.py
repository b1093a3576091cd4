"""Exact simplifications: dropping neutral operands and needless broadcasts, reshapes and copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, INT32, Op, Value
from jaxcross.converters.lowering import folding
from jaxcross.converters.lowering.families import ELEMENTWISE
from jaxcross.converters.lowering.graph_builder import GraphBuilder


class SimplifyingBuilder(GraphBuilder):
    """A builder that also simplifies each op that it applies."""

    def _lower(self, op: Op, args: Sequence[Value]) -> list[Value]:
        if folded := self.folded(op, args):
            return folded
        value = simplify(self, op, args)
        return [value] if value else self.add_node(op, args)


def simplify(builder: GraphBuilder, op: Op, args: Sequence[Value]) -> Value | None:
    """A cheaper way to the op's result, if there is one."""
    if op.name == "cast" and (direct := _without_detour(builder, op, *args)):
        return direct
    if op.name in ELEMENTWISE:
        return _neutral(builder, op, args) or _before_broadcast(builder, op, args)
    if op.name in ("reshape", "transpose", "slice", "slice_at", "rev", "take"):
        repeated = args[0].unbroadcast
        if repeated is not args[0] and not repeated.shape:
            return builder.broadcast(repeated, op.shape)
    rewrite = _REWRITES.get(op.name)
    return rewrite(builder, op, *args) if rewrite else None


def _without_detour(builder: GraphBuilder, op: Op, x: Value) -> Value | None:
    """Skips the int32 between float32 and narrow weights, or floats that are whole numbers."""
    inner = x.made_by("cast")
    if not inner or (x.dtype, op.dtype) != (INT32, FLOAT32):
        return None
    (source,) = inner.args
    if inner.op.params.get("exact") and source.dtype == FLOAT32:
        return source
    return builder.shared(op, [source])[0] if folding.are_levels(source) else None


def _neutral_elements(op: Op, second: Value) -> dict[str, Any]:
    """By op, the operand that leaves the other one unchanged in this op's dtype."""
    if op.dtype == bool:
        return {"and": True, "or": False}
    neutral: dict[str, Any] = {"mul": 1, "small_mul": 1, "div": 1, "floor_div": 1}
    if op.dtype.kind == "f":  # Adding 0.0 is not neutral: it turns -0.0 into 0.0.
        neutral |= {"max": -np.inf, "min": np.inf}
        if op.name == "sub" and second.scalar is not None and not np.signbit(second.scalar):
            neutral["sub"] = 0
    elif op.dtype.kind == "i":
        neutral |= {"add": 0, "sub": 0, "or": 0, "xor": 0, "and": -1}
    return neutral


def _neutral(builder: GraphBuilder, op: Op, args: Sequence[Value]) -> Value | None:
    """Drops an operand that changes nothing, and a `choose` whose condition is known."""
    if op.name == "choose" and args[2].scalar is not None:
        return builder.broadcast(args[0] if args[2].scalar else args[1], op.shape)
    if len(args) != 2 or any(arg.dtype != op.dtype for arg in args):
        return None
    if (neutral := _neutral_elements(op, args[1]).get(op.name)) is None:
        return None
    orders = [args] if op.name in ("div", "floor_div", "sub") else [args, args[::-1]]
    for kept, other in orders:
        if other.scalar is not None and other.scalar == neutral:
            return builder.broadcast(kept, op.shape)
        if other.scalar is not None and op.dtype == bool:
            return builder.broadcast(other, op.shape)
    return None


def _before_broadcast(builder: GraphBuilder, op: Op, args: Sequence[Value]) -> Value | None:
    """Computes on the operands as they were before they were broadcast."""
    small = [
        arg.unbroadcast if arg.scalar is None else builder.constant(arg.scalar, arg.dtype)
        for arg in args
    ]
    columns = zip(*(arg.shape for arg in small if arg.shape), strict=True)
    shape = tuple(next((dim for dim in column if dim != 1), 1) for column in columns)
    if shape == op.shape and all(new is old for new, old in zip(small, args, strict=True)):
        return None
    return builder.broadcast(builder.apply(op.changed(shape), small)[0], op.shape)


def _broadcast(builder: GraphBuilder, op: Op, x: Value) -> Value | None:
    if all(dim == 1 for dim in op.shape):
        return builder.reshape(x, op.shape)
    if x.shape == op.shape or x.unbroadcast is not x:
        return builder.broadcast(x.unbroadcast, op.shape)
    return None


def _reshape(builder: GraphBuilder, op: Op, x: Value) -> Value | None:
    if (order := op.params.get("dimensions")) is not None:
        return builder.reshape(builder.transpose(x, order), op.shape)
    if node := x.made_by("reshape"):
        return builder.reshape(node.args[0], op.shape)
    if x.shape == op.shape:
        return x
    kept = [axis for axis, dim in enumerate(x.shape) if dim != 1]
    if x.unbroadcast is not x and [x.shape[a] for a in kept] == [d for d in op.shape if d != 1]:
        sizes = iter(x.unbroadcast.shape[axis] for axis in kept)
        shape = tuple(1 if dim == 1 else next(sizes) for dim in op.shape)
        return builder.broadcast(builder.reshape(x.unbroadcast, shape), op.shape)
    return None


def _transpose(builder: GraphBuilder, op: Op, x: Value) -> Value | None:
    permutation = op["permutation"]
    if node := x.made_by("transpose"):
        return builder.transpose(node.args[0], [node.op["permutation"][a] for a in permutation])
    if x.unbroadcast is not x:
        return builder.broadcast(builder.transpose(x.unbroadcast, permutation), op.shape)
    moved = [axis for axis in permutation if x.shape[axis] != 1]
    return builder.reshape(x, op.shape) if moved == sorted(moved) else None


def _whole(builder: GraphBuilder, op: Op, x: Value, *rest: Value) -> Value | None:
    return x if x.shape == op.shape else None


def _slice(builder: GraphBuilder, op: Op, x: Value) -> Value | None:
    """Drops a slice that takes everything, or that only shortens axes which were broadcast."""
    small = x.unbroadcast
    axes = zip(small.shape, x.shape, op.shape, strict=True)
    if small is not x and all(own == 1 or whole == cut for own, whole, cut in axes):
        return builder.broadcast(small, op.shape)
    return _whole(builder, op, x)


def _slice_at(builder: GraphBuilder, op: Op, x: Value, starts: Value) -> Value | None:
    if starts.const is None:
        return _whole(builder, op, x)
    begin = tuple(starts.const.tolist())
    end = tuple(start + size for start, size in zip(begin, op.shape, strict=True))
    return builder.call(
        "slice", op.outs[0], x, start_indices=begin, limit_indices=end, strides=None
    )


def _written_back(
    builder: GraphBuilder, op: Op, x: Value, update: Value, *starts: Value
) -> Value | None:
    """Drops the write of a slice to where it was read, as of each input of a Pallas kernel."""
    read = update.origin("dynamic_slice")
    return x if read and read[1] == (x, *starts) else None


def _concatenate(builder: GraphBuilder, op: Op, *xs: Value) -> Value | None:
    filled = [x for x in xs if x.shape[op["dimension"]] != 0]
    if len(filled) == 1:
        return filled[0]
    return builder.apply(op, filled)[0] if len(filled) < len(xs) else None


def _rev(builder: GraphBuilder, op: Op, x: Value) -> Value | None:
    return x if all(x.shape[axis] == 1 for axis in op["dimensions"]) else None


def _reduce(builder: GraphBuilder, op: Op, x: Value) -> Value | None:
    if all(x.shape[axis] == 1 for axis in op["axes"]):
        return builder.reshape(x, op.shape)
    return None


_REWRITES: dict[str, Callable[..., Value | None]] = {
    "broadcast": _broadcast,
    "concatenate": _concatenate,
    "dynamic_update_slice": _written_back,
    "pad_edges": _whole,
    "reshape": _reshape,
    "rev": _rev,
    "slice": _slice,
    "slice_at": _slice_at,
    "transpose": _transpose,
    **{f"reduce_{kind}": _reduce for kind in ("sum", "prod", "max", "min", "and", "or", "xor")},
}
