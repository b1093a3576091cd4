"""Workarounds that keep a graph on the GPU, and correct, in onnxruntime-web 1.31."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jaxcross.converters.exporters.onnx import target
from jaxcross.converters.ir.graph import BOOL, FLOAT32, INT32, Node, Op, Type, Value, is_static
from jaxcross.converters.ir.ops.arrays import slice_bounds
from jaxcross.converters.lowering.target import dtypes
from jaxcross.converters.passes import mask_fills, shaders, workarounds
from jaxcross.converters.passes.empty_arrays import never_empty
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op


def _both(g: Rewriter, x: Value, y: Value) -> Value:
    """Builds a boolean And, as a product where the provider's And would broadcast wrongly."""
    if x.shape[-1:] == y.shape[-1:]:
        return g.each("and", x, y)
    return g.each("gt", g.each("mul", *(g.each("cast", v, dtype=FLOAT32) for v in (x, y))), 0)


def _and(g: Rewriter, node: Node) -> Value | None:
    return _both(g, *node.args) if node.op.dtype == BOOL else None


def _or(g: Rewriter, node: Node) -> Value | None:
    """Builds a boolean Or from And and Not, since the WebGPU provider has no Or."""
    if node.op.dtype != BOOL:
        return None
    return g.each("not", _both(g, *(g.each("not", x) for x in node.args)))


def _floor_div(g: Rewriter, node: Node) -> Value | None:
    """Rounds a quotient by a positive divisor without Mod or BitwiseAnd, which WebGPU lacks."""
    divisor = node.args[1].const
    if divisor is None or not (divisor > 0).all():
        return None
    return g.add_node(node.op.changed(by_sign=True), node.args)[0]


def _second_activation(g: Rewriter, node: Node) -> Value | None:
    """Separates an activation from a ReLU before it, which the provider's fusion would drop."""
    (x,) = node.args
    if not workarounds.is_rectified(x):
        return None
    (apart,) = g.add_node(Op("max", (x.type,)), [x, g.constant(0, x.dtype)])
    return g.add_node(node.op, [apart])[0]


def _slice(g: Rewriter, node: Node) -> Value | None:
    """Slices non-floats by gathering, since the provider slices only floats."""
    (x,), bounds = node.args, slice_bounds(node.op)
    if x.dtype == FLOAT32 or not is_static((*x.shape, *(n for each in bounds for n in each))):
        return None
    for axis, places in enumerate(map(np.arange, *bounds)):
        if places.size != x.shape[axis]:
            x = g.take(x, g.constant(places, INT32), axis)
    return x


def _first_largest(g: Rewriter, node: Node) -> Value | None:
    """Finds the first place of the maximum in floats. ArgMax's int64 would be cast on the CPU."""
    (x,), axis = node.args, node.op["axis"]
    if not is_static([size := x.shape[axis]]) or size > shaders.EXACT_IN_FLOAT:
        return None
    kept = Type((*x.shape[:axis], 1, *x.shape[axis + 1 :]), FLOAT32)
    is_top = g.each("ge", x, g.call("reduce_max", kept, x, axes=(axis,)))
    places = np.arange(size).reshape([-1 if each == axis else 1 for each in range(len(x.shape))])
    found = g.each("choose", g.dense(places, FLOAT32), size - 1, is_top)
    first = g.call("reduce_min", kept, found, axes=(axis,))
    return g.reshape(g.each("cast", first, dtype=INT32), node.op.shape)


def _padded_at_end(g: Rewriter, node: Node) -> Value | None:
    """Pads a convolution at its start too, and cuts off the row that this adds.

    The provider takes a convolution for a matrix product if its window is one element or the whole
    image and nothing is padded at the start. It overlooks the padding at the end.
    """
    op, x = node.op, node.args[0]
    if op["layer"] != "conv2d" or isinstance(op["padding"], str):
        return None
    (top, bottom), (left, right) = op["padding"]
    window, (down, across) = node.args[1].shape[2:], op["strides"]
    sizes = zip(x.shape[2:], window, strict=True)
    may_be_whole = all(not is_static(pair) or pair[0] == pair[1] for pair in sizes)
    if window == (1, 1) == (down, across):
        is_misread = bool(bottom or right)
    else:
        is_misread = may_be_whole and (bottom >= down or right >= across)
    if top or left or not is_misread:
        return None
    batch, channels, height, width = op.shape
    taller = op.changed((batch, channels, height + 1, width), padding=((down, bottom), (0, right)))
    return g.slice(g.add_node(taller, node.args)[0], 2, 1, height + 1)


_WORKAROUNDS = {
    **dict.fromkeys(("erf", "gelu", "logistic", "tanh"), _second_activation),
    "and": _and,
    "cos": shaders.sine,
    "first_largest": _first_largest,
    "floor_div": _floor_div,
    "max_pool": mask_fills.past(float(np.finfo(np.float32).max)),
    "or": _or,
    "sin": shaders.sine,
    "slice": _slice,
    "slice_at": shaders.sliced_by_index,
}


def for_webgpu(usual: Pipeline) -> Pipeline:
    """Swaps the CPU's workarounds for those of ONNX Runtime's WebGPU provider.

    Not every adapter has float16, and no provider of that build casts 16-bit integers, so those
    dtypes are carried in 32 bits.
    """
    usual = usual.without("gru lstm")
    interface = usual.target.interface - dtypes("float16 int16 uint16")
    own = replace(usual.target, interface=interface, scans=False)
    steps = {"attention": target.WORKAROUNDS["attention"], **_WORKAROUNDS}
    layout = (
        never_empty("matmul"),  # The provider has no buffer to bind for an empty operand.
        *usual.layout,
        pass_by_op("pad at both ends", {"channels_first": _padded_at_end}),
    )
    return replace(
        usual,
        target=own,
        workarounds=pass_by_op("work around WebGPU", steps),
        layout=layout,
        tunings=(),
    )
