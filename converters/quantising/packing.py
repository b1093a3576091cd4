"""Rounds one layer's weights and corrects its bias, as its precision and statistics allow."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Array
from jaxcross.converters.quantising import rounding
from jaxcross.converters.quantising.abilities import Abilities
from jaxcross.converters.quantising.layers import Layer
from jaxcross.converters.quantising.moments import Moments
from jaxcross.converters.quantising.recipe import LayerPrecision
from jaxcross.converters.quantising.rounding import Covariances, Rounded
from jaxcross.converters.quantising.smoothing import Smoothing
from jaxcross.converters.quantising.statistics import Channels


@dataclass(frozen=True)
class Packed:
    """A layer as it is stored.

    Attributes:
        added: What to add to the bias, to undo the smoothing's shift and the weights' mean error.
    """

    rounded: Rounded
    smoothing: Smoothing
    added: Array | None


def pack(
    layer: Layer,
    precision: LayerPrecision,
    abilities: Abilities,
    smoothing: Smoothing,
    clips: bool,
    inputs: Channels | None,
    corrects: bool,
    moments: Moments | None,
    least: Array | float,
) -> Packed:
    """Rounds a layer. Weights that were trained on a grid keep it, and nothing else is done.

    Args:
        inputs: The statistics of the layer's input, if they can be relied on.
        corrects: Whether the bias may be corrected for the mean rounding error.
        moments: The input's second moments. If given, the rounding compensates for its errors.
        least: The smallest scales with which the bias fits 32 bits.
    """
    matrix, int4 = layer.matrix(), precision is LayerPrecision.INT4
    if (own := _own(layer, precision, abilities)) and (own.scales.min(1) >= least).all():
        return Packed(own, Smoothing(), None)
    added = None if smoothing.shift is None else matrix @ smoothing.shift
    matrix = matrix if smoothing.factors is None else matrix * smoothing.factors
    centred = corrects or smoothing.shift is not None
    covariances = _covariances(moments, smoothing, centred, layer.is_looked_up) if moments else None
    if int4:
        importance = None
        if inputs and not layer.is_looked_up:
            importance = np.maximum(inputs.squares / inputs.count - centred * inputs.mean**2, 0)
            importance /= 1 if smoothing.factors is None else smoothing.factors**2
        rounded = rounding.to_int4(matrix, abilities.signed_scales, clips, importance, covariances)
    else:
        pairs = abilities.sums_pairs and precision is not LayerPrecision.WEIGHTS
        rounded = rounding.to_int8(matrix, pairs, least, layer.is_looked_up, covariances)
    if inputs and corrects:
        mean_error = _mean_error(layer, matrix, rounded, smoothing.applied(inputs.mean))
        added = mean_error if added is None else added + mean_error
    return Packed(rounded, smoothing, added)


def _own(layer: Layer, precision: LayerPrecision, abilities: Abilities) -> Rounded | None:
    if precision is not LayerPrecision.INT4:
        if not (own := layer.own_int8) or precision is LayerPrecision.WEIGHTS:
            return own
        return replace(own, levels=np.maximum(own.levels, abilities.lowest_weight))
    if not layer.own_int4:
        return None
    scales = rounding.storable_scales(layer.own_int4.scales, abilities.signed_scales)
    return Rounded(layer.own_int4.levels, scales, is_own=True)


def _mean_error(layer: Layer, matrix: Array, rounded: Rounded, mean: Array) -> Array:
    """Each output channel's mean error. In a grouped convolution it sees only its own group."""
    per_group = layer.inputs_per_group
    groups = mean.reshape(-1, per_group)
    group_of = np.arange(len(matrix)) * len(groups) // len(matrix)
    parts = []
    for rows in rounding.row_chunks(matrix):
        errors = matrix[rows] - rounded.numbers(rows)
        by_input = errors.reshape(len(errors), -1, per_group).sum(1)
        parts.append((by_input * groups[group_of[rows]]).sum(1))
    return np.concatenate(parts)


def _covariances(
    moments: Moments, smoothing: Smoothing, centred: bool, is_table: bool
) -> Covariances | None:
    """The input's covariances, damped towards their diagonals: more so if the rows were few."""
    found = {}
    mean = (moments.total / moments.count).astype(FLOAT32)
    for (start, stop), products in moments.products.items():
        part = mean[start:stop]
        covariance = products / moments.count - (np.outer(part, part) if centred else 0)
        if smoothing.factors is not None:
            covariance /= np.outer(*[smoothing.factors[start:stop]] * 2)
        diagonal = np.maximum(np.diag(covariance), 0)
        if not (np.isfinite(covariance).all() and diagonal.mean() > 1e-6 * np.mean(part**2)):
            return None
        # A table's rows are also looked up directly, so they must stay near their own values.
        share = min(1.0, 0.2 * len(part) / moments.count)
        damping = share * diagonal + (0.5 if is_table else 0.01) * diagonal.mean()
        found[start, stop] = covariance + np.diag(damping + 1e-5 * part**2)
    return found
