"""What a file's inputs and outputs are called, and how they differ from the model's own.

A runtime that lacks a dtype carries it in another, and an option puts channels first. The
artifact then has a `dtypes.json`, from which its runner undoes exactly that and nothing else.
"""

from __future__ import annotations

import dataclasses
import inspect
import json
import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

DTYPES_FILE = "dtypes.json"
SIGNATURE = "serving_default"
# A SavedModel does not keep the order of its tensors' names, so this file in it does.
NAMES_FILE = "assets.extra/names.json"


def input_name(index: int) -> str:
    """The name of a flat input that has none of its own."""
    return f"input_{index}"


def output_name(index: int) -> str:
    """The name of a flat output that has none of its own."""
    return f"output_{index}"


@dataclass(frozen=True)
class Names:
    """Names for the flat inputs and outputs, in JAX's order. None stands for numbers."""

    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None

    def filled(self, inputs: int, outputs: int) -> tuple[list[str], list[str]]:
        """A name for each of so many inputs and outputs."""
        for side, names, count in (
            ("input", self.inputs, inputs),
            ("output", self.outputs, outputs),
        ):
            if names is not None and len(names) != count:
                raise ValueError(
                    f"`{side}_names` has {len(names)} names, and the model has {count} {side} "
                    "arrays. Give one for each, in the order of jax.tree.leaves."
                )
        return (
            list(self.inputs or map(input_name, range(inputs))),
            list(self.outputs or map(output_name, range(outputs))),
        )


def parameter_names(fn: Callable[..., Any]) -> list[str]:
    """The names of a function's positional parameters, as far as it tells them."""
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):  # A built-in with no signature.
        parameters = []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def argument_names(parameters: Sequence[str], arguments: Sequence[Any]) -> list[str]:
    """A name for each leaf of the arguments: its parameter's, with dots for nesting."""
    roots = [*parameters, *map(input_name, range(len(parameters), len(arguments)))]
    return _leaf_names(zip(roots, arguments, strict=False))


def result_names(result: Any) -> list[str]:
    """A name for each leaf of a result. One that names none of its parts starts with `output`."""
    named = isinstance(result, dict) or hasattr(result, "_fields")
    return _leaf_names([("" if named else "output", result)])


def _leaf_names(trees: Iterable[tuple[str, Any]]) -> list[str]:
    """TensorFlow.js reads a colon as the start of an index."""
    import jax

    names: list[str] = []
    for root, tree in trees:
        for path, _ in jax.tree.leaves_with_path(tree):
            steps = jax.tree_util.keystr(path, simple=True, separator=".")
            name = re.sub(r"[:^]", "_", ".".join(filter(None, (root, steps))))
            if not name or name.isdigit():  # JavaScript would reorder keys that are numbers.
                name = f"output.{name}".rstrip(".")
            names.append(unused(name, names))
    return names


def unused(name: str, taken: Container[str]) -> str:
    """The name, with underscores after it until it is none of those taken."""
    while name in taken:
        name += "_"
    return name


def carried(array: NDArray[Any], carrier: Any) -> NDArray[Any]:
    """An array in the dtype that carries it.

    In floats, a complex one gains a last axis of two. So does uint32: its high and low 16 bits.
    """
    import numpy as np

    if array.dtype == np.uint32 and np.dtype(carrier).kind == "f":
        array = np.stack(np.divmod(array, 2**16), -1)
    if array.dtype.kind == "c" and np.dtype(carrier).kind == "f":
        array = np.stack([array.real, array.imag], -1)
    return array.astype(carrier, copy=False)


def restored(array: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """The inverse of `carried`.

    Raises:
        ValueError: The array holds values that `dtype` has not, so a cast would hide an error.
    """
    import numpy as np

    whole = np.dtype(dtype)
    if whole.kind == "c" and array.dtype.kind == "f":
        pairs = np.ascontiguousarray(array).view(np.result_type(array.dtype, np.complex64))
        return pairs.reshape(array.shape[:-1]).astype(whole)
    if whole == np.uint32 and array.dtype.kind == "f":
        array = np.asarray(array[..., 0].astype(np.float64) * 2**16 + array[..., 1])
    with np.errstate(all="ignore"):
        result = array.astype(whole)
    if not np.array_equal(result.astype(array.dtype), array, equal_nan=True):
        raise ValueError(f"This {array.dtype} array holds values that are not {whole}.")
    return result


@dataclass(frozen=True)
class Dtypes:
    """The real dtypes of a model's inputs and outputs, and those that carry them in `target`.

    Attributes:
        first_inputs: The indices of the inputs whose last axis is their second in the file.
        first_outputs: Likewise.
        input_grids: For each float input that is an integer in the file: its index, the scale,
            the level of zero and the dtype. `output_grids` likewise.
    """

    target: str = ""
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    carriers: dict[str, str] = field(default_factory=dict)
    first_inputs: Sequence[int] = ()
    first_outputs: Sequence[int] = ()
    input_grids: Sequence[tuple[int, float, int, str]] = ()
    output_grids: Sequence[tuple[int, float, int, str]] = ()

    @property
    def differ(self) -> bool:
        """Whether any tensor of the file is not as the model has it."""
        moved = self.first_inputs or self.first_outputs
        return bool(self.carriers or moved or self.input_grids or self.output_grids)

    def to_json(self) -> str:
        """The record as text."""
        fields = dataclasses.asdict(self).items()
        return json.dumps({k: v for k, v in fields if v or "_" not in k})

    def write(self, artifact_dir: Path) -> None:
        """Records the differences, if there are any."""
        if self.differ:
            (artifact_dir / DTYPES_FILE).write_text(self.to_json())

    @classmethod
    def read(cls, artifact_dir: Path) -> Dtypes:
        """What `write` recorded."""
        path = artifact_dir / DTYPES_FILE
        return cls(**json.loads(path.read_text())) if path.exists() else cls()

    def carry(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """The inputs as the runtime takes them."""
        import numpy as np

        moved = (
            np.moveaxis(x, -1, 1).copy() if index in self.first_inputs else x
            for index, x in enumerate(inputs)
        )
        arrays = [carried(x, self.carriers.get(x.dtype.name, x.dtype)) for x in moved]
        for index, scale, zero, dtype in self.input_grids:
            levels, limits = np.rint(arrays[index] / np.float32(scale)) + zero, np.iinfo(dtype)
            arrays[index] = np.asarray(np.clip(levels, limits.min, limits.max), dtype)
        return arrays

    def restore(self, outputs: Sequence[Any]) -> list[NDArray[Any]]:
        """The outputs as the model gives them. One in a dtype not declared is left to mismatch."""
        if not self.differ or len(outputs) != len(self.outputs):
            return list(outputs)
        import ml_dtypes  # noqa: F401 (gives NumPy the names of JAX's dtypes)
        import numpy as np

        outputs = list(outputs)
        for index, scale, zero, dtype in self.output_grids:
            if outputs[index].dtype == dtype:
                outputs[index] = np.asarray((outputs[index] - np.float32(zero)) * np.float32(scale))
        whole = [
            restored(y, real) if y.dtype.name == self.carriers.get(real) else y
            for y, real in zip(outputs, self.outputs, strict=True)
        ]
        return [
            np.moveaxis(y, 1, -1) if i in self.first_outputs else y for i, y in enumerate(whole)
        ]
