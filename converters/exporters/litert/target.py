"""The ops that LiteRT has built in, and workarounds for its faults and XNNPACK's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jaxcross.converters.ir.graph import Node, Value, is_static
from jaxcross.converters.ir.ops.layers import WINDOWS
from jaxcross.converters.lowering.target import Target, dtypes, table
from jaxcross.converters.passes import (
    caches,
    experts,
    filters,
    parallel_scans,
    phases,
    rectifiers,
    resizing,
    weights,
    workarounds,
)
from jaxcross.converters.passes.empty_arrays import never_empty, refusing_empty
from jaxcross.converters.passes.nan_guards import LosesNan
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op

BOOL = dtypes("bool")
INT = dtypes("int32")
FLOAT = dtypes("float32")
ALL = BOOL | INT | FLOAT

TARGET = Target(
    name="litert",
    dtypes=ALL,
    interface=dtypes("int8 int16 uint8 complex64"),
    kernels=table(
        ("broadcast reshape transpose concatenate slice slice_at take choose cast", ALL),
        ("and or not reduce_and reduce_or", BOOL),
        ("xor shift_right rotate_left", INT),
        ("dim_as_value range floor_div small_mul largest_indices", INT),
        ("add sub mul neg max min eq ne lt le gt ge bitcast rev pad_edges floor_mod", INT | FLOAT),
        ("reduce_sum reduce_prod reduce_max reduce_min cumsum sum_rows max_rows", INT | FLOAT),
        ("div abs square pow sqrt rsqrt exp log logistic sin cos atan2 tanh", FLOAT),
        ("floor ceil round_even first_largest complex", FLOAT),
        ("matmul conv2d grouped_conv2d depthwise_conv2d conv2d_transpose conv3d", FLOAT),
        ("max_pool avg_pool mean softmax relu relu6 leaky_relu elu gelu", FLOAT),
    ),
    max_rank=4,
)


def _log(g: Rewriter, node: Node) -> Value:
    """Corrects XNNPACK's LOG, which gives about 88 for infinity and NaN, and is inexact near 1."""
    (x,), each = node.args, g.each
    s = each("div", each("sub", x, 1), each("add", x, 1))
    square = each("mul", s, s)
    tail = each("mul", square, each("add", each("mul", square, 2 / 5), 2 / 3))
    far = each("choose", node.outs[0], x, each("le", x, float(np.finfo(np.float32).max)))
    return each("choose", each("mul", s, each("add", tail, 2)), far, each("lt", square, 0.005))


def _rsqrt(g: Rewriter, node: Node) -> Value | None:
    """Avoids XNNPACK's RSQRT, which gives NaN for 0, and which it also makes of `1 / sqrt(x)`."""
    if node.op.params.get("positive"):
        return None
    root = g.each("sqrt", *node.args)
    return g.each("div", 2, g.each("add", root, root))


def _rev(g: Rewriter, node: Node) -> Value:
    """Reverses one axis at a time, since REVERSE_V2 takes several only if they are adjacent."""
    (x,) = node.args
    for axis in node.op["dimensions"]:
        (x,) = g.apply(node.op.changed(dimensions=(axis,)), [x])
    return x


def _max_pool(g: Rewriter, node: Node) -> Value | None:
    """Pads a pool after a ReLU with zeros, XNNPACK's only fill. Other pools get the usual guard."""
    pad = node.args[0].made_by("pad_edges")
    if pad and workarounds.is_rectified(node.args[0]) and node.op["padding"] == "VALID":
        limits = zip(pad.op["widths"], (1, *node.op["window"], 1), strict=True)
        if all(is_static(pair) and max(pair) < size for pair, size in limits):
            padded = g.apply(pad.op, [pad.args[0], g.constant(0, pad.op.dtype)])
            return g.apply(node.op, padded)[0]
    return workarounds.max_pool(g, node)


WORKAROUNDS = {
    "atan2": workarounds.broadcast_first,
    "exp": workarounds.keep_nan,
    "log": _log,
    "max": workarounds.keep_nan,
    "max_pool": _max_pool,
    "min": workarounds.keep_nan,
    "reduce_max": workarounds.reduce_extreme,
    "reduce_min": workarounds.reduce_extreme,
    "rev": _rev,
    "rsqrt": _rsqrt,
}

# Up to ai-edge-litert 2.1, XNNPACK gives zeros for SAME where a stride is longer than the window.
_PADDING = pass_by_op(
    "pad apart where a window skips elements",
    dict.fromkeys(("conv2d", "grouped_conv2d", "depthwise_conv2d"), workarounds.same_padding_apart),
)
_LAYOUT = (_PADDING, never_empty("matmul", "rev", *WINDOWS), weights.OUTPUTS_FIRST)

# XNNPACK clamps what these give, and the clamp of NaN is a number on some processors.
LOSES_NAN = LosesNan(("relu", "relu6", "max_pool", "avg_pool"))

PIPELINE = Pipeline(
    TARGET,
    pass_by_op("work around LiteRT", WORKAROUNDS),
    _LAYOUT,
    closed=True,
    tunings=(
        rectifiers.RECTIFIERS,
        resizing.RESIZES,
        phases.PHASES,
        experts.EXPERTS,
        parallel_scans.LANES,
        filters.FILTERS,
    ),
    loses_nan=LOSES_NAN,
)


def with_state(pipeline: Pipeline) -> Pipeline:
    """Adds the in-place update of a cache, for the entry points of a model with state."""
    return pipeline.having("update_slice", INT | FLOAT)


def cutting_caches(pipeline: Pipeline) -> Pipeline:
    """Adds attention to only the used part of a cache, which needs dynamic sizes in XNNPACK."""
    return replace(pipeline.having("cached_attention", FLOAT), caches=(caches.LONG_CACHES,))


def for_the_web(pipeline: Pipeline) -> Pipeline:
    """Restricts inputs and outputs to LiteRT.js's: float32, int32 and uint8. None is empty."""
    target = replace(pipeline.target, interface=dtypes("uint8"), pairs=True, passes_bool=False)
    first = refusing_empty("LiteRT.js", inputs=True), *pipeline.first
    return replace(pipeline, target=target, first=first)
