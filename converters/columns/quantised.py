"""Quantising a lowered program, once or by many recipes. Imported only where JAX is."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxcross.converters.columns.graphs import LoweredProgram, abilities_of, entries_of
from jaxcross.converters.exporters.precisions import ACTIVATION_BITS, INTEGER_IO, MODE, Precision
from jaxcross.converters.folders import size_of
from jaxcross.converters.options import ColumnOption, OptionValues
from jaxcross.converters.quantising.quantiser import Calibration, Quantiser
from jaxcross.converters.quantising.recipe import LayerPrecision, Recipe, Rounding
from jaxcross.converters.quantising.summary import Summary

_SMALL_FILE = 2**21
_MOST_COMPENSATED = 200_000_000  # Weights. For a larger model, GPTQ takes too long to be a default.


@dataclass(frozen=True)
class Quantisable:
    """A float program and its quantiser, which keeps the calibration from recipe to recipe."""

    lowered: LoweredProgram
    quantiser: Quantiser

    @staticmethod
    def of(lowered: LoweredProgram, precision: Precision) -> Quantisable:
        """Sets up the quantiser as the precision and the column's options say."""
        joined, values = lowered.joined, lowered.values
        entry = next(iter(entries_of(lowered.program).values()))  # All have the same weights.
        quantiser = Quantiser(
            joined.block,
            abilities_of(lowered.column, values),
            _layer_precision(precision, values),
            Calibration(list(joined.parts.values()), lowered.feeds, entry.real_calibration),
            values[INTEGER_IO],
            list(zip(entry.weight_paths, entry.weights, strict=False)),
        )
        return Quantisable(lowered, quantiser)

    def default_recipe(self) -> Recipe:
        """Returns the recipe of a model that is given none.

        A language model in int4 gets GPTQ. The error of its output layer goes straight into the
        logits, so that layer stays in int8 if it is no more than a quarter of the weights.
        """
        language, layers = self.lowered.language, self.quantiser.layers
        if language is None or self.quantiser.precision is not LayerPrecision.INT4:
            return Recipe()
        total = sum(layer.weights.size for layer in layers)
        outputs = (x for x in layers if x.products and x.shape[0] == language.vocabulary)
        kept = {x.name: LayerPrecision.INT8 for x in outputs if 4 * x.weights.size <= total}
        return Recipe(rounding=Rounding(compensation=total <= _MOST_COMPENSATED), layers=kept)

    def write(self, recipe: Recipe, folder: Path) -> Summary:
        """Quantises by one recipe, writes the files, and returns what was done."""
        done = self.quantiser.for_rounding(recipe.rounding).quantise(recipe)
        self.lowered.write(done.block, folder, done.inputs, done.outputs)
        float_bytes, floats = size_of(folder) + done.saved_bytes, self.quantiser.block
        # In a small file the operators that a quantiser adds count too, so measure the float file.
        if float_bytes < _SMALL_FILE and all(node.op.name != "snap" for node in floats.walk()):
            with tempfile.TemporaryDirectory() as other:
                self.lowered.write(floats, Path(other))
                float_bytes = size_of(Path(other))
        return replace(done.summary, float_bytes=float_bytes)


def _layer_precision(precision: Precision, values: OptionValues) -> LayerPrecision:
    static_only: list[ColumnOption[Any]] = [INTEGER_IO, ACTIVATION_BITS]
    needing = [each.name for each in static_only if values[each] != each.default]
    if values[MODE] == "dynamic":
        if needing:
            raise ValueError(f"{needing[0]} needs static layers. Leave out mode=dynamic.")
        return LayerPrecision.DYNAMIC
    is_static = needing or values[MODE] == "static"
    return LayerPrecision.STATIC if is_static else precision.layers
