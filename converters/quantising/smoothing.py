"""Smoothing: evens out a dense layer's input, so that a few channels do not take its range.

`x @ w` is `((x - shift) / factors) @ (factors * w) + shift @ w`. Each step costs a pass over x, so
one is taken only if the noise that is predicted falls enough.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Array
from jaxcross.converters.ir.ops.quantised import BLOCK
from jaxcross.converters.quantising.layers import Layer
from jaxcross.converters.quantising.statistics import Channels

_GOOD_ENOUGH = 1e-4  # Noise over signal, which is 40 dB.
# In a layer with this many outputs, each pass must halve the noise. A wider layer needs less.
_PRICE = 330
_MOST_OUTPUTS = 256


@dataclass(frozen=True, eq=False)
class Smoothing:
    """The shift and the factors that are applied to a layer's input, channel by channel."""

    shift: Array | None = None
    factors: Array | None = None

    @property
    def passes(self) -> int:
        """The number of passes over the input that the smoothing costs."""
        return (self.shift is not None) + (self.factors is not None)

    def applied(self, x: Array) -> Array:
        """The input as the layer then gets it."""
        x = x if self.shift is None else x - self.shift
        return x if self.factors is None else x / self.factors


def choose_smoothing(channels: Channels, layers: Sequence[Layer], int4: bool) -> Smoothing:
    """Chooses one smoothing for layers that share an input, and quantise it row by row."""
    parts = [m[:: math.ceil(len(m) / _MOST_OUTPUTS)] for m in map(Layer.matrix, layers)]
    weights, rows = np.concatenate(parts), np.concatenate(channels.samples)
    signal = float(np.square((rows - channels.mean) @ weights.T).sum(1).mean())

    def noise(smoothing: Smoothing) -> float:
        scaled = weights if smoothing.factors is None else weights * smoothing.factors
        batches = list(map(smoothing.applied, channels.samples))
        spans = [x.max(1, initial=0) - x.min(1, initial=0) for x in batches]
        of_inputs = np.mean([np.mean(np.square(span / 255)) for span in spans])
        variances = np.concatenate(batches).var(0)
        starts = np.arange(0, len(variances), BLOCK if int4 else len(variances))
        steps = np.maximum.reduceat(abs(scaled), starts, 1) / (8 if int4 else 127)
        of_weights = np.square(steps).sum(0) @ np.add.reduceat(variances, starts)
        return float(of_inputs * np.square(scaled).sum() + of_weights) / 12

    if len(rows) < 8 or noise(Smoothing()) <= _GOOD_ENOUGH * signal:
        return Smoothing()
    options = []
    for shift in (None, channels.mean):
        centred = Smoothing(shift).applied(rows)
        sizes = centred.std(0) if int4 else abs(centred).max(0)
        # Of a one-hot input, calibration sees few channels. Later the others will be as large.
        usual = float(np.median(sizes) or np.median(sizes[sizes >= min(sizes.max(), 1e-20)]))
        relative = np.maximum(sizes / max(usual, sizes.max() / 1e3, 1e-20), 0.5)
        # A table's own rows lose what its columns are scaled by, and 4 bits have nothing to spare.
        is_table = any(layer.is_looked_up for layer in layers)
        powers = (0.3, 0.5, 0.7)[: (0 if int4 else 2) if is_table else 3]
        factors = [None, *((relative**p).astype("e").astype(FLOAT32) for p in powers)]
        options += [Smoothing(shift, each) for each in factors]
    price = 1.05 + min(1, _PRICE / sum(layer.shape[0] for layer in layers)) ** 2
    return min(options, key=lambda option: noise(option) * price**option.passes)
