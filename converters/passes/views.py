"""Moves transposes and reshapes towards the outputs, where they meet and cancel.

This leaves each layer next to its bias and activation, and a network in one layout throughout.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from jaxcross.converters.ir.graph import Node, Op, Shape, Type, Value
from jaxcross.converters.ir.ops import ELEMENTWISE
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.lowering.families import SAFE_RANK
from jaxcross.converters.lowering.rules.kernel_calls import inverse
from jaxcross.converters.passes.matching import bare
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op

_DEPTH = 3
_ROW_WISE = ("layer_norm", "rms_norm")
# A reshape is moved only if that brings an op next to one of these.
_COMPUTED = (*LINEAR, *ELEMENTWISE, *_ROW_WISE, "transpose", "max_pool", "avg_pool")
_REDUCTIONS = ("mean", "reduce_sum", "reduce_max", "reduce_min")
_PER_AXIS = {"pad_edges": ["widths"], "slice": ["start_indices", "limit_indices", "strides"]}


def to_first(rank: int) -> tuple[int, ...]:
    """The permutation that brings the channels from the last axis to the second."""
    return 0, rank - 1, *range(1, rank - 1)


def to_last(rank: int) -> tuple[int, ...]:
    """The permutation that brings the channels from the second axis to the last."""
    return 0, *range(2, rank), 1


def _long(shape: Shape) -> list[object]:
    return [dim for dim in shape if dim != 1]


def _order_of(x: Value) -> tuple[int, ...] | None:
    node = x.made_by("transpose")
    return tuple(node.op["permutation"]) if node else None


def _channel_order(x: Value) -> tuple[int, ...] | None:
    order, rank = _order_of(x), len(x.shape)
    return order if rank > 2 and order in (to_first(rank), to_last(rank)) else None


def _sunk(g: Rewriter, op: Op, args: Sequence[Value], depth: int) -> Value:
    """Applies an op, below the views of its operands. `depth` stops views swapping for ever."""
    moved = depth and (
        _through_transpose(g, op, args, depth) or _through_reshape(g, op, args, depth)
    )
    return moved or g.apply(op, args)[0]


def _order_to_sink(
    g: Rewriter, arrays: Sequence[Value], args: Sequence[Value]
) -> tuple[int, ...] | None:
    """The permutation of an operand's transpose: one of channels, or any on the only array."""
    if order := next(filter(None, map(_channel_order, arrays)), None):
        return order
    is_alone = len(arrays) == 1 and all(x in arrays or not x.shape for x in args)
    return _order_of(arrays[0]) if is_alone and g.readers[arrays[0]] <= 1 else None


def _through_transpose(g: Rewriter, op: Op, args: Sequence[Value], depth: int) -> Value | None:
    arrays = [x for x in args if x.const is None and len(_long(x.shape)) > 1]
    order = _order_to_sink(g, arrays, args)
    if order is None or op.name not in (*ELEMENTWISE, "concatenate"):
        return None
    # One operand that is not transposed costs what the result would. More would cost more.
    if sum(_order_of(x) != order for x in arrays) > (len(order) > 3):
        return None
    back = inverse(order)
    axis = {"dimension": order[op["dimension"]]} if op.name == "concatenate" else {}
    moved = [g.transpose(x, back) if x.shape else x for x in args]
    return g.transpose(
        _sunk(g, op.changed([op.shape[a] for a in back], **axis), moved, depth - 1), order
    )


def _in_inner_shape(shape: Shape, outer: Shape, inner: Shape) -> Shape | None:
    """What an operand's shape becomes if the result has the shape `inner` and not `outer`."""
    if shape in ((), outer):
        return inner if shape else ()
    if _long(outer) == _long(inner):
        sizes = iter(size for size, dim in zip(shape, outer, strict=True) if dim != 1)
        return tuple(1 if dim == 1 else next(sizes) for dim in inner)
    tail = shape[next((axis for axis, dim in enumerate(shape) if dim != 1), len(shape)) :]
    if tail == outer[len(outer) - len(tail) :] and math.prod(tail) == inner[-1]:
        return (1,) * (len(inner) - 1) + inner[-1:]
    return None


