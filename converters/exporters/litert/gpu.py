"""Workarounds for LiteRT's GPU delegate, as of ai-edge-litert 2.4 and LiteRT.js 2.5.

One op that the delegate refuses cuts the graph in two, and only the larger part stays on the GPU.
The CPU's guards for NaN are left out, since a GPU promises nothing about NaN.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from jaxcross.converters.ir.graph import (
    BOOL,
    FLOAT32,
    INT32,
    Block,
    Node,
    Op,
    Shape,
    Type,
    Value,
)
from jaxcross.converters.ir.ops import ELEMENTWISE
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.lowering.families import COMPARISONS
from jaxcross.converters.lowering.target import dtypes
from jaxcross.converters.passes import (
    mask_fills,
    nan_guards,
    shaders,
    tidying,
    weights,
    workarounds,
)
from jaxcross.converters.passes.empty_arrays import refusing_empty
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import Pass, Rewriter, marking, pass_by_op, rewrite_nodes

_RANK = 4
_COMMUTATIVE = ("add", "mul", "small_mul", "max", "min", "eq", "ne", "xor")
_MOST_REPEATED = 2**14  # A constant of more elements is not written out.
_MOST_LOOKED_UP = 2**17
_MOST_SELECTED = 2**18
_POOL_LIMIT = 1e4  # The delegate's max pooling starts from minus this, not from minus infinity.


def _compare(g: Rewriter, node: Node) -> Value | None:
    """Rewrites comparisons: the delegate compares integers as floats, and refuses `x == x`."""
    name, (x, y) = node.op.name, node.args
    if x is y and x.dtype == FLOAT32 and name in ("eq", "ne"):
        marks = {"expects_nan": True} if node.op.params.get("expects_nan") else {}
        at_most = g.call("le", node.op.outs[0], x, g.constant(0, FLOAT32), **marks)
        is_number = g.each("or", at_most, g.each("gt", x, 0))
        return is_number if name == "eq" else g.each("not", is_number)
    if x.dtype != INT32 or shaders.is_small(x) or shaders.is_small(y):
        return None
    gap = g.each("sub", x, y)
    if name not in ("eq", "ne"):  # That may wrap round, and the gap between their halves cannot.
        rough = g.each("sub", *(g.each("shift_right", each, 1) for each in (x, y)))
        gap = g.each("choose", gap, rough, g.each("eq", rough, 0))
    return g.each(name, gap, 0)


def _work_around(block: Block) -> Block:
    """Runs the workarounds, after marking the NaN tests so that a hazard can still find them."""
    equalities = (node for node in nan_guards.tested_for_nan(block) if node.op.name in ("eq", "ne"))
    tests = {node for node in equalities if node.args[0] is node.args[1]}
    block = rewrite_nodes(block, tests, marking(expects_nan=True))
    return pass_by_op("", _WORKAROUNDS).run(block)


def _rev(g: Rewriter, node: Node) -> Value:
    """Reverses by gathering, since the delegate's REVERSE_V2 is wrong along the last axis."""
    (x,) = node.args
    for axis in node.op["dimensions"]:
        x = shaders.reversed_by_index(g, x, axis)
    return x


def _cumsum(g: Rewriter, node: Node) -> Value:
    """Sums forwards along the third of four axes. CUMSUM ignores `reverse` and the first axis."""
    (x,), axis, reverse = node.args, node.op["axis"], node.op["reverse"]
    x = g.reshape(x, (1, math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))
    x = shaders.reversed_by_index(g, x, 2) if reverse else x
    (y,) = g.apply(node.op.changed(x.shape, axis=2, reverse=False), [x])
    return g.reshape(shaders.reversed_by_index(g, y, 2) if reverse else y, node.op.shape)


def _with_axes(g: Rewriter, x: Value, rank: int) -> Value:
    shape = (1,) * (rank - len(x.shape)) + x.shape
    return g.reshape(x, shape) if x.const is None else g.dense(x.const.reshape(shape), x.dtype)


def _tiled(g: Rewriter, x: Value, shape: Shape) -> Value:
    """Broadcasts with TILE, as the delegate lacks BROADCAST_TO. TILE takes no bool or constant."""
    whole = Type(shape, x.dtype)
    if x.shape == shape:
        return x
    if x.const is not None and math.prod(shape) <= _MOST_REPEATED:
        return g.dense(np.broadcast_to(x.const, shape), x.dtype)
    if x.dtype == BOOL:
        numbers = _tiled(g, g.each("cast", _with_axes(g, x, len(shape)), dtype=FLOAT32), shape)
        return g.shared(Op("gt", (whole,)), [numbers, g.constant(0, FLOAT32)])[0]
    return g.shared(Op("broadcast", (whole,), {"tiles": True}), [_with_axes(g, x, len(shape))])[0]


