"""From a graph to a SavedModel."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from jaxcross.converters.exporters import saved_model
from jaxcross.converters.exporters.model import LoweredModel
from jaxcross.converters.exporters.tensorflow.emit import emit, static_shape, weights_of
from jaxcross.converters.exporters.tensorflow.repeatable import make_repeatable
from jaxcross.converters.weights import MIN_LARGE_BYTES

_LEAST_SHARED = 2048  # Bytes. A variable costs about that much in the graphs.


def write(models: Mapping[str, LoweredModel], folder: Path) -> None:
    """Saves each model as a signature. Large weights become variables that the signatures share."""
    weights = {x: None for model in models.values() for x in weights_of(model.block)}
    least = MIN_LARGE_BYTES if len(models) == 1 else _LEAST_SHARED
    large = [x for x in weights if x.size * x.dtype.itemsize >= least]

    def served(model: LoweredModel) -> saved_model.Served:
        def apply(*tensors: Any) -> list[Any]:
            variables = dict(zip(large, tensors, strict=False))
            return emit(model.block, tensors[len(large) :], model.conditions(), variables)

        specs = [
            tf.TensorSpec(static_shape(x.type), tf.as_dtype(x.dtype), name)
            for x, name in zip(model.block.params, model.input_names, strict=True)
        ]
        return saved_model.Served(apply, specs, model.output_names)

    signatures = {name: served(model) for name, model in models.items()}
    saved_model.save(signatures, folder, [x.const for x in large])
    make_repeatable(folder)
