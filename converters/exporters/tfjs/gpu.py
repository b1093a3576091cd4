"""Workarounds for the webgl and webgpu back ends of TensorFlow.js 4.22."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from jaxcross.converters.exporters.tfjs.target import (
    FLOAT,
    INT,
    WORKAROUNDS,
)
from jaxcross.converters.ir.graph import BOOL, FLOAT32, Dim, Node, Op, Type, Value
from jaxcross.converters.passes import mask_fills, shaders, workarounds
from jaxcross.converters.passes.channels import padded
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import Pass, Rewriter, Step, pass_by_op

_LIMIT = 1e20  # What WebGL's maxima and minima, and WebGPU's pooling, start from.


def _as_true_floats(g: Rewriter, floats: Value) -> Value:
    """Multiplies by 1 after a cast to float32, which on WebGPU only relabels the dtype."""
    return g.shared(Op("mul", (floats.type,)), [floats, g.constant(1, FLOAT32)])[0]


def _cast(g: Rewriter, node: Node) -> Value | None:
    return _as_true_floats(g, *node.outs) if node.op.dtype == FLOAT32 else None


def _in_floats(g: Rewriter, node: Node) -> Value | None:
    """Runs an op in float32, since WebGPU transposes only floats, also within a reduction."""
    op, (x,) = node.op, node.args
    if x.dtype == FLOAT32:
        return None
    name = {"reduce_and": "reduce_min", "reduce_or": "reduce_max"}.get(op.name, op.name)
    floats = _as_true_floats(g, g.each("cast", x, dtype=FLOAT32))
    y = g.call(name, Type(op.shape, FLOAT32), floats, **op.params)
    return g.each("gt", y, 0) if x.dtype == BOOL else g.each("cast", y, dtype=x.dtype)


def _softmax(g: Rewriter, node: Node) -> Value | None:
    """Subtracts the row's maximum first. The kernel's own is too high for a fully masked row."""
    (x,) = node.args
    if not mask_fills.may_reach(x, _LIMIT):
        return None
    *rows, _ = x.shape
    largest = Op("reduce_max", (Type(tuple(rows), x.dtype),), {"axes": (len(rows),)})
    top = g.reshape(mask_fills.extreme(g, largest, x, _LIMIT), (*rows, 1))
    return g.apply(node.op, [g.each("sub", x, top)])[0]


def _padded_by_axis(g: Rewriter, x: Value, widths: Sequence[tuple[Dim, Dim]], fill: float) -> Value:
    """Pads Conv3D's input one axis at a time, since Pad does not take five axes."""
    for axis, pair in enumerate(widths, 1):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        rows = padded(g, g.reshape(x, (math.prod(before), size, math.prod(after))), [pair], fill)
        x = g.reshape(rows, (*before, rows.shape[1], *after))
    return x


def _even_product(g: Rewriter, node: Node) -> Value | None:
    """Pads an odd inner size. WebGL packs pairs, and would also sum the stale spare element."""
    op, (a, b, *bias) = node.op, node.args
    axes = (-2 if op["transpose_a"] else -1), (-1 if op["transpose_b"] else -2)
    size = a.shape[axes[0]]
    if a.const is not None or b.const is not None or not isinstance(size, int) or size % 2 == 0:
        return None

    def longer(x: Value, axis: int) -> Value:
        widths = [(0, 0)] * len(x.shape)
        widths[axis] = (0, 1)
        return g.pad(x, widths)

    return g.apply(op, [*map(longer, (a, b), axes), *bias])[0]


_TRANSPOSING = ("transpose", "cumsum", *(f"reduce_{n}" for n in ("sum", "max", "min", "and", "or")))
_WORKAROUNDS: dict[str, Step] = {
    **{name: WORKAROUNDS[name] for name in ("broadcast", "pow")},
    "conv3d": functools.partial(workarounds.same_padding_apart, pad=_padded_by_axis),
    "cos": shaders.sine,
    **dict.fromkeys(("max_pool", "reduce_max", "reduce_min"), mask_fills.past(_LIMIT)),
    "pad_edges": shaders.padded_by_choice,
    "sin": shaders.sine,
    "slice_at": shaders.sliced_by_index,
    "softmax": _softmax,
}


def _for_shaders(pipeline: Pipeline, steps: Pass) -> Pipeline:
    # Both back ends compute on integers as floats, and Mod goes through a float division.
    kernels = {**pipeline.target.kernels, "mul": INT | FLOAT, "floor_mod": FLOAT}
    del kernels["expm1"]  # Both take `exp(x) - 1`, which loses the digits of a small x.
    # Many of their shaders cannot index five axes.
    target = replace(pipeline.target, kernels=kernels, halves=True, max_rank=4)
    return replace(pipeline, target=target, workarounds=steps)


def for_webgl(pipeline: Pipeline) -> Pipeline:
    """Restricts the pipeline to what TensorFlow.js's WebGL back end computes correctly."""
    return _for_shaders(
        pipeline, pass_by_op("work around WebGL", {**_WORKAROUNDS, "matmul": _even_product})
    )


def for_webgpu(pipeline: Pipeline) -> Pipeline:
    """Restricts the pipeline to what TensorFlow.js's WebGPU back end computes correctly."""
    steps = {**_WORKAROUNDS, **dict.fromkeys(_TRANSPOSING, _in_floats), "cast": _cast}
    return _for_shaders(pipeline, pass_by_op("work around WebGPU", steps))
