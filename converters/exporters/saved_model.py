"""Writing a SavedModel, for every column that has one."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxcross.converters.backends import TENSORFLOW
from jaxcross.converters.program import Program
from jaxcross.converters.signature import NAMES_FILE, SIGNATURE, Names, input_name


def save(
    fn: Callable[..., Sequence[Any]],
    specs: Sequence[Any],
    folder: Path,
    weights: Sequence[Any] = (),
    output_names: Sequence[str] | None = None,
) -> None:
    """Saves `fn(*weights, *tensors) -> tensors`, with the inputs named as their specs are.

    The weights become variables, which are stored outside the graph and its 2 GiB limit.
    """
    import numpy as np

    tf = TENSORFLOW.load()
    module = tf.Module()
    variables = [tf.Variable(np.asarray(weight), trainable=False) for weight in weights]
    module.weights, inputs, outputs = variables, [spec.name for spec in specs], list[str]()

    def serve(*tensors: Any) -> dict[str, Any]:
        results = fn(*variables, *tensors)
        outputs[:] = Names(None, output_names).filled(0, len(results))[1]
        return dict(zip(outputs, results, strict=True))

    function = tf.function(serve, input_signature=list(specs), autograph=False)
    tf.saved_model.save(
        module,
        str(folder),
        signatures={SIGNATURE: function.get_concrete_function()},
        options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
    )
    if (inputs, outputs) != Names().filled(len(inputs), len(outputs)):
        (folder / NAMES_FILE).parent.mkdir()
        (folder / NAMES_FILE).write_text(json.dumps({"inputs": inputs, "outputs": outputs}))


def save_through_jax2tf(program: Program, folder: Path) -> None:
    """Writes a SavedModel of `jax2tf.convert`'s function, with the weights as variables."""
    from jax.experimental import jax2tf

    tf = TENSORFLOW.load()
    shapes: list[Any] = [None, *program.polymorphic_shapes]
    converted = jax2tf.convert(
        program.apply,
        polymorphic_shapes=shapes,
        polymorphic_constraints=program.constraints,
        with_gradient=False,
        native_serialization_platforms=["cpu"],
    )
    specs = [
        tf.TensorSpec(
            [dim if isinstance(dim, int) else None for dim in spec.shape],
            tf.as_dtype(spec.dtype),
            name=input_name(index),
        )
        for index, spec in enumerate(program.input_specs)
    ]
    count = len(program.weights)
    save(lambda *all_: converted(list(all_[:count]), *all_[count:]), specs, folder, program.weights)
