"""The `jax2tf_xla` column."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxcross.converters import saved_model
from jaxcross.converters.program import Program


def through_jax2tf(program: Program, weights: list[Any] | None = None) -> Callable[..., Any]:
    """The program as a TensorFlow function. Weights are constants unless tensors are given."""
    from jax.experimental import jax2tf

    shapes: list[Any] = program.polymorphic_shapes
    converted = jax2tf.convert(
        program.fn if weights is None else program.apply,
        polymorphic_shapes=shapes if weights is None else [None, *shapes],
        polymorphic_constraints=program.constraints,
        with_gradient=False,
        native_serialization_platforms=["cpu"],
    )
    return converted if weights is None else lambda *inputs: converted(weights, *inputs)


class Jax2TfXla(saved_model.SavedModelConverter):
    """`jax2tf.convert`, saved as a SavedModel with the weights as variables, loaded again and
    run in TensorFlow. The graph is one `XlaCallModule` op, so it needs a TensorFlow with XLA.
    """

    def convert(self, program: Program, artifact_dir: Path) -> None:
        weights = saved_model.as_variables(program.weights)
        specs = saved_model.tensor_specs(program)
        saved_model.save(through_jax2tf(program, weights), specs, artifact_dir, weights)
