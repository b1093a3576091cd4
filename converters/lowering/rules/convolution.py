"""`conv_general_dilated`, brought step by step to the convolutions that runtimes have.

Below the first rule, inputs are [batch, space..., channels] and kernels [space..., in, out].
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxcross.converters.ir.graph import Dim, Op, is_static
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.dot import accumulator
from jaxcross.converters.lowering.rules.registry import Takes, rule
from jaxcross.converters.lowering.rules.shapes import dilate, pad

Padding = Sequence[Sequence[Dim]]


def same_padding(sizes: Sequence[Dim], reach: Sequence[Dim], strides: Sequence[int]) -> Padding:
    """The padding that TensorFlow's SAME adds, for windows that span `reach` elements."""
    return [tuple(pair) for pair in lax.padtype_to_pads(sizes, reach, strides, "SAME")]


def padded(
    x: Array, value: object, padding: Padding, reach: Sequence[Dim], strides: Sequence[int]
) -> tuple[Array, str]:
    """Pads x, unless the kernel's own SAME padding does the same. Returns x and the mode."""
    pairs = [tuple(pair) for pair in padding]
    if any(pair != (0, 0) for pair in pairs) and pairs == same_padding(
        x.shape[1:-1], reach, strides
    ):
        return x, "SAME"
    return pad(x, value, [(0, 0), *pairs, (0, 0)]), "VALID"


def _reach(kernel: Array, dilations: Sequence[int]) -> list[Dim]:
    return [(size - 1) * step + 1 for size, step in zip(kernel.shape, dilations, strict=False)]


