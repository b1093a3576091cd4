"""What the columns that use jaxcross's own lowering share.

A runtime that lacks a dtype carries it in another. The artifact then has a `dtypes.json` with
the model's real dtypes, from which its runner undoes exactly that and nothing else.
"""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxcross.converters import saved_model
from jaxcross.converters.backends import TENSORFLOW
from jaxcross.converters.base import Arrays, Runner
from jaxcross.converters.program import Program, input_name
from jaxcross.converters.weights import MIN_LARGE_BYTES, bind_small_weights

DTYPES_FILE = "dtypes.json"


@dataclass(frozen=True)
class Dtypes:
    """The real dtypes of a model's inputs and outputs, and those that carry them in `target`."""

    target: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    carriers: dict[str, str]

    def write(self, artifact_dir: Path) -> None:
        """Records the dtypes, if any of them is carried."""
        if self.carriers:
            (artifact_dir / DTYPES_FILE).write_text(json.dumps(dataclasses.asdict(self)))

    @classmethod
    def read(cls, artifact_dir: Path) -> Dtypes:
        """What `write` recorded."""
        path = artifact_dir / DTYPES_FILE
        return cls(**json.loads(path.read_text())) if path.exists() else cls("", (), (), {})

    def carry(self, inputs: Arrays) -> Arrays:
        """The inputs as the runtime takes them."""
        if not self.carriers:
            return inputs
        from jaxcross.converters.plain_tf import to_carrier

        return [to_carrier(self.target, x) for x in inputs]

    def restore(self, outputs: Sequence[Any]) -> Arrays:
        """The outputs in their real dtypes. One in a dtype not declared is left to mismatch."""
        if not self.carriers or len(outputs) != len(self.outputs):
            return list(outputs)
        import jax.numpy as jnp

        from jaxcross.converters.plain_tf import from_carrier

        return [
            from_carrier(self.target, y, jnp.dtype(real))
            if y.dtype.name == self.carriers.get(real)
            else y
            for y, real in zip(outputs, self.outputs, strict=True)
        ]


@dataclass(frozen=True)
class Lowered:
    """A program in plain TensorFlow ops.

    Attributes:
        fn: `fn(*weights, *inputs)` on tensors in carrier dtypes. Call it in a `tf.function`.
        specs: The `tf.TensorSpec` of each input.
        weights: The weights that are not constants of `fn`.
        dtypes: What the carriers stand for.
    """

    fn: Callable[..., Sequence[Any]]
    specs: Sequence[Any]
    weights: Arrays
    dtypes: Dtypes

    def trace(self) -> Any:
        """A concrete function whose inputs are the weights and then the model's own."""
        specs = [TENSORFLOW.load().TensorSpec(w.shape, w.dtype) for w in self.weights]
        return saved_model.trace(self.fn, [*specs, *self.specs])


def lower_program(program: Program, target: str, *, weights_apart: bool = False) -> Lowered:
    """Lowers a program. Its weights become constants, but for the large ones if kept apart."""
    import jax
    import numpy as np

    from jaxcross.converters.plain_tf import carrier_dtype, lower, to_carrier

    tf = TENSORFLOW.load()
    program = bind_small_weights(program, MIN_LARGE_BYTES if weights_apart else math.inf)
    count = len(program.weights)
    output_dtypes: list[Any] = []

    def apply(*arguments: Any) -> list[jax.Array]:
        outputs = program.apply(arguments[:count], *arguments[count:])
        output_dtypes[:] = [output.dtype for output in outputs]  # Saves tracing a second time.
        return outputs

    weight_specs = jax.eval_shape(list, program.weights)
    fn = lower(apply, [*weight_specs, *program.input_specs], target=target)
    carried = [to_carrier(target, weight) for weight in program.weights]
    specs = [
        tf.TensorSpec(
            [dim if isinstance(dim, int) else None for dim in spec.shape],
            tf.as_dtype(carrier_dtype(target, spec.dtype)),
            name=input_name(index),
        )
        for index, spec in enumerate(program.input_specs)
    ]
    inputs = [np.dtype(spec.dtype) for spec in program.input_specs]
    carriers = {real: np.dtype(carrier_dtype(target, real)) for real in (*inputs, *output_dtypes)}
    dtypes = Dtypes(
        target,
        [dtype.name for dtype in inputs],
        [dtype.name for dtype in output_dtypes],
        {real.name: carrier.name for real, carrier in carriers.items() if real != carrier},
    )
    return Lowered(fn, specs, carried, dtypes)


def with_real_dtypes(run: Runner, artifact_dir: Path) -> Runner:
    """Makes a runner of carrier dtypes take and return the model's own."""
    dtypes = Dtypes.read(artifact_dir)
    return lambda inputs: dtypes.restore(run(dtypes.carry(inputs)))
