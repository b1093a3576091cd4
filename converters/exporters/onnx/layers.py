"""Layers as ONNX operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxcross.converters.exporters.onnx.graph import OnnxGraph
from jaxcross.converters.ir.graph import FLOAT32, Node, Op, is_static
from jaxcross.converters.ir.ops.layers import ABSORBING, Masking


def reduced(g: OnnxGraph, op: str, x: str, axes: Sequence[int], keep: bool) -> str:
    """Adds a reduction, with its axes as an attribute or an input as the opset requires."""
    if g.opset >= 18 or op == "ReduceSum":
        return g.add(op, x, g.constant(axes), keepdims=int(keep))
    return g.add(op, x, axes=list(axes), keepdims=int(keep))


def activated(g: OnnxGraph, activation: str | None, x: str) -> str:
    """Adds a layer's activation, if it has one. ONNX Runtime fuses the two."""
    if activation == "relu6":
        return g.add("Clip", x, g.constant(0, FLOAT32), g.constant(6, FLOAT32))
    return g.add("Relu", x) if activation else x


def _matmul(g: OnnxGraph, node: Node, *xs: str) -> str:
    op, rank = node.op, len(node.op.shape)
    flags = op["transpose_a"], op["transpose_b"]
    if rank == 2 and op.dtype == FLOAT32 and (len(xs) > 2 or any(flags)):
        y = g.add("Gemm", *xs, transA=int(flags[0]), transB=int(flags[1]))
    else:
        swapped = [*range(rank - 2), rank - 1, rank - 2]
        pairs = zip(xs, flags, strict=True)
        y = g.add("MatMul", *(g.add("Transpose", x, perm=swapped) if f else x for x, f in pairs))
    return activated(g, op.params.get("activation"), y)


def _sliding(op: Op) -> dict[str, Any]:
    if op["padding"] == "SAME":
        return {"strides": list(op["strides"]), "auto_pad": "SAME_UPPER"}
    pads = [pair[end] for end in (0, 1) for pair in op["padding"]]
    return {"strides": list(op["strides"]), "pads": pads}


