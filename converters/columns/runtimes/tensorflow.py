"""TensorFlow, which runs a SavedModel."""

from __future__ import annotations

from jaxcross.converters.columns.runtime import Runtime
from jaxcross.converters.exporters.tensorflow.format import FORMAT
from jaxcross.converters.messages import tensorflow_cause
from jaxcross.converters.runtimes.hosts.tensorflow import InTensorFlow

CPU = Runtime(
    name="",
    format=FORMAT,
    title="TensorFlow",
    description="in TensorFlow",
    host=lambda values: InTensorFlow(),
    cause=tensorflow_cause,
)
