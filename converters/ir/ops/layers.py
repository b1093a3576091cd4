"""The layers of neural networks, linear algebra and the FFT.

A product or convolution may have a bias as its third operand, and an `activation`.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

from jaxcross.converters.ir.graph import Array, Dim, Op, Type, is_static
from jaxcross.converters.ir.ops.declaring import OPS, as_stated, declare, one_dtype, require, same

# Inputs are [batch, space..., channels] and kernels [space..., in, out]. The kernel of
# `depthwise_conv2d` is [space..., channels, multiplier], and of `conv2d_transpose` [.., out, in].
CONVOLUTIONS = ("conv2d", "grouped_conv2d", "depthwise_conv2d", "conv3d", "conv2d_transpose")
LINEAR = ("matmul", *CONVOLUTIONS)
WINDOWS = (*CONVOLUTIONS, "max_pool", "avg_pool")
# A mask's fill value at or below this absorbs any ordinary score: adding one changes no bit.
ABSORBING = -1e30


class Masking(enum.Enum):
    """How attention applies its bias. Replacing a score hides it even if it is NaN.

    If the op has a `fill`, the scores are replaced by that and not by the bias.
    """

    ADDS = "adds"
    REPLACES = "replaces"  # The bias replaces scores where it is <= `ABSORBING`, and is else 0.
    BOTH = "both"  # The bias replaces those scores, and is added to the others.


def padding_of(op: Op, sizes: Sequence[Dim], window: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    """The padding that a convolution or pool adds at both ends of each spatial axis."""
    if not isinstance(op["padding"], str):
        return list(op["padding"])
    steps = op.params.get("dilations") or (1,) * len(window)
    reach = [(size - 1) * step + 1 for size, step in zip(window, steps, strict=True)]
    return list(lax.padtype_to_pads(sizes, reach, op["strides"], op["padding"]))


def may_skip_elements(op: Op, window: Sequence[Dim]) -> bool:
    """Whether a stride may be longer than the window, so that SAME padding would be negative."""
    return not is_static(window) or any(n < s for n, s in zip(window, op["strides"], strict=True))


def _windowed_type(op: Op, x: Type, window: Sequence[Dim], channels: Dim) -> Type:
    """The result type of a convolution or pool, channels last. Symbolic sizes are not checked."""
    sizes, steps = x.shape[1:-1], op.params.get("dilations") or (1,) * len(window)
    if not is_static([*sizes, *window]):
        return Type((x.shape[0], *op.shape[1:-1], channels), x.dtype)
    axes = zip(sizes, padding_of(op, sizes, window), window, steps, op["strides"], strict=True)
    space = [(n + sum(pad) - (w - 1) * step - 1) // stride + 1 for n, pad, w, step, stride in axes]
    return Type((x.shape[0], *space, channels), x.dtype)


def windows(op: Op, x: Array, window: Sequence[int], fill: float) -> Array:
    """Every window of a convolution or pool, as a view [batch, space..., channels, window...]."""
    steps = op.params.get("dilations") or (1,) * len(window)
    x = np.pad(x, [(0, 0), *padding_of(op, x.shape[1:-1], window), (0, 0)], constant_values=fill)
    reach = tuple((size - 1) * step + 1 for size, step in zip(window, steps, strict=True))
    views = sliding_window_view(x, reach, tuple(range(1, x.ndim - 1)))  # type: ignore[call-overload, unused-ignore]
    return np.asarray(views[tuple(slice(None, None, n) for n in (1, *op["strides"], 1, *steps))])


def _convolve(op: Op, x: Array, kernel: Array) -> Any:
    if op.name == "depthwise_conv2d":
        kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
    *window, ins, _ = kernel.shape
    groups, taps = x.shape[-1] // ins, math.prod(window)
    patches = np.moveaxis(windows(op, x, window, 0), x.ndim - 1, -1)
    rows = patches.reshape(-1, taps, groups, ins).transpose(2, 0, 1, 3)
    columns = kernel.reshape(taps * ins, groups, -1).swapaxes(0, 1)
    return (rows.reshape(groups, -1, taps * ins) @ columns).swapaxes(0, 1).reshape(op.shape)


def _convolve_transposed(op: Op, x: Array, kernel: Array) -> Any:
    y = np.zeros(op.shape, op.dtype)
    for place in np.ndindex(kernel.shape[:2]):
        spans = zip(place, x.shape[1:3], op["strides"], strict=True)
        y[:, *(slice(at, at + (n - 1) * s + 1, s) for at, n, s in spans)] += x @ kernel[place].T
    return y


def _convolved(op: Op, x: Type, kernel: Type) -> Type:
    depthwise = op.name == "depthwise_conv2d"
    channels = math.prod(kernel.shape[-2:]) if depthwise else kernel.shape[-1]
    require(op.name == "grouped_conv2d" or kernel.shape[-2] == x.shape[-1], "the channels differ")
    return _windowed_type(op, x, kernel.shape[:-2], channels)


def _transposed_type(op: Op, x: Type, kernel: Type) -> Type:
    axes = zip(x.shape[1:3], op["strides"], kernel.shape, strict=False)
    return Type((x.shape[0], *((n - 1) * s + w for n, s, w in axes), kernel.shape[2]), x.dtype)


def _product(op: Op, a: Type, b: Type) -> Type:
    rows, inner = a.shape[:-3:-1] if op["transpose_a"] else a.shape[-2:]
    summed, columns = b.shape[:-3:-1] if op["transpose_b"] else b.shape[-2:]
    require(inner == summed and a.shape[:-2] == b.shape[:-2], "the matrices do not fit")
    return Type((*a.shape[:-2], rows, columns), a.dtype)


def _multiply(op: Op, a: Array, b: Array) -> Any:
    return (a.mT if op["transpose_a"] else a) @ (b.mT if op["transpose_b"] else b)


def _layer(name: str, rule: Callable[..., Type], linear: Callable[..., Any], *sizes: Any) -> None:
    def infer(op: Op, x: Type, weights: Type, *bias: Type) -> Type:
        one_dtype(x, weights, *bias)
        require(all(each.shape == op.shape[-1:] for each in bias), "the bias does not fit")
        return rule(op, x, weights)

    def compute(op: Op, x: Array, weights: Array, *bias: Array) -> Any:
        y = sum(bias, linear(op, x, weights))
        return OPS[op["activation"]].compute(op, y) if op.params.get("activation") else y

    declare(name, "ifc", infer, compute, *sizes)


_layer("matmul", _product, _multiply)
for _name in CONVOLUTIONS[:-1]:
    _layer(_name, _convolved, _convolve)
_layer("conv2d_transpose", _transposed_type, _convolve_transposed, lambda op, *_: [op.shape])


def _grouped_product(op: Op, x: Array, weights: Array, sizes: Array) -> Any:
    ends, row = np.cumsum(sizes)[:, None], np.arange(len(x))
    members = (row < ends) & (row >= ends - sizes[:, None])
    return (np.where(members[..., None], x, 0) @ weights).sum(0)


# Multiplies each run of rows by a matrix of its own. The third operand has the runs' lengths.
declare(
    "grouped_matmul",
    "f",
    lambda op, x, weights, sizes: Type((x.shape[0], weights.shape[2]), one_dtype(x, weights)),
    _grouped_product,
)


def _pool(name: str, reduce: Callable[..., Any], fill: float) -> None:
    declare(
        name,
        "f",
        lambda op, x: _windowed_type(op, x, op["window"], x.shape[-1]),
        lambda op, x: reduce(windows(op, x, op["window"], fill), (-2, -1)),
    )


_pool("max_pool", np.max, -np.inf)
_pool("avg_pool", np.mean, 0)  # Padding counts as zeros.


def _channels_first(op: Op, x: Any, *rest: Any) -> tuple[Op, list[Any], list[int]]:
    """The equivalent channels-last op, its operands, and the permutation back from its result."""
    rank = len(x.shape)
    last, kernel = [0, *range(2, rank), 1], [*range(2, rank), 1, 0]

    def moved(array: Any, order: list[int]) -> Any:
        if isinstance(array, Type):
            return Type(tuple(array.shape[axis] for axis in order), array.dtype)
        return array.transpose(order)

    layer = Op(op["layer"], (moved(op.outs[0], last),), op.params)
    operands = [moved(x, last), *(moved(w, kernel) for w in rest[:1]), *rest[1:]]
    return layer, operands, [0, rank - 1, *range(1, rank - 1)]


def _first_type(op: Op, *operands: Type) -> Type:
    layer, moved, back = _channels_first(op, *operands)
    result = OPS[layer.name].infer(layer, *moved)
    return Type(tuple(result.shape[axis] for axis in back), result.dtype)


def _first(op: Op, *arrays: Array) -> Any:
    layer, moved, back = _channels_first(op, *arrays)
    return OPS[layer.name].compute(layer, *moved).transpose(back)


# A convolution or pool on [batch, channels, space...], with its kernel as [out, in, space...].
declare("channels_first", "f", _first_type, _first)


def _window_sum(op: Op, x: Array) -> Any:
    names = ("window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation")
    total = np.asarray(lax.reduce_window(x, 0.0, lax.add, *(op[name] for name in names)))
    return total / math.prod(op[names[0]]) if op.name == "reduce_window_mean" else total


def _softmax(op: Op, x: Array) -> Any:
    exps = np.exp(x - x.max(-1, keepdims=True))
    return exps / exps.sum(-1, keepdims=True)


def _norm_type(op: Op, x: Type, *vectors: Type) -> Type:
    require(all(v == Type(x.shape[-1:], x.dtype) for v in vectors), "a vector does not fit")
    return x


def _rms_norm(op: Op, x: Array, scale: Array) -> Any:
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + op["epsilon"]) * scale


def _layer_norm(op: Op, x: Array, scale: Array, bias: Array) -> Any:
    return _rms_norm(op, x - x.mean(-1, keepdims=True), scale) + bias


def _attended(op: Op, q: Type, k: Type, v: Type, *bias: Type) -> Type:
    require(len(q.shape) == 4 and k.shape[:3] == v.shape[:3], "the keys and values do not fit")
    require(q.shape[::3] == k.shape[::3] and q.shape[1] % k.shape[1] == 0, "the keys do not fit")
    return Type((*q.shape[:3], v.shape[3]), one_dtype(q, k, v, *bias))


def _attention(op: Op, q: Array, k: Array, v: Array, *bias: Array) -> Any:
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = sum(bias, q @ k.mT * op["scale"])
    if op["masking"] is not Masking.ADDS:
        scores = np.where(bias[0] <= ABSORBING, op.params.get("fill", bias[0]), scores)
    return _softmax(op, scores) @ v


def _rotated(op: Op, x: Type, cos: Type, sin: Type) -> Type:
    require(len(x.shape) == 4, "the operand does not have four axes")
    batch, length = x.shape[0], x.shape[3 - op["heads_axis"]]
    require(cos == sin == Type((batch, length, x.shape[3] // 2), x.dtype), "the angles do not fit")
    return x


def _rotary(op: Op, x: Array, cos: Array, sin: Array) -> Any:
    cos, sin = (np.expand_dims(table, op["heads_axis"]) for table in (cos, sin))
    a, b = (x[..., ::2], x[..., 1::2]) if op["interleaved"] else np.split(x, 2, -1)
    pair = a * cos - b * sin, b * cos + a * sin
    return np.stack(pair, -1 if op["interleaved"] else -2).reshape(x.shape)


declare("reduce_window_sum", "f", as_stated, _window_sum)  # With the parameters of JAX's primitive.
declare("reduce_window_mean", "f", as_stated, _window_sum)
declare("softmax", "f", same, _softmax)  # This and the norms work along the last axis.
declare("layer_norm", "f", _norm_type, _layer_norm)
declare("rms_norm", "f", _norm_type, _rms_norm)
declare("attention", "f", _attended, _attention)  # On [batch, heads, length, depth].
declare("rotary", "f", _rotated, _rotary)  # The heads are axis 1 or 2, and the length the other.


def _svd(op: Op, x: Array) -> Any:
    if not op["compute_uv"]:
        return np.linalg.svdvals(x)
    u, s, vh = np.linalg.svd(x, op["full_matrices"])
    return s, u, vh


declare("dft", "c", same, lambda op, x: (np.fft.ifft if op["inverse"] else np.fft.fft)(x))
declare("lower_cholesky", "fc", same, lambda op, x: np.linalg.cholesky(x))
declare("lower_solve", "fc", lambda op, a, b: b, lambda op, a, b: np.linalg.solve(np.tril(a), b))
declare("hermitian_eig", "fc", same, lambda op, x: np.linalg.eigh(x)[::-1])
declare("general_eig", "fc", as_stated, lambda op, x: np.linalg.eig(x))
declare("singular_values", "fc", as_stated, _svd)