@rule("conv_general_dilated", Takes.ANY)
def _conv_general_dilated(op: Op, x: Array, kernel: Array) -> Array:
    if 0 in x.shape or 0 in kernel.shape:
        return k.zeros(op.shape, op.dtype)
    x_axes, kernel_axes, out_axes = op["dimension_numbers"]
    dtype = accumulator(x, kernel, op.dtype)
    x = k.transpose(x.astype(dtype), [x_axes[0], *x_axes[2:], x_axes[1]])
    kernel = k.transpose(kernel.astype(dtype), [*kernel_axes[2:], kernel_axes[1], kernel_axes[0]])
    if (groups := op["batch_group_count"]) != 1:  # Groups of the batch become groups of channels.
        batch, *space, channels = x.shape
        x = jnp.moveaxis(x.reshape(groups, batch // groups, *space, channels), 0, -2)
        x = x.reshape(batch // groups, *space, groups * channels)

    order = [out_axes[0], *out_axes[2:], out_axes[1]]
    shape = [op.shape[axis] for axis in order]
    extra = max(0, 4 - x.ndim)  # Fewer than two dimensions of space are made up to two.
    ones = (1,) * extra
    y = _dilated_input(
        k.reshape(x, (x.shape[0], *ones, *x.shape[1:])),
        k.reshape(kernel, ones + kernel.shape),
        (shape[0], *ones, *shape[1:]),
        ones + tuple(op["window_strides"]),
        ((0, 0),) * extra + tuple(op["padding"]),
        ones + tuple(op["lhs_dilation"]),
        ones + tuple(op["rhs_dilation"]),
    )
    return k.transpose(k.reshape(y, shape), k.inverse(order)).astype(op.dtype)


def _dilated_input(
    x: Array,
    kernel: Array,
    shape: Sequence[Dim],
    strides: Sequence[int],
    padding: Padding,
    spread: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    """Convolves an input that is dilated by `spread`, as a transposed convolution if possible."""
    dilations = [
        1 if size == 1 else step for size, step in zip(kernel.shape, dilations, strict=False)
    ]
    transposed = max(spread) > 1 and x.ndim == 4 and x.shape[-1] == kernel.shape[-2]
    if transposed and max(dilations) == 1 and is_static(kernel.shape):
        # The kernel computes every place that the window touches. Padding is what differs.
        sizes = zip(x.shape[1:3], spread, kernel.shape, strict=False)
        full = (x.shape[0], *((n - 1) * step + size for n, step, size in sizes), shape[-1])
        flipped = k.transpose(lax.rev(kernel, (0, 1)), (0, 1, 3, 2))
        y = k.call("conv2d_transpose", full, x.dtype, x, flipped, strides=tuple(spread))
        edges = zip(padding, kernel.shape, strict=False)
        y = pad(y, 0, [(0, 0), *((lo - n + 1, hi - n + 1) for (lo, hi), n in edges), (0, 0)])
        return k.strided(y, (0,) * 4, shape, (1, *strides, 1))
    for axis, step in enumerate(spread, 1):
        x = dilate(x, 0, axis, step)
    return _convolve(x, kernel, shape, strides, padding, dilations)


def _convolution_for(x: Array, kernel: Array, dilations: Sequence[int]) -> str | None:
    """The IR's op for this convolution, or None if it has too many spatial dimensions."""
    grouped = x.shape[-1] != kernel.shape[-2]
    if x.ndim > 4:
        return "conv3d" if x.ndim == 5 and not grouped and max(dilations) == 1 else None
    if not grouped:
        return "conv2d"
    return "depthwise_conv2d" if kernel.shape[-2] == 1 else "grouped_conv2d"


def _convolve(
    x: Array,
    kernel: Array,
    shape: Sequence[Dim],
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int],
) -> Array:
    reach, name = _reach(kernel, dilations), _convolution_for(x, kernel, dilations)
    depthwise = name == "depthwise_conv2d"
    if name is None:
        x = pad(x, 0, [(0, 0), *padding, (0, 0)])
        return _by_planes(x, kernel, shape, strides, dilations)
    if depthwise and x.shape[1] == 1 and shape[1] == 1 and tuple(padding[0]) == (0, 0):
        strides = (strides[1], strides[1])
    if max(strides) > 1 and (max(dilations) > 1 or (depthwise and strides[0] != strides[1])):
        # No runtime takes these together, so every place is computed and some are kept.
        sizes = zip(x.shape[1:-1], padding, reach, strict=True)
        dense = (shape[0], *(n + lo + hi - span + 1 for n, (lo, hi), span in sizes), shape[-1])
        y = _convolve(x, kernel, dense, (1,) * len(strides), padding, dilations)
        return k.strided(y, (0,) * x.ndim, shape, (1, *strides, 1))

    if depthwise:
        channels = x.shape[-1]
        kernel = k.reshape(kernel, (*kernel.shape[:2], channels, shape[-1] // channels))
    x, mode = padded(x, 0, padding, reach, strides)
    params = {"strides": tuple(strides), "padding": mode, "dilations": tuple(dilations)}
    return k.call(name, shape, x.dtype, x, kernel, **params)


def _static(*sizes: Dim) -> Sequence[int]:
    if not is_static(sizes):
        raise Refused("not with a kernel of symbolic size in this form")
    return sizes


def _by_planes(
    x: Array, kernel: Array, shape: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int]
) -> Array:
    """Convolves padded x as a sum of convolutions that have one spatial dimension less."""
    planes, flat = [], (shape[0] * shape[1], *shape[2:])
    for offset in range(*_static(kernel.shape[0])):
        plane = k.cut(x, 1, offset * dilations[0], shape[1], strides[0])
        plane = k.reshape(plane, (flat[0], *x.shape[2:]))
        weights = k.reshape(k.cut(kernel, 0, offset, 1), kernel.shape[1:])
        none = [(0, 0)] * (x.ndim - 3)
        planes.append(_convolve(plane, weights, flat, strides[1:], none, dilations[1:]))
    return k.reshape(functools.reduce(operator.add, planes), shape)


def _explicitly_padded(op: Op, x: Array, kernel: Array) -> Array:
    if op["padding"] == "VALID":
        return x
    widths = same_padding(x.shape[1:-1], _reach(kernel, op["dilations"]), op["strides"])
    return pad(x, 0, [(0, 0), *widths, (0, 0)])


@rule("conv3d", Takes.COMPLEX)
def _conv3d(op: Op, x: Array, kernel: Array) -> Array:
    x = _explicitly_padded(op, x, kernel)
    return _by_planes(x, kernel, op.shape, op["strides"], op["dilations"])


@rule("conv2d_transpose", Takes.COMPLEX)
def _conv2d_transpose(op: Op, x: Array, kernel: Array) -> Array:
    for axis, step in enumerate(op["strides"], 1):
        x = dilate(x, 0, axis, step)
    kernel = k.transpose(lax.rev(kernel, (0, 1)), (0, 1, 3, 2))
    padding = [(size - 1, size - 1) for size in kernel.shape[:2]]
    return _convolve(x, kernel, op.shape, (1, 1), padding, (1, 1))


@rule("grouped_conv2d", Takes.COMPLEX)
def _grouped_conv2d(op: Op, x: Array, kernel: Array) -> Array:
    ins = kernel.shape[2]
    (groups,) = _static(x.shape[3] // ins)
    outs = kernel.shape[3] // groups
    shape = (*op.shape[:3], outs)
    pairs = [(k.cut(x, 3, g * ins, ins), k.cut(kernel, 3, g * outs, outs)) for g in range(groups)]
    return k.concatenate([k.call("conv2d", shape, x.dtype, *p, **op.params) for p in pairs], 3)


@rule("conv2d depthwise_conv2d", Takes.COMPLEX)
def _by_taps(op: Op, x: Array, kernel: Array) -> Array:
    """Convolves with one product per kernel element, for dtypes that the target cannot convolve."""
    x = _explicitly_padded(op, x, kernel)
    terms = []
    for row, column in itertools.product(*map(range, _static(*kernel.shape[:2]))):
        starts = (0, row * op["dilations"][0], column * op["dilations"][1], 0)
        patch = k.strided(x, starts, (*op.shape[:3], x.shape[3]), (1, *op["strides"], 1))
        weights = kernel[row, column]
        terms.append(patch @ weights if op.name == "conv2d" else patch[..., None] * weights)
    return k.reshape(functools.reduce(operator.add, terms), op.shape)
