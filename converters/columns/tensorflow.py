"""The columns that run a SavedModel."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from jaxcross.converters.backends import JAX, TENSORFLOW, Backend
from jaxcross.converters.base import Converter, Runner
from jaxcross.converters.columns.own import OwnColumn
from jaxcross.converters.exporters.saved_model import save_through_jax2tf
from jaxcross.converters.layout import Layout
from jaxcross.converters.messages import tensorflow_cause
from jaxcross.converters.program import Program
from jaxcross.converters.runtimes import tensorflow
from jaxcross.converters.signature import SIGNATURE, Names, unused
from jaxcross.converters.stateful import FileSession, Session

if TYPE_CHECKING:
    from jaxcross.converters.exporters.model import Model
    from jaxcross.converters.passes.pipeline import Pipeline


class ThroughTensorFlow(Converter):
    """A converter whose route passes through TensorFlow."""

    requires: ClassVar[Sequence[Backend]] = (JAX, TENSORFLOW)
    package_template = "saved_model"

    def start(self) -> None:
        tensorflow.start(self.threads)
        super().start()

    def open(self, artifact_dir: Path) -> Runner:
        """Loads a SavedModel."""
        return tensorflow.load(artifact_dir, self.threads)

    def summarize(self, error: BaseException) -> str | None:
        return tensorflow_cause(error)


class Jax2TfXla(ThroughTensorFlow):
    """`jax2tf.convert`, saved as a SavedModel with the weights as variables, loaded again and
    run in TensorFlow. The graph is one `XlaCallModule` op, so it needs a TensorFlow with XLA.
    """

    def convert(self, program: Program, artifact_dir: Path) -> None:
        save_through_jax2tf(program, artifact_dir)

    def load(self, artifact_dir: Path) -> Runner:
        return self.open(artifact_dir)


class TensorFlow(ThroughTensorFlow, OwnColumn):
    """jaxcross's own lowering to plain TensorFlow ops, with no XLA op and no Python callback,
    saved as a SavedModel with the large weights as variables, loaded again and run in TensorFlow.
    """

    @classmethod
    def names(cls, program: Program) -> Names:
        """TensorFlow takes few characters in an input's name, and then overlooks most of them."""
        names, inputs = super().names(program), dict[str, str]()
        for given in names.inputs or ():
            name = re.sub(r"[^A-Za-z0-9_./-]", "_", given)
            name = name if name[0].isalpha() else f"input{name}"
            plain = re.sub(r"\W", "_", name.lower())
            free = unused(plain, inputs)
            inputs[free] = name + free[len(plain) :]
        return replace(names, inputs=names.inputs and list(inputs.values()))

    def pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.tensorflow.target import PIPELINE

        return PIPELINE

    def write(self, model: Model, folder: Path) -> None:
        from jaxcross.converters.exporters.tensorflow.write import write

        write({SIGNATURE: model}, folder)

    def write_entries(self, models: Mapping[str, Model], layout: Layout, folder: Path) -> None:
        from jaxcross.converters.exporters.tensorflow.write import write

        write(models, folder)

    def open_entries(self, artifact_dir: Path, layout: Layout) -> Session:
        names = {name: Names(entry.inputs, entry.outputs) for name, entry in layout.entries.items()}
        return FileSession(layout, tensorflow.load_signatures(artifact_dir, names, self.threads))
