"""Writing a SavedModel, for every column that has one."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxcross.converters.backends import TENSORFLOW
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.loaders.tensorflow import NAMES_FILE
from jaxcross.converters.program import Program
from jaxcross.converters.signature import Names, input_name


@dataclass(frozen=True)
class Served:
    """One signature: `fn(*weights, *tensors) -> tensors`, with inputs named as their specs are."""

    fn: Callable[..., Sequence[Any]]
    specs: Sequence[Any]
    output_names: Sequence[str] | None = None


def save(signatures: Mapping[str, Served], folder: Path, weights: Sequence[Any] = ()) -> None:
    """Saves signatures. The weights become variables, stored outside the graph's 2 GiB limit."""
    import numpy as np

    tf = TENSORFLOW.load()
    module = tf.Module()
    variables = [tf.Variable(np.asarray(weight), trainable=False) for weight in weights]
    module.weights, outputs = variables, list[str]()

    def concrete(served: Served) -> Any:
        def serve(*tensors: Any) -> dict[str, Any]:
            results = served.fn(*variables, *tensors)
            outputs[:] = Names(None, served.output_names).filled(0, len(results))[1]
            return dict(zip(outputs, results, strict=True))

        function = tf.function(serve, input_signature=list(served.specs), autograph=False)
        return function.get_concrete_function()

    tf.saved_model.save(
        module,
        str(folder),
        signatures={name: concrete(served) for name, served in signatures.items()},
        options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
    )
    if list(signatures) == [SIGNATURE]:
        inputs = [spec.name for spec in signatures[SIGNATURE].specs]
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
    served = Served(lambda *all_: converted(list(all_[:count]), *all_[count:]), specs)
    save({SIGNATURE: served}, folder, program.weights)
