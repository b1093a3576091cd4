"""The `jax2tf_noxla` column."""

from __future__ import annotations

from pathlib import Path

from jaxcross.converters import lowered, saved_model
from jaxcross.converters.base import Runner
from jaxcross.converters.program import Program


class Jax2TfNoXla(saved_model.SavedModelConverter):
    """jaxcross's own lowering to plain TensorFlow ops, with no XLA op and no Python callback,
    saved as a SavedModel with the large weights as variables, loaded again and run in TensorFlow.
    """

    def convert(self, program: Program, artifact_dir: Path) -> None:
        model = lowered.lower_program(program, "tensorflow", weights_apart=True)
        saved_model.save(model.fn, model.specs, artifact_dir, model.weights)
        model.dtypes.write(artifact_dir)

    def load(self, artifact_dir: Path) -> Runner:
        return lowered.with_real_dtypes(super().load(artifact_dir), artifact_dir)
