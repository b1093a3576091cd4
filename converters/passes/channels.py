"""Converts convolutions and pools to the channels-first layout that ONNX uses."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jaxcross.converters.ir.graph import Dim, Node, Op, Type, Value, is_static
from jaxcross.converters.ir.ops.layers import CONVOLUTIONS, WINDOWS, may_skip_elements, padding_of
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op
from jaxcross.converters.passes.views import to_first, to_last


def _channels_first(g: Rewriter, node: Node) -> Value | None:
    op, (x, *rest), rank = node.op, node.args, len(node.op.shape)
    params = {**op.params, "layer": op.name}
    if op.name == "depthwise_conv2d":
        rest[0] = g.reshape(rest[0], (*rest[0].shape[:2], 1, op.shape[-1]))
        params["layer"] = "grouped_conv2d"
    if op.name != "conv2d_transpose":
        x, params["padding"] = _with_padding(g, node, rest[0].shape[:-2] if rest else op["window"])
    kernels = [g.transpose(kernel, (rank - 1, rank - 2, *range(rank - 2))) for kernel in rest[:1]]
    out = Type(tuple(op.shape[axis] for axis in to_first(rank)), op.dtype)
    y = g.call("channels_first", out, g.transpose(x, to_first(rank)), *kernels, *rest[1:], **params)
    return g.transpose(y, to_last(rank))


def _with_padding(g: Rewriter, node: Node, window: tuple[int, ...]) -> tuple[Value, object]:
    """The layer's input, and the padding that the layer itself is to add."""
    op, x = node.op, node.args[0]
    fill = -math.inf if op.name == "max_pool" else 0.0
    pad = x.made_by("pad_edges") if op["padding"] == "VALID" else None
    if pad and _can_absorb(op, pad, window, fill):
        return pad.args[0], tuple(pad.op["widths"][1:-1])
    widths = padding_of(op, x.shape[1:-1], window)
    if is_static(size for pair in widths for size in pair):
        return x, tuple((int(low), int(high)) for low, high in widths)
    # ONNX Runtime works out SAME itself, but lets it go below zero if a window skips elements.
    if not may_skip_elements(op, window):
        return x, "SAME"
    return padded(g, x, widths, fill), ((0, 0),) * len(window)


def _can_absorb(layer: Op, pad: Node, window: tuple[int, ...], fill: float) -> bool:
    """Whether the layer's own padding can replace the `pad_edges` before it."""
    batch, *widths, channels = pad.op["widths"]
    flat = [size for pair in widths for size in pair]
    if not (batch == channels == (0, 0) and pad.args[1].scalar == fill and is_static(flat)):
        return False
    # Every window of a pool must hold at least one element that is not padding.
    fits = zip(widths, window, strict=True)
    return layer.name in CONVOLUTIONS or all(max(pair) < size for pair, size in fits)


def padded(g: Rewriter, x: Value, widths: Sequence[tuple[Dim, Dim]], fill: float) -> Value:
    """Pads the spatial axes of channels-last images."""
    return g.pad(x, ((0, 0), *widths, (0, 0)), fill)


CHANNELS_FIRST = pass_by_op("put channels first", dict.fromkeys(WINDOWS, _channels_first))
