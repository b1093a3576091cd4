"""Splits a strided transposed convolution into plain ones, for which runtimes have faster kernels.

The outputs whose places are equal modulo the stride form a phase. Each phase is a convolution with
its own share of the taps, so no weight is stored twice and no product is added.
"""

from __future__ import annotations

import math

from jaxcross.converters.ir.graph import FLOAT32, Array, Node, Type, Value, is_static
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op

_MOST_PHASES = 16
_FEWEST_CHANNELS = 8  # With fewer, interleaving the phases costs more than the kernel saves.


def _phase(g: Rewriter, padded: Value, taps: Array, reach: list[int], shape: list[int]) -> Value:
    """Convolves with one phase's taps, which may be fewer than the `reach` that x is padded for."""
    for axis in (1, 2):
        padded = g.slice(padded, axis, reach[axis - 1] - taps.shape[axis - 1], padded.shape[axis])
    kernel = g.dense(taps[::-1, ::-1].swapaxes(2, 3), FLOAT32)
    params = {"strides": (1, 1), "padding": "VALID", "dilations": (1, 1)}
    return g.call("conv2d", Type(tuple(shape), FLOAT32), padded, kernel, **params)


def _joined(g: Rewriter, parts: list[Value], axis: int) -> Value:
    shape = [dim * len(parts) if at == axis else dim for at, dim in enumerate(parts[0].shape)]
    return g.call("concatenate", Type(tuple(shape), FLOAT32), *parts, dimension=axis)


def _by_phases(g: Rewriter, node: Node) -> Value | None:
    op, (x, kernel), (down, across) = node.op, node.args, node.op["strides"]
    if (weights := kernel.const) is None or op.dtype != FLOAT32 or not is_static([down, across]):
        return None
    height, width, channels, _ = kernel.shape
    if down > height or across > width or down * across > _MOST_PHASES:
        return None
    if channels < _FEWEST_CHANNELS:
        return None
    reach = [math.ceil(height / down), math.ceil(width / across)]
    padded = g.pad(x, ((0, 0), *((n - 1, n - 1) for n in reach), (0, 0)))
    shape = [x.shape[0], x.shape[1] + reach[0] - 1, x.shape[2] + reach[1] - 1, channels]

    def row(first: int) -> Value:
        taps = (weights[first::down, at::across] for at in range(across))
        return _joined(g, [_phase(g, padded, each, reach, shape) for each in taps], 3)

    y = _joined(g, [row(first) for first in range(down)], 2)
    y = g.reshape(y, (shape[0], shape[1] * down, shape[2] * across, channels))
    return g.slice(g.slice(y, 1, 0, op.shape[1]), 2, 0, op.shape[2])


PHASES = pass_by_op("split transposed convolutions by phase", {"conv2d_transpose": _by_phases})
