"""From a graph to a SavedModel."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf

from jaxcross.converters.exporters import saved_model
from jaxcross.converters.exporters.model import Model
from jaxcross.converters.exporters.tensorflow.emit import emit, static_shape, weights_of
from jaxcross.converters.weights import MIN_LARGE_BYTES


def write(model: Model, folder: Path) -> None:
    """The large weights become variables, since TensorFlow copies a graph many times over."""
    block = model.block
    large = [x for x in weights_of(block) if x.size * x.dtype.itemsize >= MIN_LARGE_BYTES]

    def apply(*tensors: Any) -> list[Any]:
        variables = dict(zip(large, tensors, strict=False))
        return emit("tensorflow", block, tensors[len(large) :], variables)

    specs = [
        tf.TensorSpec(static_shape(x.type), tf.as_dtype(x.dtype), name)
        for x, name in zip(block.params, model.input_names, strict=True)
    ]
    saved_model.save(apply, specs, folder, [x.const for x in large], model.output_names)