def _broadcast(g: Rewriter, node: Node) -> Value | None:
    shape = node.op.shape
    return _tiled(g, node.args[0], shape) if len(shape) <= _RANK and all(shape) else None


def _elementwise(g: Rewriter, node: Node) -> Value:
    """Reshapes and tiles the operands of an element-wise op until the delegate reads them right."""
    op = node.op
    if op.name == "choose" and node.args[0] is node.args[1]:
        return _tiled(g, node.args[0], op.shape)
    shape = _working_shape(node)
    args = [
        x if x.const is not None and not x.shape else _with_axes(g, x, len(shape))
        for x in node.args
    ]
    args = _in_every_batch(g, [_as_tensor(g, x, shape) for x in args])
    if op.name == "choose":
        args = [
            *(_tiled(g, x, shape) if x.shape else x for x in args[:2]),
            _tiled(g, args[2], shape),
        ]
    elif op.name not in _COMMUTATIVE and _is_integer_tensor(args[0]) and len(args) == 2:
        (zeros,) = g.shared(Op("mul", (args[1].type,)), [args[1], g.constant(0, INT32)])
        (args[0],) = g.shared(Op("add", (Type(shape, INT32),)), [zeros, args[0]])
    elif op.name == "atan2":
        args = [_tiled(g, x, shape) for x in args]
    return g.reshape(g.shared(op.changed(shape), args)[0], op.shape)


def _in_every_batch(g: Rewriter, args: list[Value]) -> list[Value]:
    """Tiles computed operands to a constant's batch, or the delegate would read only its first."""
    batch = max((x.shape[0] for x in args if x.const is not None and x.shape), default=1)
    return [
        _tiled(g, x, (batch, *x.shape[1:])) if x.const is None and x.shape[0] < batch else x
        for x in args
    ]


def _working_shape(node: Node) -> Shape:
    """The shape in which to compute an element-wise op.

    The delegate has no computed scalars, and misreads a constant that is neither a row nor 4-D.
    """
    shape = node.op.shape
    constants = [x.shape for x in node.args if x.const is not None and x.shape]
    rank = _RANK if any(len(shape) == 1 or math.prod(s[:-1]) > 1 for s in constants) else 1
    return (1,) * (rank - len(shape)) + shape


def _is_integer_tensor(x: Value) -> bool:
    """Whether x is an int32 array constant, which the delegate always reads as second operand."""
    return x.const is not None and bool(x.shape) and x.dtype == INT32


def _softmax(g: Rewriter, node: Node) -> Value | None:
    """Adds a batch axis to a vector, which the delegate would read as a batch of scalars."""
    if len(shape := node.op.shape) > 1:
        return None
    return g.reshape(
        g.shared(node.op.changed((1, *shape)), [_with_axes(g, node.args[0], 2)])[0], shape
    )


def _as_tensor(g: Rewriter, x: Value, shape: Shape) -> Value:
    """Tiles a scalar constant to a row, if a shader's source could not hold it as a float."""
    if (
        x.const is None
        or x.shape
        or (np.isfinite(x.const) and (x.dtype != INT32 or shaders.is_small(x)))
    ):
        return x
    return _tiled(g, x, (*(1,) * (len(shape) - 1), shape[-1]))


def _computed_indices(g: Rewriter, node: Node) -> Value | None:
    """Makes constant indices computed, by adding a zero that comes from the array.

    LiteRT.js cannot compile constant indices. If the array is constant too, as for a relative
    position's bias, the result is stored instead.
    """
    x, indices = node.args
    if indices.const is None or not x.size:
        return None
    if x.const is not None:
        fits = math.prod(node.op.shape) <= _MOST_LOOKED_UP
        return g.dense(np.take(x.const, indices.const, node.op["axis"]), x.dtype) if fits else None
    one, bounds = (1,) * _RANK, {"start_indices": (0,) * _RANK, "strides": None}
    first = g.call(
        "slice", Type(one, x.dtype), _with_axes(g, x, _RANK), limit_indices=one, **bounds
    )
    flag = first if x.dtype == BOOL else g.each("gt", first, 0)
    zero = g.each("min", g.each("cast", flag, dtype=INT32), 0)
    given = g.each("add", zero, g.dense(indices.const.reshape(1, 1, 1, -1), INT32))
    return g.apply(node.op, [x, g.reshape(given, indices.shape)])[0]


