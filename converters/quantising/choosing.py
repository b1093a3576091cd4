"""Chooses each layer's precision: the one asked for, or else the nearest, with the reason."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxcross.converters.ir.graph import Array, Node, Value
from jaxcross.converters.ir.ops.quantised import BLOCK, Grid
from jaxcross.converters.passes.axes import views_before
from jaxcross.converters.quantising.abilities import Abilities
from jaxcross.converters.quantising.layers import FEWEST_STORED, Layer
from jaxcross.converters.quantising.prequantised import is_prequantised
from jaxcross.converters.quantising.recipe import LayerPrecision
from jaxcross.converters.quantising.rounding import row_chunks
from jaxcross.converters.quantising.statistics import MASKS_FROM, Statistics

_HALF_MAX = float(np.finfo(np.float16).max)
# Below this, the scales and the operators around a layer take what its weights would save.
_FEWEST_WEIGHTS, _FEWEST_INPUTS = 128, 8
_LEAST_DB = 30.0  # The lowest signal-to-noise ratio of weights that are only stored in 8 bits.


@dataclass(frozen=True)
class Choice:
    """A layer's precision. If that is higher than the one asked for, `reason` says why."""

    precision: LayerPrecision
    reason: str = ""


def snapped(x: Value) -> bool:
    """Whether the model itself has rounded a value to a grid, by fake quantisation."""
    return views_before(x, "pad_edges", "slice")[0].made_by("snap") is not None


def choose(
    layer: Layer, wanted: LayerPrecision, abilities: Abilities, statistics: Statistics, forced: bool
) -> Choice:
    """Chooses the precision nearest to `wanted` that does not round quantised weights again.

    With `forced`, such weights are rounded if need be, and a small layer is quantised too.
    """
    if forced or not (np.isfinite(layer.largest) and is_prequantised(layer.weights)):
        return _nearest(layer, wanted, abilities, statistics, forced)
    has_int4 = not _no_int4(layer, abilities) and layer.own_int4
    if has_int4 and (wanted is LayerPrecision.INT4 or not layer.own_int8):
        return Choice(LayerPrecision.INT4)
    if layer.own_int8:
        was_int4 = wanted is LayerPrecision.INT4
        wanted = _instead_of_int4(layer, abilities) if was_int4 else wanted
        choice = _nearest(layer, wanted, abilities, statistics, forced)
        if choice.precision is not LayerPrecision.FP16:
            reason = "the model has quantised it, and 4 bits would round it again"
            return Choice(choice.precision, choice.reason or (reason if was_int4 else ""))
    return Choice(
        LayerPrecision.FLOAT32,
        "no integer kernel takes its scales, so the file stores it as the model does",
    )


def _instead_of_int4(layer: Layer, abilities: Abilities) -> LayerPrecision:
    dynamic = layer.kind in abilities.dynamic & {"matmul", "conv2d"}
    return LayerPrecision.DYNAMIC if dynamic else LayerPrecision.WEIGHTS


def _nearest(
    layer: Layer, wanted: LayerPrecision, abilities: Abilities, statistics: Statistics, forced: bool
) -> Choice:
    if wanted is LayerPrecision.FLOAT32:
        return Choice(wanted)
    if not layer.largest < MASKS_FROM:
        return Choice(LayerPrecision.FLOAT32, "it holds a mask, an infinity or NaN")
    if wanted is LayerPrecision.FP16:
        return _halved(layer, "")
    if layer.kind == "array":
        return _halved(layer, "it is no layer's weights")
    if wanted is LayerPrecision.INT4:
        if not (reason := _no_int4(layer, abilities)):
            return Choice(wanted)
        choice = _in_int8(layer, _instead_of_int4(layer, abilities), abilities, statistics, forced)
        return Choice(choice.precision, choice.reason or reason)
    if wanted is LayerPrecision.INT8:
        if any(snapped(node.args[0]) for node in layer.products):
            return _in_int8(layer, LayerPrecision.STATIC, abilities, statistics, forced=True)
        wanted = LayerPrecision.DYNAMIC if layer.kind == "matmul" else LayerPrecision.STATIC
    return _in_int8(layer, wanted, abilities, statistics, forced)


def _in_int8(
    layer: Layer, wanted: LayerPrecision, abilities: Abilities, statistics: Statistics, forced: bool
) -> Choice:
    """Chooses for a layer that is wanted in static, dynamic or weight-only int8."""
    if not forced and _is_too_small(layer, wanted):
        return Choice(LayerPrecision.FLOAT32, "it is too small to gain")
    if layer.is_looked_up and not abilities.int8_tables:
        return _halved(layer, "the runtime has no look-up in int8")
    if layer.kind == "stack" or abilities.levels is None:
        return _only_stored(layer, has_kernels=abilities.levels is not None)
    if layer.kind == "table" or wanted is LayerPrecision.WEIGHTS:
        return Choice(LayerPrecision.WEIGHTS)
    is_small = not forced and layer.weights.size < abilities.fewest_dynamic
    if (
        wanted is LayerPrecision.DYNAMIC
        and is_small
        and any(n.op.shape[0] != 1 for n in layer.products)
    ):
        return Choice(LayerPrecision.WEIGHTS, "it is too small to gain from rounding its input")
    return _computed(layer, wanted, abilities, statistics)