def convolving(node: Node) -> dict[str, Any]:
    """The attributes of a convolution."""
    groups = int(node.args[0].shape[1] // node.args[1].shape[1])
    return {"dilations": list(node.op["dilations"]), "group": groups, **_sliding(node.op)}


def _after_wide_border(pool: Node) -> bool:
    """Whether a pool reads a border of zeros that may, with its own, be as wide as its window."""
    pad, own = pool.args[0].made_by("pad_edges"), pool.op["padding"]
    if not pad or pad.args[1].scalar != 0 or own == "SAME":
        return False
    sides = zip(pad.op["widths"][2:], own, pool.op["window"], strict=True)
    return any(is_static(pair) and max(np.add(pair, more)) >= size for pair, more, size in sides)


def _avg_pool(g: OnnxGraph, op: Op, x: str) -> str:
    """Pads apart where ONNX Runtime 1.23 would count one axis's end by another axis's start."""
    sliding, rank = _sliding(op), len(op["window"])
    pads = sliding.get("pads", [0])
    if op.dtype == FLOAT32 and max(pads[rank:-1], default=0) > min(pads):
        padded = g.add("Pad", x, g.constant([0, 0, *pads[:rank], 0, 0, *pads[rank:]]))
        x, sliding["pads"] = g.add("Concat", padded, axis=0), [0] * len(pads)  # Or it is folded.
    return g.add("AveragePool", x, kernel_shape=list(op["window"]), count_include_pad=1, **sliding)


def _channels_first(g: OnnxGraph, node: Node, *xs: str) -> str:
    op, layer = node.op, node.op["layer"]
    if layer in ("max_pool", "avg_pool") and _after_wide_border(node):
        # Up to 1.30, ONNX Runtime would fold the border into the pool, and then refuse that.
        xs = (g.add("Concat", *xs, axis=0),)
    if layer == "max_pool":
        return g.add("MaxPool", *xs, kernel_shape=list(op["window"]), **_sliding(op))
    if layer == "avg_pool":
        return _avg_pool(g, op, *xs)
    if layer == "conv2d_transpose":
        y = g.add("ConvTranspose", *xs, strides=list(op["strides"]))
    else:
        y = g.add("Conv", *xs, **convolving(node))
    return activated(g, op.params.get("activation"), y)


def _layer_norm(g: OnnxGraph, node: Node, *xs: str) -> str:
    return g.add("LayerNormalization", *xs, axis=-1, epsilon=node.op["epsilon"])


def _rms_norm(g: OnnxGraph, node: Node, x: str, scale: str) -> str:
    """Writes RMSNormalization or, before opset 23, the decomposition that ONNX Runtime fuses."""
    if g.opset >= 23:
        return g.add("RMSNormalization", x, scale, axis=-1, epsilon=node.op["epsilon"])
    mean = reduced(g, "ReduceMean", g.add("Pow", x, g.constant(2, FLOAT32)), [-1], keep=True)
    root = g.add("Sqrt", g.add("Add", mean, g.constant(node.op["epsilon"], FLOAT32)))
    return g.add("Mul", g.add("Div", x, root), scale)


def masked(g: OnnxGraph, op: Op, scores: str, bias: str) -> str:
    """Attention's scores with its bias applied."""
    if op["masking"] is not Masking.REPLACES:
        scores = g.add("Add", scores, bias)
    if op["masking"] is Masking.ADDS:
        return scores
    fill = g.constant(op["fill"], FLOAT32) if "fill" in op.params else bias
    return g.add("Where", g.add("LessOrEqual", bias, g.constant(ABSORBING, FLOAT32)), fill, scores)


def _attention(g: OnnxGraph, node: Node, q: str, k: str, v: str, *bias: str) -> str:
    """Writes the Attention operator, which can only add its mask.

    If the mask must replace scores and a score may be NaN or huge, a branch recomputes the result.
    """
    op, mask = node.op, bias
    if bias and node.args[3].shape[2:] != (node.args[0].shape[2], node.args[1].shape[2]):
        # ONNX Runtime 1.32 does not broadcast a mask along the queries or the keys.
        lengths = (g.add("Shape", x, start=2, end=3) for x in (q, k))
        mask = (g.add("Expand", *bias, g.add("Concat", *lengths, axis=0)),)
    y = g.add("Attention", q, k, v, *mask, scale=op["scale"])
    if op["masking"] is Masking.ADDS or "on_cpu" not in op.params:
        return y

    def spelled_out() -> str:
        heads, groups = node.args[0].shape[1], node.args[1].shape[1]
        shared = g.constant(np.arange(heads) // (heads // groups))
        keys, values = (g.add("Gather", x, shared, axis=1) for x in (k, v))
        rows = g.add("Mul", q, g.constant(op["scale"], FLOAT32))
        scores = g.add("MatMul", rows, g.add("Transpose", keys, perm=[0, 1, 3, 2]))
        return g.add("MatMul", g.add("Softmax", masked(g, op, scores, *bias)), values)

    # No score's square is larger than this product.
    bound = g.add("Mul", *(g.add("ReduceSumSquare", x, keepdims=0) for x in (q, k)))
    is_ordinary = g.add("Less", bound, g.constant(1e36 / max(1, op["scale"] ** 2), FLOAT32))
    return g.either(is_ordinary, y, spelled_out, op.outs[0])


def _rotary_by_gather(g: OnnxGraph, op: Op, x: str, cos: str, sin: str) -> str:
    """Writes a rotary embedding in four nodes, not ten, which matters for single-token steps."""
    half, channels = op.shape[3] // 2, np.arange(op.shape[3])
    angle, side = np.divmod(channels, 2) if op["interleaved"] else np.divmod(channels, half)[::-1]
    if (key := ("angles", cos, sin, op["heads_axis"], op["interleaved"])) not in g.tensors:
        wide = (g.add("Gather", table, g.constant(angle), axis=2) for table in (cos, sin))
        cos, sin = (g.add("Unsqueeze", table, g.constant([op["heads_axis"]])) for table in wide)
        g.tensors[key] = cos
        g.tensors[key, "sin"] = g.add("Mul", sin, g.constant(2 * side - 1, FLOAT32))
    partners = channels ^ 1 if op["interleaved"] else np.roll(channels, half)
    turned = g.add("Mul", g.add("Gather", x, g.constant(partners), axis=3), g.tensors[key, "sin"])
    return g.add("Add", g.add("Mul", x, g.tensors[key]), turned)


def _rotary(g: OnnxGraph, node: Node, x: str, cos: str, sin: str) -> str:
    op, interleaved = node.op, int(node.op["interleaved"])
    if g.opset < 23:
        return _rotary_by_gather(g, op, x, cos, sin)
    if op["heads_axis"] == 1:
        return g.add("RotaryEmbedding", x, cos, sin, interleaved=interleaved)
    heads, depth = op.shape[2:]
    joined = g.add("Reshape", x, g.constant([0, 0, heads * depth]))
    y = g.add("RotaryEmbedding", joined, cos, sin, interleaved=interleaved, num_heads=heads)
    return g.add("Reshape", y, g.constant([0, 0, heads, depth]))


KERNELS: dict[str, Callable[..., str]] = {
    "attention": _attention,
    "channels_first": _channels_first,
    "layer_norm": _layer_norm,
    "matmul": _matmul,
    "rms_norm": _rms_norm,
    "rotary": _rotary,
}