def _take(g: Rewriter, node: Node) -> Value:
    """Gathers in 4-D. Indices must be a vector, and LiteRT.js needs a first axis of size 1."""
    (x, indices), axis = node.args, node.op["axis"]
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    operands = g.reshape(x, (1, before, x.shape[axis], after)), g.reshape(indices, (indices.size,))
    (y,) = g.shared(node.op.changed((1, before, indices.size, after), axis=2), operands)
    return g.reshape(y, node.op.shape)


def _padded_by_index(g: Rewriter, node: Node) -> Value | None:
    """Pads by gathering where PAD fails: on non-floats and, in LiteRT.js, along the batch."""
    (x, value), widths = node.args, node.op["widths"]
    along_batch = len(widths) == _RANK and any(widths[0])
    if (x.dtype == FLOAT32 and not along_batch) or not x.size:
        return shaders.padded_by_choice(g, node)
    inside = np.pad(np.ones(x.shape, np.float32), widths)
    for axis, (size, (low, high)) in enumerate(zip(x.shape, widths, strict=True)):
        if low or high:
            x = g.take(x, g.dense(np.arange(-low, size + high).clip(0, size - 1), INT32), axis)
    return g.each("choose", x, value, g.dense(inside, BOOL))


def _pad_edges(g: Rewriter, node: Node) -> Value:
    op, (x, value) = node.op, node.args
    more = _RANK - len(op.shape)
    wide = op.changed((1,) * more + op.shape, widths=((0, 0),) * more + tuple(op["widths"]))
    return g.reshape(g.apply(wide, [_with_axes(g, x, _RANK), value])[0], op.shape)


def _max_pool(g: Rewriter, node: Node) -> Value | None:
    """Pads a max pool with the lowest finite number, which does as well as minus infinity."""
    if not ((pad := node.args[0].made_by("pad_edges")) and pad.args[1].scalar == -np.inf):
        return None
    lowest = g.constant(np.finfo(np.float32).min, FLOAT32)
    return g.apply(node.op, g.apply(pad.op, [pad.args[0], lowest]))[0]


def _own_padding(g: Rewriter, node: Node) -> Value | None:
    """Keeps a PAD apart from its pool. The delegate would fuse them, and drop the zeros."""
    (x,) = node.args
    pad = x.made_by("pad_edges")
    if not (pad and pad.args[1].scalar == 0):
        return None
    if node.op.name == "max_pool" and workarounds.is_rectified(pad.args[0]):
        return None
    return g.each("mul", g.apply(node.op, [g.each("mul", x, 0.5)])[0], 2)


def _computed_bias(g: Rewriter, node: Node) -> Value | None:
    """Adds a computed bias separately, since the delegate crashes on a layer that has one."""
    if len(node.args) < 3 or node.args[2].const is not None:
        return None
    (y,) = g.apply(node.op.changed(activation=None), node.args[:2])
    y = g.each("add", y, g.reshape(node.args[2], (*(1,) * (len(y.shape) - 1), y.shape[-1])))
    return g.each(activation, y) if (activation := node.op.params.get("activation")) else y


class _Ungrouper(Rewriter):
    """Takes apart the grouped convolutions that the delegate gets wrong or crashes on.

    The delegate fails if the kernel is not a constant of the file, unless each channel has one
    output. Such a kernel is computed, or is one of several views of a weight that is stored once.
    LiteRT.js also fails, with "Binding size is zero", on groups whose channels are not in fours.
    """

    def rewritten(self, old: Block) -> Block:
        self._views = weights.view_counts(old)
        return super().rewritten(old)

    def step(self, node: Node) -> list[Value] | None:
        if node.op.name not in ("grouped_conv2d", "depthwise_conv2d"):
            return None
        kernel = self.original.args[1]
        is_constant = kernel.const is not None and self._views[weights.stored(kernel)] < 2
        if node.op.name == "depthwise_conv2d":
            return None if is_constant else self._repeated(node)
        inputs = kernel.shape[2]
        outputs = kernel.shape[3] * inputs // node.args[0].shape[3]
        return None if is_constant and inputs % 4 == outputs % 4 == 0 else [self._by_group(node)]

    def _by_group(self, node: Node) -> Value:
        op, (x, kernel, *bias) = node.op, node.args
        inputs = kernel.shape[2]
        groups = x.shape[3] // inputs
        outputs, parts = op.shape[3] // groups, []
        for group in range(groups):
            own = self.slice(x, 3, group * inputs, (group + 1) * inputs)
            span = group * outputs, (group + 1) * outputs
            arrays = (self.slice(w, len(w.shape) - 1, *span) for w in (kernel, *bias))
            out = Type((*op.shape[:3], outputs), op.dtype)
            parts.append(self.call("conv2d", out, own, *arrays, **op.params))
        return self.call("concatenate", op.outs[0], *parts, dimension=3)

    def _repeated(self, node: Node) -> list[Value] | None:
        x, kernel, *bias = node.args
        *window, channels, copies = kernel.shape
        if copies == 1:
            return None
        places = self.constant(np.arange(channels).repeat(copies), INT32)
        x = self.take(x, places, axis=3)
        kernel = self.reshape(kernel, (*window, channels * copies, 1))
        return self.apply(node.op, [x, kernel, *bias])


