"""Kernels of neural network layers, linear algebra and the FFT. Channels come last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from jaxcross.converters.exporters.tensorflow.call import Kernel, KernelCall, Tensor, plain


def _spatial(sizes: Sequence[int]) -> list[int]:
    return [1, *map(int, sizes), 1]


def _convolution(raw_op: Any) -> Kernel:
    return lambda call, x, kernel: raw_op(
        input=x,
        filter=kernel,
        strides=_spatial(call["strides"]),
        padding=call["padding"],
        dilations=_spatial(call["dilations"]),
    )


def _depthwise(call: KernelCall, x: Tensor, kernel: Tensor) -> Tensor:
    """Uses `tf.nn`, which dilates by rearranging the input. The raw op cannot, on the CPU."""
    strides, dilations = _spatial(call["strides"]), list(call["dilations"])
    return tf.nn.depthwise_conv2d(x, kernel, strides, call["padding"], dilations=dilations)


def _conv2d_transpose(call: KernelCall, x: Tensor, kernel: Tensor) -> Tensor:
    return tf.raw_ops.Conv2DBackpropInput(
        input_sizes=call.sizes[0],
        filter=kernel,
        out_backprop=x,
        strides=_spatial(call["strides"]),
        padding="VALID",
    )


def _pool(function: Any) -> Kernel:
    return lambda call, x: function(
        x, _spatial(call["window"]), _spatial(call["strides"]), call["padding"]
    )


def _matmul(call: KernelCall, a: Tensor, b: Tensor) -> Tensor:
    return tf.matmul(a, b, transpose_a=call["transpose_a"], transpose_b=call["transpose_b"])


def _svd(call: KernelCall, x: Tensor) -> Any:
    if not call["compute_uv"]:
        return tf.linalg.svd(x, compute_uv=False)
    s, u, v = tf.linalg.svd(x, full_matrices=call["full_matrices"])
    return s, u, tf.linalg.adjoint(v)


def _eigh(call: KernelCall, x: Tensor) -> Any:
    values, vectors = tf.linalg.eigh(x)
    return vectors, tf.math.real(values)


KERNELS: dict[str, Kernel] = {
    "matmul": _matmul,
    "conv2d": _convolution(tf.raw_ops.Conv2D),
    "depthwise_conv2d": _depthwise,
    "conv3d": _convolution(tf.raw_ops.Conv3D),
    "conv2d_transpose": _conv2d_transpose,
    "max_pool": _pool(tf.nn.max_pool2d),
    "avg_pool": _pool(tf.nn.avg_pool2d),
    "relu": plain(tf.nn.relu),
    "relu6": plain(tf.nn.relu6),
    "gelu": lambda call, x: tf.nn.gelu(x, approximate=call["approximate"]),
    "softmax": lambda call, x: tf.raw_ops.Softmax(logits=x),
    "dft": lambda call, x: (tf.signal.ifft if call["inverse"] else tf.signal.fft)(x),
    "lower_cholesky": plain(tf.linalg.cholesky),
    "lower_solve": lambda call, a, b: tf.linalg.triangular_solve(a, b, lower=True),
    "hermitian_eig": _eigh,
    "general_eig": plain(tf.linalg.eig),
    "singular_values": _svd,
}
