"""The columns that run jaxcross's own LiteRT files.

The floors of the lossy ones follow one rule: the signal-to-noise ratio of a single rounding to
the format, less 20 dB, which is what a hundred independent roundings in a row cost. Rounding to
float16 is off by at most 2**-11 of the value, or 66 dB. Rounding to 8 bits a bell-shaped tensor
whose range is four standard deviations each way gives 41 dB.
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.converters.backends import JAX, LITERT
from jaxcross.converters.base import Runner
from jaxcross.converters.columns.own import CHANNELS_FIRST, FLOAT64, OwnColumn
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program
from jaxcross.converters.runtimes import litert

if TYPE_CHECKING:
    from jaxcross.converters.exporters.litert.write import Precision
    from jaxcross.converters.exporters.model import Model
    from jaxcross.converters.passes.pipeline import Recipe

_FLOOR_HELP = "The signal-to-noise ratio against JAX that every float output must reach, in dB."


class LiteRt(OwnColumn):
    """jaxcross's own lowering, written as LiteRT's built-in operators and run in ai-edge-litert."""

    requires = (JAX, LITERT)
    package_template = "litert"
    channels_first = CHANNELS_FIRST
    float64 = FLOAT64

    def recipe(self) -> Recipe:
        from jaxcross.converters.exporters.litert.target import RECIPE

        return RECIPE

    def precision(self, model: Model, program: Program) -> Precision:
        """How the numbers are written."""
        from jaxcross.converters.exporters.litert.precisions import Exact

        return Exact

    def write(self, model: Model, program: Program, folder: Path) -> None:
        from jaxcross.converters.exporters.litert.write import write

        write(model, folder / litert.MODEL_FILE, self.precision(model, program))

    def open(self, artifact_dir: Path) -> Runner:
        return litert.load(artifact_dir / litert.MODEL_FILE, self.threads, numbered=False)

    def summarize(self, error: BaseException) -> str | None:
        return litert.cause(error)


class LiteRtFp16(LiteRt):
    """As `litert` (jaxcross's own lowering), with the weights stored as float16."""

    min_snr_db = Option(46.0, _FLOOR_HELP)

    def precision(self, model: Model, program: Program) -> Precision:
        from jaxcross.converters.exporters.litert.precisions import Float16

        return Float16


class LiteRtInt8(LiteRt):
    """As `litert` (jaxcross's own lowering), with the weights and activations of its convolutions
    and dense layers quantised to int8, calibrated on inputs that are not among the trials.
    Inputs, outputs, embeddings, attention scores and normalisations stay float.
    """

    min_snr_db = Option(21.0, _FLOOR_HELP)

    def precision(self, model: Model, program: Program) -> Precision:
        from jaxcross.converters.exporters.litert.precisions import Int8, calibrate

        batches = list(program.calibration())
        if not batches:
            raise ValueError("Quantising to int8 needs calibration inputs, and this row has none.")
        self.note(f"Calibrated on {len(batches)} batch{'es' if len(batches) > 1 else ''}.")
        ranges = calibrate(model.block, map(model.dtypes.carry, batches))
        return functools.partial(Int8, ranges=ranges)


class Jax2TfliteNoXla(LiteRt):
    """jaxcross's own lowering, written as LiteRT's built-in operators with numbered tensors and
    run in ai-edge-litert.
    """

    default, numbered = True, True


class Jax2TfliteFp16(LiteRtFp16):
    """As `jax2tflite_noxla` (jaxcross's own lowering), with the weights stored as float16."""

    numbered = True


class Jax2TfliteInt8(LiteRtInt8):
    """As `jax2tflite_noxla` (jaxcross's own lowering), with its convolutions and dense layers in
    int8, calibrated on inputs that are not among the trials.
    """

    numbered = True