def _two_operands(g: Rewriter, node: Node) -> Value | None:
    """Copies one operand of a product such as `x @ x.T`, on which the delegate would crash."""
    x, y, *bias = node.args
    first, second = (turn.args[0] if (turn := v.made_by("transpose")) else v for v in (x, y))
    if first is not second:
        return None
    for _ in range(2):
        (x,) = g.add_node(Op("neg", (x.type,)), [x])
    return g.add_node(node.op, [x, y, *bias])[0]


def _slice(g: Rewriter, node: Node) -> Value | None:
    """Slices booleans as floats, since the delegate would leave that slice to the CPU."""
    if node.op.dtype != BOOL:
        return None
    numbers = g.each("cast", node.args[0], dtype=FLOAT32)
    return g.each("gt", g.call("slice", Type(node.op.shape, FLOAT32), numbers, **node.op.params), 0)


def _sum_rows(g: Rewriter, node: Node) -> Value | None:
    """Writes a small scatter, such as a look-up's gradient, as a masked sum, which a GPU has."""
    (rows, at), count = node.args, node.op.shape[0]
    if rows.dtype != FLOAT32 or not 0 < count * rows.size <= _MOST_SELECTED:
        return None
    length, width = rows.shape[0], math.prod(rows.shape[1:])
    places = g.dense(np.arange(count).reshape(1, count, 1, 1), INT32)
    hits = g.each("eq", _tiled(g, g.reshape(at, (1, 1, length, 1)), (1, count, length, 1)), places)
    kept = g.each("choose", g.reshape(rows, (1, 1, length, width)), 0, hits)
    sums = g.call("reduce_sum", Type((1, count, 1, width), FLOAT32), kept, axes=(2,))
    return g.reshape(sums, node.op.shape)


_WORKAROUNDS = {
    **dict.fromkeys(COMPARISONS, _compare),
    **dict.fromkeys(LINEAR, _computed_bias),
    "cos": shaders.sine,
    "cumsum": _cumsum,
    "max_pool": _max_pool,
    "rev": _rev,
    "sin": shaders.sine,
    "slice": _slice,
    "slice_at": shaders.sliced_by_index,
    "sum_rows": _sum_rows,
}
_SHAPES = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    "broadcast": _broadcast,
    "matmul": _two_operands,
    "pad_edges": _pad_edges,
    "softmax": _softmax,
    "take": _take,
}


def for_the_delegate(pipeline: Pipeline) -> Pipeline:
    """Swaps the CPU's workarounds for those of LiteRT's GPU delegate."""
    layout = (
        Pass("take groups apart", lambda block: _Ungrouper().rewritten(block)),
        pass_by_op("keep zeros in pooling", dict.fromkeys(("avg_pool", "max_pool"), _own_padding)),
        pass_by_op("pool past the delegate's start", {"max_pool": mask_fills.past(_POOL_LIMIT)}),
        *pipeline.layout,
        pass_by_op("pad only floats, with finite constants", {"pad_edges": _padded_by_index}),
        pass_by_op("compute constant indices", {"take": _computed_indices}),
        pass_by_op("shape for LiteRT's GPU delegate", _SHAPES),
        tidying.PRUNE,
    )
    pipeline = pipeline.without("max_rows")  # Its result has a dynamic size.
    return replace(
        pipeline,
        # A `CompiledModel` has no buffers of int16 or complex64.
        target=replace(pipeline.target, interface=dtypes("int8 uint8"), pairs=True),
        first=(refusing_empty("LiteRT's GPU delegate", inputs=False), *pipeline.first),
        workarounds=Pass("work around LiteRT's GPU delegate", _work_around),
        layout=layout,
        tunings=(),
    )
