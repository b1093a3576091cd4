"""Writing and running SavedModels, for every column that goes through TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxcross.converters.backends import TENSORFLOW
from jaxcross.converters.base import Arrays, Runner
from jaxcross.converters.program import Program, input_name, output_name

SIGNATURE = "serving_default"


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


def save(
    fn: Callable[..., Sequence[Any]],
    specs: Sequence[Any],
    folder: Path,
    variables: Sequence[Any] = (),
) -> None:
    """Saves `fn(*tensors) -> tensors` with the signature `input_N` to `output_N`."""
    tf = TENSORFLOW.load()

    def serve(*inputs: Any) -> dict[str, Any]:
        return {output_name(index): output for index, output in enumerate(fn(*inputs))}

    module = tf.Module()
    module.weights = list(variables)
    module.serve = tf.function(serve, input_signature=list(specs), autograph=False)
    tf.saved_model.save(
        module,
        str(folder),
        signatures={SIGNATURE: module.serve.get_concrete_function()},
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
