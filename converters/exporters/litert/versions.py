"""The version of an operator that a use of it needs.

A runtime that is too old refuses a version that it lacks. Given too low a version, it runs the
operator as it then was, which may give other numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jaxcross.converters.ir.graph import Type

# TensorFlow Lite 2.9 takes a static dense layer for version 4, and gives it one scale for all its
# outputs. ai-edge-litert 1.2 takes blocks of 4 bits for version 13, and ignores their scales. Each
# layer therefore declares the next version, which those releases refuse.
STATIC_DENSE, DYNAMIC_DENSE, INT4_DENSE = 10, 12, 14
# ai-edge-litert 2.0 to 2.1.2 get a product of two computed int8 arrays wrong. A file that has one
# lists this operator version too, without using it, since a runtime refuses any that it lacks.
INT8_PRODUCT = "QUANTIZE", 5
# Likewise for ai-edge-litert 1.0 to 1.2, which crash when a dynamic int8 convolution is resized.
RESIZED_DYNAMIC_CONVOLUTION = "DYNAMIC_UPDATE_SLICE", 4
WIDE_DENSE = 14  # No version of its own says that a layer of int16 has a scale for each output.

# By the dtype of the first operand. Any other takes version 1.
_BY_DTYPE = {
    **{
        op: {"int8": 2, "int16": 3}
        for op in """
            ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM
            MUL PAD RELU RELU6 SOFTMAX SUB TANH
        """.split()  # noqa: SIM905 (a list would take a line for each name)
    },
    "CONV_2D": {"int8": 3, "int16": 4},
    "DEPTHWISE_CONV_2D": {"int8": 3, "int16": 5},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3},
    "FULLY_CONNECTED": {"int8": STATIC_DENSE, "int16": WIDE_DENSE},
    "GATHER": {"int8": 2, "bool": 3},
    "STRIDED_SLICE": {"int8": 2, "bool": 3},
    "TRANSPOSE": {"int8": 2, "bool": 3},
}
# For a float input, by the dtype of the weights, which are scaled by channel or by block.
_BY_WEIGHTS = {
    "CONV_2D": {"int8": 5},
    "DEPTHWISE_CONV_2D": {"int8": 6},
    "FULLY_CONNECTED": {"int8": DYNAMIC_DENSE, "int4": INT4_DENSE},
}


def version_of(
    op: str, inputs: Sequence[Type], output: Type, options: Any, by_channel: bool
) -> int:
    """The version for operands of up to four axes. With `by_channel`, the first has many scales."""
    needed = [_BY_DTYPE.get(op, {}).get(inputs[0].dtype.name, 1)]
    if op in _BY_WEIGHTS and inputs[0].dtype.kind == "f":
        needed.append(_BY_WEIGHTS[op].get(inputs[1].dtype.name, 1))
    if op == "DEQUANTIZE" and by_channel:
        needed.append(5)
    elif op == "BROADCAST_TO":
        needed.append(2)
    elif op == "CAST" and "int8" in (inputs[0].dtype.name, output.dtype.name):
        needed.append(3)
    elif op == "CONV_2D" and inputs[0].shape[-1] != inputs[1].shape[-1]:
        needed.append(6)
    elif op == "DEPTHWISE_CONV_2D" and max(options.dilationHFactor, options.dilationWFactor) > 1:
        needed.append(2)
    elif op == "TRANSPOSE_CONV":
        features = inputs[1].dtype.name == "int8", len(inputs) > 3, options.fusedActivationFunction
        needed += [version for version, used in enumerate(features, 2) if used]
    return max(needed)
