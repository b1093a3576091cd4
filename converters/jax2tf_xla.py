"""The `jax2tf_xla` column."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from jaxcross.converters import saved_model
from jaxcross.converters.program import Program


def save_through_jax2tf(program: Program, folder: Path) -> None:
    """Writes a SavedModel of `jax2tf.convert`'s function, with the weights as variables."""
    from jax.experimental import jax2tf

    shapes: list[Any] = [None, *program.polymorphic_shapes]
    converted = jax2tf.convert(
        program.apply,
        polymorphic_shapes=shapes,
        polymorphic_constraints=program.constraints,
        with_gradient=False,
        native_serialization_platforms=["cpu"],
    )
    count, specs = len(program.weights), saved_model.tensor_specs(program)
    saved_model.save(
        lambda *all_: converted(list(all_[:count]), *all_[count:]), specs, folder, program.weights
    )


class Jax2TfXla(saved_model.SavedModelConverter):
    """`jax2tf.convert`, saved as a SavedModel with the weights as variables, loaded again and
    run in TensorFlow. The graph is one `XlaCallModule` op, so it needs a TensorFlow with XLA.
    """

    def convert(self, program: Program, artifact_dir: Path) -> None:
        save_through_jax2tf(program, artifact_dir)
