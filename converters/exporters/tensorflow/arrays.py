"""Kernels that make arrays and move their elements."""

from __future__ import annotations

import tensorflow as tf

from jaxcross.converters.exporters.tensorflow.call import Kernel, KernelCall, Tensor


def _slice(call: KernelCall, x: Tensor) -> Tensor:
    ends = zip(call["limit_indices"], call.args[0].shape, strict=True)
    whole = sum((limit == dim) << axis for axis, (limit, dim) in enumerate(ends))
    return tf.strided_slice(x, *call.sizes, end_mask=whole)


def _pad_edges(call: KernelCall, x: Tensor, value: Tensor) -> Tensor:
    flat, known = tf.get_static_value(call.sizes[0]), call.args[1].scalar
    widths = tf.reshape(call.sizes[0], (-1, 2)) if flat is None else flat.reshape(-1, 2)
    if known is not None and not any(known.tobytes()):
        return tf.raw_ops.Pad(input=x, paddings=widths)
    return tf.raw_ops.PadV2(input=x, paddings=widths, constant_values=value)


def _take(call: KernelCall, x: Tensor, indices: Tensor) -> Tensor:
    return tf.raw_ops.GatherV2(params=x, indices=indices, axis=int(call["axis"]))


def _set_row(call: KernelCall, x: Tensor, row: Tensor, index: Tensor) -> Tensor:
    return tf.tensor_scatter_nd_update(x, tf.reshape(index, (1, 1)), tf.expand_dims(row, 0))


KERNELS: dict[str, Kernel] = {
    "dim_as_value": lambda call: tf.cast(call.sizes[0][0], call.dtype),
    "size_of": lambda call, x: tf.shape(x)[call["axis"] : call["axis"] + 1],
    "range": lambda call: tf.range(call.sizes[0][0], dtype=tf.int32),
    "broadcast": lambda call, x: tf.broadcast_to(x, *call.sizes),
    "reshape": lambda call, x: tf.reshape(x, *call.sizes),
    "transpose": lambda call, x: tf.transpose(x, [int(axis) for axis in call["permutation"]]),
    "rev": lambda call, x: tf.reverse(x, [int(axis) for axis in call["dimensions"]]),
    "concatenate": lambda call, *xs: tf.concat(xs, int(call["dimension"])),
    "slice": _slice,
    "slice_at": lambda call, x, starts: tf.slice(x, starts, *call.sizes),
    "pad_edges": _pad_edges,
    "take": _take,
    "set_row": _set_row,
    "sum_rows": lambda call, rows, indices: tf.scatter_nd(indices, rows, *call.sizes),
}
