"""The TensorFlow ops for each op of the IR, by the target that they are meant for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import tensorflow as tf

from jaxcross.converters.exporters.tensorflow import arithmetic, arrays, layers
from jaxcross.converters.exporters.tensorflow.call import Call, Kernel, Tensor
from jaxcross.converters.ir.graph import is_static

_KERNELS = arithmetic.KERNELS | arrays.KERNELS | layers.KERNELS


def _depthwise(call: Call, x: Tensor, kernel: Tensor) -> Tensor:
    """The CPU's op does not dilate. This wrapper rearranges the input instead."""
    strides, dilations = [1, *call["strides"], 1], list(call["dilations"])
    return tf.nn.depthwise_conv2d(x, kernel, strides, call["padding"], dilations=dilations)


def _mul(call: Call, *xs: Tensor) -> Tensor:
    """`TFLiteConverter` takes anything times 0 for 0, even infinity and NaN."""
    for x, arg, other in zip(xs, call.args, call.args[::-1], strict=True):
        if call.dtype == tf.float32 and other.scalar == 0 and arg.shape == call.op.shape:
            return tf.where(tf.abs(x) <= np.finfo(np.float32).max, 0.0, np.float32(np.nan))
    return _KERNELS["mul"](call, *xs)


def _matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    """Between a vector and a computed matrix, `TFLiteConverter` drops the reshape to one row."""
    if len(call.op.shape) > 2 or call.op.shape[0] != 1 or call.args[1].const is not None:
        return _KERNELS["matmul"](call, a, b)
    axis = int(call["transpose_b"])
    products = tf.reshape(a, (1, -1) if axis else (-1, 1)) * b
    return tf.reshape(tf.reduce_sum(products, axis), (1, -1))


def _with_shape(call: Call, *xs: Tensor) -> Tensor:
    """`TFLiteConverter` forgets all of a result's shape when part of it is computed, and then has
    no convolution for it. It does read the known sizes from a reshape.
    """
    y = _KERNELS[call.op.name](call, *xs)
    if is_static(call.op.shape):
        return y
    dims = enumerate(call.op.shape)
    return tf.reshape(y, [dim if is_static([dim]) else tf.shape(y)[axis] for axis, dim in dims])


def _sum_rows(call: Call, rows: Tensor, indices: Tensor) -> Tensor:
    """A scatter becomes ONNX's ScatterND, which races in ONNX Runtime where an index repeats.

    So the rows are sorted and each run is added up first. Only a spare row is written twice.
    """
    (shape,), count = call.sizes, tf.shape(rows)[0]
    places = tf.range(count)
    order = tf.math.top_k(-indices[:, 0], count).indices
    owners = tf.gather(indices[:, 0], order)

    def doubled(step: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
        earlier = tf.maximum(places - step, 0)
        in_run = tf.equal(tf.gather(owners, earlier), owners) & (places >= step)
        in_run = tf.reshape(in_run, [-1] + [1] * (len(call.op.shape) - 1))
        added = sums + tf.where(in_run, tf.gather(sums, earlier), tf.zeros_like(sums))
        return 2 * step, tf.ensure_shape(added, sums.shape)

    _, sums = tf.while_loop(lambda step, _: step < count, doubled, (1, tf.gather(rows, order)))
    is_last = tf.not_equal(owners, tf.concat([owners, [-1]], 0)[1:])
    zeros = tf.zeros(tf.concat([shape[:1] + 1, shape[1:]], 0), call.dtype)
    return tf.tensor_scatter_nd_add(zeros, tf.where(is_last, owners, shape[0])[:, None], sums)[:-1]


def _logistic(call: Call, x: Tensor) -> Tensor:
    """The ONNX target marks those for which ONNX Runtime's Sigmoid is too coarse."""
    return 1 / (1 + tf.exp(-x)) if call.op.params.get("by_exp") else tf.sigmoid(x)


def _convolution(call: Call, x: Tensor, kernel: Tensor) -> Tensor:
    """ONNX Runtime cannot work out SAME padding for a dilated kernel and a symbolic size."""
    dilations = call["dilations"]
    if call["padding"] == "SAME" and max(dilations) > 1 and max(call["strides"]) == 1:
        totals = [int(d) * (size - 1) for d, size in zip(dilations, kernel.shape, strict=False)]
        x = tf.pad(x, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)])
        call = replace(call, op=call.op.changed(padding="VALID"))
    return _KERNELS[call.op.name](call, x, kernel)


_SHAPED = ("broadcast", "conv2d_transpose", "pad_edges", "slice", "slice_at", "sum_rows")
_CONVOLUTIONS = ("conv2d", "grouped_conv2d", "depthwise_conv2d", "conv3d")

KERNELS: Mapping[str, Mapping[str, Kernel]] = {
    "tensorflow": _KERNELS | {"depthwise_conv2d": _depthwise},
    "tfjs": _KERNELS,
    "litert": _KERNELS | dict.fromkeys(_SHAPED, _with_shape) | {"matmul": _matmul, "mul": _mul},
    "onnx": _KERNELS
    | dict.fromkeys(_CONVOLUTIONS, _convolution)
    | {"logistic": _logistic, "sum_rows": _sum_rows},
}
