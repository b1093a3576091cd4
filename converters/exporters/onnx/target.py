"""The ops that ONNX Runtime computes exactly in each opset, and workarounds for its faults."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from jaxcross.converters.ir.graph import Block, Node, Value, is_static
from jaxcross.converters.ir.ops.caches import GROUPED_QUERY
from jaxcross.converters.jax_compat import surely
from jaxcross.converters.lowering.target import Target, dtypes, table
from jaxcross.converters.passes import (
    caches,
    channels,
    experts,
    filters,
    grouped_query,
    parallel_scans,
    phases,
    rectifiers,
    resizing,
    tails,
    tidying,
    token_rows,
    views,
    workarounds,
)
from jaxcross.converters.passes.nan_guards import LosesNan
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import Pass, Rewriter, Step, marking, pass_by_op

BOOL = dtypes("bool")
INT = dtypes("int32")
INTS = dtypes("int32 int64")
FLOAT = dtypes("float32")
FLOATS = dtypes("float32 float64")
ALL = BOOL | INTS | FLOATS

_SLIDING = ("conv2d", "grouped_conv2d", "conv3d")
_ALWAYS = (
    ("broadcast reshape transpose concatenate slice slice_at take cast eq ne", ALL),
    ("rev pad_edges choose set_row", INTS | FLOATS),
    ("and or not reduce_and reduce_or", BOOL),
    ("dim_as_value range floor_div small_mul largest_indices", INTS),
    ("add sub mul neg abs max min lt le gt ge matmul", INTS | FLOATS),
    ("reduce_max reduce_min cumsum sum_rows", INTS | FLOATS),
    # ONNX Runtime 1.32 sums integers in doubles, which do not hold every int64.
    ("reduce_sum", INT | FLOATS),
    ("div pow sqrt rsqrt exp log logistic tanh sin cos floor ceil round_even floor_mod", FLOATS),
    ("tan asin acos atan sinh cosh asinh acosh atanh erf reduce_prod", FLOAT),
    ("largest_indices", FLOAT),
    ("first_largest mean softmax relu relu6 leaky_relu elu gelu rms_norm max_pool avg_pool", FLOAT),
    ("conv2d grouped_conv2d depthwise_conv2d conv2d_transpose conv3d", FLOAT),
    ("gru lstm", FLOAT),
)
_SINCE = (
    (17, "layer_norm", FLOAT),
    (18, "and or xor", INTS),
    (18, "rotate_left shifts_exactly", INT),
    (18, "max_rows", INT | FLOAT),
    (23, "attention rotary", FLOAT),
)


def _pad_edges(g: Rewriter, node: Node) -> Value | None:
    """Pads with a computed fill by selection, since OpenVINO 2026.5 would pad with 0."""
    return workarounds.pad_by_selecting(g, node) if node.args[1].const is None else None


def _attention(g: Rewriter, node: Node, **params: bool) -> Value | None:
    """Raises a mask's fill from the lowest float to just above it.

    ONNX Runtime 1.32 gives zeros for a row that the lowest float masks, where JAX gives the mean.
    """
    q, k, v, *bias = node.args
    if not bias:
        return None
    lowest = float(np.finfo(np.float32).min)
    raised = g.each("choose", 0.999 * lowest, bias[0], g.each("eq", bias[0], lowest))
    return g.apply(node.op.changed(**params), [q, k, v, raised])[0]


def _erf(g: Rewriter, node: Node) -> Value:
    """Uses a series near 0, where OpenVINO 2026.5's Erf, right to 2e-7, has few correct digits."""
    (x,) = node.args
    square, series = g.each("mul", x, x), g.constant(-1 / 42, x.dtype)
    for coefficient in (1 / 10, -1 / 3, 1):
        series = g.each("add", g.each("mul", square, series), coefficient)
    near = g.each("mul", x, g.each("mul", series, 2 / math.sqrt(math.pi)))
    return g.each("choose", near, node.outs[0], g.each("lt", square, 1 / 16))


def _scatter(g: Rewriter, node: Node) -> Value:
    """Marks a scatter for the CPU. Rows gathered from a smaller table are read from the table."""
    rows, indices = node.args
    op, take = node.op.changed(on_cpu=True), rows.made_by("take")
    if take and take.op["axis"] == 0 and len(take.args[1].shape) == 1 and g.readers[rows] == 1:
        stored, sources = take.args
        if stored.const is None and surely(lambda: stored.shape[0] <= rows.shape[0]):
            return g.add_node(op, [stored, indices, sources])[0]
    return g.add_node(op, node.args)[0]