def _shape_before_reshape(x: Value) -> Shape:
    """The shape that x was reshaped from, if moving that reshape can pay. Otherwise ()."""
    inner = bare(x)
    pays = inner is not x and len(inner.shape) <= SAFE_RANK and inner.made_by(*_COMPUTED)
    return inner.shape if pays else ()


def _through_reshape(g: Rewriter, op: Op, args: Sequence[Value], depth: int) -> Value | None:
    if op.name not in (*ELEMENTWISE, *_ROW_WISE):
        return None
    for x in args[: 1 if op.name in _ROW_WISE else None]:
        if x.shape != op.shape or not (inner := _shape_before_reshape(x)):
            continue
        if op.name in _ROW_WISE:
            shapes = [inner if inner[-1] == op.shape[-1] else None, *(v.shape for v in args[1:])]
        else:
            shapes = [_in_inner_shape(arg.shape, op.shape, inner) for arg in args]
        moved = [g.reshape(v, s) for v, s in zip(args, shapes, strict=True) if s is not None]
        if len(moved) == len(args):
            return g.reshape(_sunk(g, op.changed(inner), moved, depth - 1), op.shape)
    return None


def _computation(g: Rewriter, node: Node) -> Value | None:
    op, args = node.op, node.args
    return _through_transpose(g, op, args, _DEPTH) or _through_reshape(g, op, args, _DEPTH)


def _transpose(g: Rewriter, node: Node) -> Value | None:
    return g.apply(node.op, node.args)[0]


def _reshape(g: Rewriter, node: Node) -> Value | None:
    """Moves a transpose of channels below a reshape that only adds or drops a unit spatial axis."""
    x, shape = bare(node.args[0]), node.op.shape
    order, rank = _channel_order(x), len(shape)
    if order is None or not 2 < rank <= SAFE_RANK or _long(shape) != _long(x.shape):
        return g.reshape(x, shape)
    for kind, channels in ((to_last, -1), (to_first, 1)):
        keeps_ends = (shape[0], shape[channels]) == (x.shape[0], x.shape[channels])
        if order == kind(len(order)) and keeps_ends:
            inner = tuple(shape[axis] for axis in inverse(kind(rank)))
            return g.transpose(g.reshape(g.transpose(x, inverse(order)), inner), kind(rank))
    return g.reshape(x, shape)


def _per_axis(g: Rewriter, node: Node) -> Value | None:
    op, (x, *rest) = node.op, node.args
    if (order := _channel_order(x)) is None:
        return None
    back = inverse(order)
    params = {name: tuple(op[name][a] for a in back) for name in _PER_AXIS[op.name] if op[name]}
    moved = op.changed([op.shape[axis] for axis in back], **params)
    return g.transpose(g.apply(moved, [g.transpose(x, back), *rest])[0], order)


def _groups_split_first(g: Rewriter, x: Value) -> Value | None:
    """Splits the channels into a group norm's groups before they are moved last, and not after."""
    whole, rank = bare(x), len(bare(x).shape)
    is_split = len(x.shape) == rank + 1 and x.shape[:-2] == whole.shape[:-1]
    if not is_split or _channel_order(whole) != to_last(rank):
        return None
    groups = g.reshape(
        g.transpose(whole, to_first(rank)), (x.shape[0], *x.shape[-2:], *x.shape[1:-2])
    )
    return g.transpose(groups, (0, *range(3, rank + 1), 1, 2))


def _reduction(g: Rewriter, node: Node) -> Value | None:
    op, (x,) = node.op, node.args
    grouped = _groups_split_first(g, x)
    x, order = (grouped, _order_of(grouped)) if grouped else (x, _channel_order(x))
    if order is None:
        return None
    inner, axes = g.transpose(x, inverse(order)), tuple(sorted(order[a] for a in op["axes"]))
    kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(inner.shape))
    reduced = g.call(op.name, Type(kept, op.dtype), inner, axes=axes)
    return g.reshape(g.transpose(reduced, order), op.shape)


SINK = pass_by_op(
    "sink transposes and reshapes",
    {
        **dict.fromkeys((*ELEMENTWISE, *_ROW_WISE, "concatenate"), _computation),
        **dict.fromkeys(_PER_AXIS, _per_axis),
        **dict.fromkeys(_REDUCTIONS, _reduction),
        "reshape": _reshape,
        "transpose": _transpose,
    },
    ("reshape", "transpose"),
)