def _is_too_small(layer: Layer, wanted: LayerPrecision) -> bool:
    """Whether int8 would save nothing. A static convolution always keeps its chain in integers."""
    if wanted is LayerPrecision.STATIC and layer.products and layer.kind != "matmul":
        return False
    return bool(layer.weights.size < _FEWEST_WEIGHTS or layer.shape[1] < _FEWEST_INPUTS)


def _only_stored(layer: Layer, has_kernels: bool) -> Choice:
    """Chooses for weights that no integer kernel can read, so that only their storage shrinks."""
    if _stored_db(layer.matrix(), by_row=has_kernels) < _LEAST_DB:
        return _halved(layer, "a few large weights would take the whole range")
    return Choice(
        LayerPrecision.WEIGHTS, "its weights are moved at each call" if has_kernels else ""
    )


def _computed(
    layer: Layer, wanted: LayerPrecision, abilities: Abilities, statistics: Statistics
) -> Choice:
    """Chooses for a layer that should compute in int8, as far as kernels and calibration allow."""
    inputs = [statistics.of_input(node) for node in layer.products]
    if not all(channels.is_ordinary for channels in inputs if channels):
        return Choice(LayerPrecision.WEIGHTS, "its input holds a mask, an infinity or NaN")
    reason = f"the runtime has no {wanted.removeprefix('int8_')} int8 kernel for it"
    if wanted is LayerPrecision.STATIC and layer.kind in abilities.static:
        reason = next(filter(None, (_no_grids(node, statistics) for node in layer.products)), "")
    if not reason:
        return Choice(wanted)
    if layer.kind in abilities.dynamic:
        return Choice(LayerPrecision.DYNAMIC, "" if wanted is LayerPrecision.DYNAMIC else reason)
    return Choice(LayerPrecision.WEIGHTS, reason)


def _no_grids(node: Node, statistics: Statistics) -> str:
    """The reason why a layer cannot be static, or "" if it can."""
    if any(
        bias.const is None or not (abs(bias.const) < MASKS_FROM).all() for bias in node.args[2:]
    ):
        return "its bias is computed, or holds a mask"
    if not statistics.of_input(node):
        return "no calibration batch reached it"
    if not (statistics.has_range(node.args[0]) and statistics.has_range(node.outs[0])):
        return "its output holds a mask, an infinity or NaN"
    return ""


def _no_int4(layer: Layer, abilities: Abilities) -> str:
    """The reason why a layer cannot be int4, or "" if it can."""
    if abilities.int4_offset is None:
        return "the format has no 4-bit weights"
    if layer.kind not in ("matmul", "table"):
        return "the runtime has 4-bit kernels only for dense layers"
    if layer.shape[1] < BLOCK or (layer.shape[1] % BLOCK and not abilities.pads_blocks):
        return f"its {layer.shape[1]} inputs do not fill blocks of {BLOCK}"
    if layer.products and layer.shape[0] < abilities.fewest_int4_outputs:
        return f"the runtime's 4-bit kernel needs {abilities.fewest_int4_outputs} outputs"
    return "" if 1e-4 < layer.largest < _HALF_MAX else "its scales would not fit float16"


def _halved(layer: Layer, reason: str) -> Choice:
    """Chooses float16, unless the weights are too few or do not fit it."""
    if layer.weights.size < FEWEST_STORED and (layer.weights.size < _FEWEST_WEIGHTS or reason):
        return Choice(LayerPrecision.FLOAT32, "it is too small to gain")
    if layer.largest > _HALF_MAX:
        return Choice(LayerPrecision.FLOAT32, "it would overflow float16")
    if 0 < layer.largest < 1e-4:
        return Choice(LayerPrecision.FLOAT32, "it would underflow float16")
    if layer.kind == "array" and _holds_large_indices(layer.array):
        return Choice(LayerPrecision.FLOAT32, "it holds whole numbers that float16 lacks")
    return Choice(LayerPrecision.FP16, reason)


def _holds_large_indices(array: Array) -> bool:
    return bool((array == np.rint(array)).all() and (array != array.astype(np.float16)).any())


def _stored_db(matrix: Array, by_row: bool) -> float:
    """The signal-to-noise ratio, in dB, that the weights would have in 8 bits."""
    whole = Grid.spanning(matrix.min(), matrix.max(), np.uint8).scale
    steps = [abs(matrix[rows]).max(1) / 127 if by_row else [whole] for rows in row_chunks(matrix)]
    power = sum(float(np.square(matrix[rows]).sum()) for rows in row_chunks(matrix)) / matrix.size
    return float(
        10 * np.log10(12 * power / (np.square(np.concatenate(steps)).mean() + 1e-60) + 1e-9)
    )