def _has_window_in_padding(conv: Node) -> bool:
    """Whether the padding of a row, with that of the Pad ops before, is as wide as the window."""
    op, (x, kernel, *_) = conv.op, conv.args
    reach = (kernel.shape[-1] - 1) * op["dilations"][-1]
    sides = [(reach, reach) if op["padding"] == "SAME" else op["padding"][-1]]
    while pad := x.made_by("pad_edges"):
        sides += filter(is_static, pad.op["widths"][-1:])
        x = pad.args[0]
    starts, ends = zip(*sides, strict=True)
    return not surely(lambda: sum(starts) <= reach and sum(ends) <= reach)


def _single_channel(g: Rewriter, node: Node) -> Value | None:
    """Gives a convolution from one channel to one a second output channel, and cuts that off.

    OpenVINO 2026.5 has a kernel for one channel and strides of 1. It is wrong in a dilated volume,
    and where a window lies wholly in the padding of a row.
    """
    op, (x, *arrays) = node.op, node.args
    if op["layer"] not in _SLIDING or arrays[0].shape[:2] != (1, 1) or max(op["strides"]) > 1:
        return None
    is_dilated_volume = op["layer"] == "conv3d" and max(op["dilations"]) > 1
    if not (is_dilated_volume or _has_window_in_padding(node)):
        return None
    twice = (g.broadcast(each, (2, *each.shape[1:])) for each in arrays)
    (y,) = g.add_node(op.changed((op.shape[0], 2, *op.shape[2:])), [x, *twice])
    return g.slice(y, 1, 0, 1)


WORKAROUNDS: dict[str, Step] = {
    "attention": _attention,
    "erf": _erf,
    "pad_edges": _pad_edges,
    "max_pool": workarounds.max_pool,
    "reduce_max": workarounds.reduce_extreme,
    "reduce_min": workarounds.reduce_extreme,
    "max_rows": _scatter,
    "sum_rows": _scatter,
}


# The second group loses NaN only in OpenVINO. A pool after a layer has no guard of its own.
LOSES_NAN = LosesNan(("max_pool",), ("relu", "relu6", "max", "min", "exp", "logistic", "softmax"))


def _work_around(block: Block) -> Block:
    inexact = tails.gates_into_convolutions(block) | tails.elus_between_layers(block)

    def logistic(g: Rewriter, node: Node) -> Value | None:
        """Marks a sigmoid to be written with exp: ONNX Runtime's is 17% off at -15."""
        if g.original in inexact:
            return None
        return g.add_node(node.op.changed(by_exp=True), node.args)[0]

    def elu(g: Rewriter, node: Node) -> Value | None:
        return marking(by_kernel=True)(g, node) if g.original in inexact else None

    attention = functools.partial(_attention, on_cpu=True)
    steps: dict[str, Step] = {"attention": attention, "elu": elu, "logistic": logistic}
    return pass_by_op("", WORKAROUNDS | steps).run(block)


@functools.cache
def pipeline(opset: int) -> Pipeline:
    """The pipeline for one opset, from 16 on."""
    kernels = table(*_ALWAYS, *(row[1:] for row in _SINCE if opset >= row[0]))
    interface = dtypes("int8 int16 uint8 uint16 uint32 uint64 float16")
    return Pipeline(
        Target("onnx", ALL, interface, kernels, max_rank=8, pairs=True, scans=True),
        Pass("work around ONNX Runtime", _work_around),
        (
            channels.CHANNELS_FIRST,
            views.SINK,
            pass_by_op("widen single channels", {"channels_first": _single_channel}),
            tidying.PRUNE,
        ),
        tunings=(
            rectifiers.RECTIFIERS,
            rectifiers.PRELU,
            resizing.RESIZES,
            phases.PHASES,
            experts.EXPERTS,
            parallel_scans.LANES,
            filters.FILTERS,
        ),
        loses_nan=LOSES_NAN,
    )


def with_state(usual: Pipeline) -> Pipeline:
    """Adds ONNX Runtime's CPU kernels that update a cache in place, for a model with state."""
    usual = usual.having("update_slice set_at", FLOAT | INT).having(
        "cached_attention rotary", FLOAT
    )
    return replace(usual, caches=(caches.CACHED,), layout=(caches.SCATTER, *usual.layout))


def _silu(g: Rewriter, node: Node) -> Value | None:
    """Lets a SiLU use Sigmoid, which ONNX Runtime fuses. Dense layers hide its error."""
    for x, y in (node.args, node.args[::-1]):
        if (gate := y.made_by("logistic")) and gate.args[0] is x:
            return g.each("mul", x, g.add_node(gate.op.changed(by_exp=False), [x])[0])
    return None


def with_growing_caches(usual: Pipeline) -> Pipeline:
    """Tunes the pipeline for a language model whose client passes the cache in and out."""
    fewer_nodes = pass_by_op("fuse SiLU", {"mul": _silu}), token_rows.AS_MATRICES
    return replace(
        usual.having(GROUPED_QUERY, FLOAT),
        caches=(grouped_query.GROWING_CACHES,),
        layout=(*usual.layout, *fewer_nodes),
    )
