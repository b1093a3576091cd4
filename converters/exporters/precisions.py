"""The precisions in which a format can store a model, such as the `int8` of `onnx+int8`.

The floors of int8 and fp16 follow one rule: the signal-to-noise ratio of a single rounding to the
format, less 20 dB, which is what a hundred independent roundings in a row cost. Rounding to
float16 is off by at most 2**-11 of the value, or 66 dB. Rounding to 8 bits a bell-shaped tensor
whose range is four standard deviations each way gives 41 dB. Rounding blocks to 4 bits gives 21 dB,
so that floor allows for ten roundings: a hundred would leave as much noise as signal.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from jaxcross.converters import base
from jaxcross.converters.options import ColumnOption
from jaxcross.converters.quantising.recipe import LayerPrecision, Recipes

# A record that offers this option, with a default of its own, makes its columns lossy.
MIN_SNR_DB = ColumnOption(
    0.0,
    "The signal-to-noise ratio against JAX that every float output must reach, in dB.",
    name="min_snr_db",
)
MIN_AGREEMENT = ColumnOption(
    base.MIN_AGREEMENT,
    "The share of an integer output, if it comes from floats, that must equal JAX's.",
    name="min_agreement",
)
RECIPE = ColumnOption(
    Recipes(),
    "A recipe's file, or a folder of them, as `jaxcross search` writes.",
    read=Recipes.read,
    name="recipe",
)
MODE = ColumnOption(
    "auto",
    "Where a layer's input gets its range: static from calibration, dynamic at each call. "
    "auto is static for convolutions and dynamic for dense layers.",
    choices=("auto", "static", "dynamic"),
    name="mode",
)
INTEGER_IO = ColumnOption(
    False,
    "Makes float inputs and outputs 8-bit integers, and every op between that can be.",
    name="integer_io",
)
ACTIVATION_BITS = ColumnOption(
    8,
    "16 rounds each layer's input and output to 16 bits, which keeps a transformer accurate where "
    "every layer must be static.",
    choices=(8, 16),
    name="activation_bits",
)


def floor_options(min_snr_db: float) -> tuple[ColumnOption[Any], ...]:
    """Returns the options of a lossy precision or runtime, given its default floor."""
    return replace(MIN_SNR_DB, default=min_snr_db), MIN_AGREEMENT


@dataclass(frozen=True)
class Precision:
    """The quantiser's settings, and the floors that its files must reach.

    Attributes:
        name: The part of a column's name after the `+`.
        description: A sentence for the report.
        layers: What the quantiser does with a layer that no recipe names.
        options: The floors, and the settings that a user can change.
    """

    name: str
    description: str
    layers: LayerPrecision
    options: tuple[ColumnOption[Any], ...]

    @property
    def has_integers(self) -> bool:
        """Whether numbers are rounded to integer levels, which cannot hold NaN."""
        return self.layers is not LayerPrecision.FP16


FP16 = Precision(
    "fp16",
    "The weights are stored as float16.",
    LayerPrecision.FP16,
    (*floor_options(46.0), RECIPE),
)
INT8 = Precision(
    "int8",
    "Convolutions, dense layers and embeddings are in int8, scaled by channel.",
    LayerPrecision.INT8,
    (*floor_options(21.0), RECIPE, MODE, INTEGER_IO, ACTIVATION_BITS),
)
# For a runtime that has no dynamic layers.
STATIC_INT8 = replace(
    INT8,
    layers=LayerPrecision.STATIC,
    options=(
        *INT8.options,
        replace(MODE, default="static", choices=("static",), help="Only static."),
    ),
)
# For a format that has no integer kernels.
INT8_WEIGHTS = Precision(
    "int8",
    "The weights are stored in 8 bits, with one scale for each array, and widened to float32 as "
    "the model loads.",
    LayerPrecision.INT8,
    (*floor_options(21.0), RECIPE),
)
INT4 = Precision(
    "int4",
    "The weights of dense layers and embeddings are in blocks of 4 bits, and others in int8.",
    LayerPrecision.INT4,
    (*floor_options(11.0), RECIPE),
)
