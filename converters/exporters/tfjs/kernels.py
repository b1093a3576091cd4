"""Each op of the IR as TensorFlow.js ops: `kernel(graph, node, *operands)` gives its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jaxcross.converters.exporters.tfjs.graph import UNPACKING, TfjsGraph
from jaxcross.converters.ir.graph import FLOAT32, INT32, SMALL, Node, Op, Value, is_static

Kernel = Callable[..., str]

_SAME = {
    **{
        name: name.title().replace("_", "")
        for name in """
            abs acos acosh asin asinh atan atan2 atanh ceil complex cos cosh exp expm1 floor
            floor_div floor_mod imag log mul neg pow real relu relu6 rsqrt sin sinh softmax sqrt
            square sub tan tanh
        """.split()  # noqa: SIM905 (a list would take a line for each name)
    },
    "add": "AddV2",
    "and": "LogicalAnd",
    "div": "RealDiv",
    "eq": "Equal",
    "ge": "GreaterEqual",
    "gt": "Greater",
    "le": "LessEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
    "max": "Maximum",
    "min": "Minimum",
    "ne": "NotEqual",
    "not": "LogicalNot",
    "or": "LogicalOr",
    "round_even": "Round",
    "small_mul": "Mul",
}
_FUSED = {
    "Conv2D": "_FusedConv2D",
    "MatMul": "_FusedMatMul",
    "DepthwiseConv2dNative": "FusedDepthwiseConv2dNative",
}


def _plain(op: str) -> Kernel:
    return lambda g, node, *xs: g.add(op, *xs)


def _sized(op: str) -> Kernel:
    return lambda g, node, *xs: g.add(op, *xs, *map(g.given, node.sizes))


def _reduction(op: str) -> Kernel:
    def kernel(g: TfjsGraph, node: Node, x: str) -> str:
        kept = len(node.op.shape) == len(node.args[0].shape)
        return g.add(op, x, g.constant(node.op["axes"]), keep_dims=kept)

    return kernel


def _cumulative(op: str) -> Kernel:
    return lambda g, node, x: g.add(
        op, x, g.constant(node.op["axis"]), exclusive=False, reverse=bool(node.op["reverse"])
    )


def _in_shape(g: TfjsGraph, vector: Value, shape: Sequence[int]) -> str:
    if vector.const is not None:
        return g.constant(vector.const.reshape(shape))
    return g.add("Reshape", g.read(vector), g.constant(shape))


def _slice(g: TfjsGraph, node: Node, x: str) -> str:
    masks = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    unset: dict[str, Any] = dict.fromkeys(masks, 0)
    return g.add("StridedSlice", x, *map(g.given, node.sizes), **unset)


def _choose(g: TfjsGraph, node: Node, *xs: str) -> str:
    """Writes Select. Operands are broadcast by Mul first, which on wasm is 100 times faster."""
    shape, operands = node.op.shape, list(zip(xs, node.args, strict=True))
    whole = [x for x, arg in operands[:2] if arg.shape == shape]
    is_large = not is_static(shape) or math.prod(shape) > SMALL
    if is_large and whole and node.op.dtype == FLOAT32 and any(a.shape != shape for a in node.args):
        ones = g.add("OnesLike", whole[0])

        def spread(x: str, dtype: Any) -> str:
            if dtype == FLOAT32:
                return g.add("Mul", ones, x)
            return g.add("Equal", spread(g.add("Cast", x, DstT=FLOAT32), FLOAT32), ones)

        xs = tuple(x if arg.shape == shape else spread(x, arg.dtype) for x, arg in operands)
    return g.add("SelectV2", xs[2], *xs[:2])


def _sliding(op: Op) -> dict[str, Any]:
    named = {"strides": "strides", "dilations": "dilations", "window": "ksize"}
    return {
        "padding": op.params.get("padding", "VALID"),
        "data_format": "NDHWC" if op.name == "conv3d" else "NHWC",
        **{theirs: [1, *op[ours], 1] for ours, theirs in named.items() if ours in op.params},
    }


def _layer(g: TfjsGraph, node: Node, op: str, xs: Sequence[str], fuses: bool, **given: Any) -> str:
    """Writes a layer with its bias and activation. `xs` ends with the bias, if there is one."""
    steps = [node.op["activation"].title()] if node.op.params.get("activation") else []
    has_bias = len(node.args) > 2
    if fuses and has_bias and op in _FUSED:
        return g.add(_FUSED[op], *xs, num_args=1, fused_ops=["BiasAdd", *steps], **given)
    y = g.add(op, *xs[: len(xs) - has_bias], **given)
    y = g.add("AddV2", y, xs[-1]) if has_bias else y
    return g.add(steps[0], y) if steps else y


def _matmul(g: TfjsGraph, node: Node, *xs: str) -> str:
    a, b = bool(node.op["transpose_a"]), bool(node.op["transpose_b"])
    if len(node.op.shape) > 2:
        return g.add("BatchMatMulV2", *xs, adj_x=a, adj_y=b)
    # wasm's fused product takes no notice of the flags, and keeps the first weights that it sees.
    fuses = not (a or b) and all(
        x.const is not None or x.made_by(*UNPACKING) for x in node.args[1:]
    )
    return _layer(g, node, "MatMul", xs, fuses, transpose_a=a, transpose_b=b)


def _convolution(op: str) -> Kernel:
    return lambda g, node, *xs: _layer(g, node, op, xs, True, **_sliding(node.op))


def _conv2d_transpose(g: TfjsGraph, node: Node, x: str, kernel: str, *bias: str) -> str:
    xs = [g.given(*node.sizes), kernel, x, *bias]
    return _layer(g, node, "Conv2DBackpropInput", xs, False, **_sliding(node.op))


KERNELS: dict[str, Kernel] = {
    **{name: _plain(op) for name, op in _SAME.items()},
    "choose": _choose,
    "cast": lambda g, node, x: g.add("Cast", x, DstT=node.op.dtype),
    "reduce_sum": _reduction("Sum"),
    "reduce_prod": _reduction("Prod"),
    "reduce_max": _reduction("Max"),
    "reduce_min": _reduction("Min"),
    "reduce_and": _reduction("All"),
    "reduce_or": _reduction("Any"),
    "mean": _reduction("Mean"),
    "cumsum": _cumulative("Cumsum"),
    "cumprod": _cumulative("Cumprod"),
    "first_largest": lambda g, node, x: g.add("ArgMax", x, g.constant(node.op["axis"])),
    "largest_indices": lambda g, node, x: (
        g.add("TopKV2", x, g.given(*node.sizes), sorted=True) + ":1"
    ),
    # The sum is a copy, which can go to a GPU while the size stays on the CPU.
    "dim_as_value": lambda g, node: g.add("AddV2", _in_shape(g, node.sizes[0], ()), g.constant(0)),
    "size_of": lambda g, node, x: g.add(
        "Slice", g.add("Shape", x), g.constant([node.op["axis"]]), g.constant([1])
    ),
    "range": lambda g, node: g.add(
        "Range", g.constant(0), g.given(*node.sizes), g.constant(1), Tidx=INT32
    ),
    # One element does not fit in the shape [0]. No other op raises on every back end.
    "require": lambda g, node, holds: g.add("Reshape", g.constant([1]), holds),
    "broadcast": _sized("BroadcastTo"),
    "reshape": _sized("Reshape"),
    "transpose": lambda g, node, x: g.add("Transpose", x, g.constant(node.op["permutation"])),
    "rev": lambda g, node, x: g.add("ReverseV2", x, g.constant(node.op["dimensions"])),
    "concatenate": lambda g, node, *xs: g.add(
        "ConcatV2", *xs, g.constant(node.op["dimension"]), N=len(xs)
    ),
    "slice": _slice,
    "slice_at": _sized("Slice"),
    "pad_edges": lambda g, node, x, value: g.add(
        "PadV2", x, _in_shape(g, node.sizes[0], (len(node.op.shape), 2)), g.given(node.args[1])
    ),
    "take": lambda g, node, x, at: g.add("GatherV2", x, at, g.constant(node.op["axis"])),
    "sum_rows": lambda g, node, rows, at: g.add("ScatterNd", at, rows, g.given(*node.sizes)),
    "matmul": _matmul,
    "conv2d": _convolution("Conv2D"),
    "depthwise_conv2d": _convolution("DepthwiseConv2dNative"),
    "conv3d": _convolution("Conv3D"),
    "conv2d_transpose": _conv2d_transpose,
    "max_pool": lambda g, node, x: g.add("MaxPool", x, **_sliding(node.op)),
    "avg_pool": lambda g, node, x: g.add("AvgPool", x, **_sliding(node.op)),
}
