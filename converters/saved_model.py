"""Writing and running SavedModels, for every column that goes through TensorFlow."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from jaxcross.converters.backends import JAX, TENSORFLOW, Backend
from jaxcross.converters.base import Arrays, Converter, Runner
from jaxcross.converters.messages import tensorflow_cause
from jaxcross.converters.program import Program, input_name, output_name

SIGNATURE = "serving_default"
_KERAS_OPTIMIZERS = "keras.src.optimizers"


class TensorFlowConverter(Converter):
    """A converter whose route passes through TensorFlow."""

    requires: ClassVar[Sequence[Backend]] = (JAX, TENSORFLOW)

    def start(self) -> None:
        JAX.load()
        _import_without_keras()
        super().start()
        # TensorFlow sizes its thread pools once in a process, whichever column uses it first.
        threading = TENSORFLOW.load().config.threading
        with contextlib.suppress(RuntimeError):
            threading.set_intra_op_parallelism_threads(self.threads)
            threading.set_inter_op_parallelism_threads(1)

    def summarize(self, error: BaseException) -> str | None:
        return tensorflow_cause(error)


class SavedModelConverter(TensorFlowConverter):
    """A converter whose artifact is a SavedModel."""

    package_template = "saved_model"

    def load(self, artifact_dir: Path) -> Runner:
        if TENSORFLOW.load().config.threading.get_intra_op_parallelism_threads() != self.threads:
            self.note("TensorFlow had already started, and kept its own number of threads.")
        return load(artifact_dir)


def _import_without_keras() -> None:
    """A third of TensorFlow's import is Keras, which it does without if it cannot have it.

    `tf.keras` still imports Keras when it is first used.
    """
    if "keras" in sys.modules:
        return
    sys.modules[_KERAS_OPTIMIZERS] = None  # type: ignore[assignment]
    try:
        TENSORFLOW.load()
    finally:
        del sys.modules[_KERAS_OPTIMIZERS]


def tensor_specs(program: Program) -> list[Any]:
    """The program's inputs as named `tf.TensorSpec`s, with None for symbolic dimensions."""
    tf = TENSORFLOW.load()
    return [
        tf.TensorSpec(
            [dim if isinstance(dim, int) else None for dim in spec.shape],
            tf.as_dtype(spec.dtype),
            name=input_name(index),
        )
        for index, spec in enumerate(program.input_specs)
    ]


def flat_outputs(function: Any) -> list[Any]:
    """The output tensors of what `trace` made, in the model's order and not by name."""
    by_name = TENSORFLOW.load().nest.pack_sequence_as(function.structured_outputs, function.outputs)
    return [by_name[output_name(index)] for index in range(len(by_name))]


def trace(fn: Callable[..., Sequence[Any]], specs: Sequence[Any]) -> Any:
    """Traces `fn(*tensors) -> tensors` to a concrete function from `input_N` to `output_N`."""

    def serve(*inputs: Any) -> dict[str, Any]:
        return {output_name(index): output for index, output in enumerate(fn(*inputs))}

    function = TENSORFLOW.load().function(serve, input_signature=list(specs), autograph=False)
    return function.get_concrete_function()


def save(
    fn: Callable[..., Sequence[Any]],
    specs: Sequence[Any],
    folder: Path,
    weights: Sequence[Any] = (),
) -> None:
    """Saves `fn(*weights, *tensors) -> tensors` with the signature `input_N` to `output_N`.

    The weights become variables, which are stored outside the graph and its 2 GiB limit.
    """
    import numpy as np

    tf = TENSORFLOW.load()
    module = tf.Module()
    variables = [tf.Variable(np.asarray(weight), trainable=False) for weight in weights]
    module.weights = variables
    tf.saved_model.save(
        module,
        str(folder),
        signatures={SIGNATURE: trace(functools.partial(fn, *variables), specs)},
        options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
    )


def load(folder: Path) -> Runner:
    """Loads what `save` wrote."""
    tf = TENSORFLOW.load()
    model = tf.saved_model.load(str(folder))

    def run(inputs: Arrays) -> Arrays:
        # `model` stays in this closure: the signature alone does not keep its variables alive.
        serve = model.signatures[SIGNATURE]
        outputs = serve(**{input_name(index): tf.constant(x) for index, x in enumerate(inputs)})
        return [outputs[output_name(index)].numpy() for index in range(len(outputs))]

    return run
