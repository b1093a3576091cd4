"""The `jax2tflite_fp16` and `jax2tflite_int8` columns, which trade accuracy for size.

Both floors follow one rule: the signal-to-noise ratio of a single rounding to the format, less
20 dB, which is what a hundred independent roundings in a row cost. Rounding to float16 is off by
at most 2**-11 of the value, or 66 dB. Rounding to 8 bits a bell-shaped tensor whose range is four
standard deviations each way gives 41 dB.
"""

from __future__ import annotations

from typing import Any

from jaxcross.converters.backends import TENSORFLOW
from jaxcross.converters.jax2tflite import Jax2TfliteNoXla
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program, input_name

_FLOOR_HELP = "The signal-to-noise ratio against JAX that every float output must reach, in dB."
# The layers that hold the weights and take the time, and the ops between them that never widen a
# range. Elsewhere masks, fill values and exponentials span more than 256 levels can hold.
_INT8_OPS = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"),
    *("RELU", "RELU6", "MAX_POOL_2D", "AVERAGE_POOL_2D", "PAD", "RESHAPE", "TRANSPOSE"),
}


class Jax2TfliteFp16(Jax2TfliteNoXla):
    """As `jax2tflite_noxla` (jaxcross's own lowering), with the weights stored as float16."""

    default = False
    min_snr_db = Option(46.0, _FLOOR_HELP)

    def configure(self, converter: Any, program: Program) -> None:
        super().configure(converter, program)
        tf = TENSORFLOW.load()
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]


class Jax2TfliteInt8(Jax2TfliteNoXla):
    """As `jax2tflite_noxla` (jaxcross's own lowering), with the weights and activations of its
    convolutions and dense layers quantised to int8, calibrated on inputs that are not among the
    trials. Inputs, outputs, embeddings, attention scores and normalisations stay float.
    """

    default = False
    min_snr_db = Option(21.0, _FLOOR_HELP)

    def configure(self, converter: Any, program: Program) -> None:
        from jaxcross.converters.plain_tf import to_carrier

        super().configure(converter, program)
        batches = list(program.calibration())
        if not batches:
            raise ValueError("Quantising to int8 needs calibration inputs, and this row has none.")
        # TensorFlow 2.22's calibrator sizes its inputs once, by the first batch.
        shapes = [x.shape for x in batches[0]]
        feeds = [
            {input_name(index): to_carrier("litert", x) for index, x in enumerate(batch)}
            for batch in batches
            if [x.shape for x in batch] == shapes
        ]
        self.note(f"Calibrated on {len(feeds)} batch{'es' if len(feeds) > 1 else ''}.")
        converter.optimizations = [TENSORFLOW.load().lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: iter(feeds)
        # TensorFlow 2.22 lets the ops be chosen only between calibrating and quantising. Its
        # `QuantizationDebugger` takes these same steps, and then builds two models more.
        converter._experimental_calibrate_only = True

    def finish(self, content: bytes) -> bytes:
        from ai_edge_litert.schema_py_generated import BuiltinOperator
        from tensorflow.lite.python.convert import mlir_quantize

        floats = [op for op in vars(BuiltinOperator) if op.isupper() and op not in _INT8_OPS]
        return super().finish(mlir_quantize(content, denylisted_ops=floats))
