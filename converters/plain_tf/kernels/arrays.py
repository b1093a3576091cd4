"""Kernels that make arrays and move their elements."""

from __future__ import annotations

import math

import tensorflow as tf

from jaxcross.converters.plain_tf.graph.ir import is_static
from jaxcross.converters.plain_tf.kernels.call import Call, Kernel, Tensor

_MOST_BROADCAST_AXES = 4


def _broadcast(call: Call, x: Tensor) -> Tensor:
    shape = call.op.shape
    if len(shape) <= _MOST_BROADCAST_AXES:
        return tf.broadcast_to(x, call.shape)
    given = call.args[0].shape or (1,) * len(shape)
    for axis, dim in enumerate(shape):
        if given[axis] != dim:
            before, after = math.prod(shape[:axis]), math.prod(given[axis + 1 :])
            x = tf.reshape(x, call.sizes.vector((before, 1, after)))
            x = tf.broadcast_to(x, call.sizes.vector((before, dim, after)))
    return tf.reshape(x, call.shape)


def _reshape(call: Call, x: Tensor) -> Tensor:
    shape = [dim if call.sizes.is_known(dim) else -1 for dim in call.op.shape]
    # With one unknown size the shape stays a constant, which converters can see through.
    return tf.reshape(x, tf.constant(shape, tf.int32) if shape.count(-1) <= 1 else call.shape)


def _slice(call: Call, x: Tensor) -> Tensor:
    begin, end, strides = call["start_indices"], call["limit_indices"], call["strides"]
    whole = [limit == dim for limit, dim in zip(end, call.args[0].shape, strict=True)]
    return tf.strided_slice(
        x,
        call.sizes.vector(begin),
        call.sizes.vector([0 if flag else limit for flag, limit in zip(whole, end, strict=True)]),
        call.sizes.vector(strides or [1] * len(begin)),
        end_mask=sum(flag << axis for axis, flag in enumerate(whole)),
    )


def _pad_edges(call: Call, x: Tensor, value: Tensor) -> Tensor:
    flat = [size for pair in call["widths"] for size in pair]
    if is_static(flat):
        widths = tf.constant(flat, tf.int32, shape=(len(flat) // 2, 2))
    else:
        widths = tf.reshape(call.sizes.vector(flat), (-1, 2))
    known = call.args[1].scalar
    if known is not None and not any(known.tobytes()):
        return tf.raw_ops.Pad(input=x, paddings=widths)
    return tf.raw_ops.PadV2(input=x, paddings=widths, constant_values=value)


def _take(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    return tf.raw_ops.GatherV2(params=x, indices=indices, axis=int(call["axis"]))


def _set_row(call: Call, x: Tensor, row: Tensor, index: Tensor) -> Tensor:
    return tf.tensor_scatter_nd_update(x, tf.reshape(index, (1, 1)), tf.expand_dims(row, 0))


KERNELS: dict[str, Kernel] = {
    "dim_as_value": lambda call: tf.cast(call.sizes.size(call["dim"]), call.dtype),
    "range": lambda call: tf.range(call.sizes.size(call.op.shape[0]), dtype=tf.int32),
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": lambda call, x: tf.transpose(x, [int(axis) for axis in call["permutation"]]),
    "rev": lambda call, x: tf.reverse(x, [int(axis) for axis in call["dimensions"]]),
    "concatenate": lambda call, *xs: tf.concat(xs, int(call["dimension"])),
    "slice": _slice,
    "slice_at": lambda call, x, starts: tf.slice(x, starts, call.shape),
    "pad_edges": _pad_edges,
    "take": _take,
    "set_row": _set_row,
    "sum_rows": lambda call, rows, indices: tf.scatter_nd(indices, rows, call.shape),
}
