"""How a file's tensors differ from the model's arrays, and the conversion between the two.

A runtime that lacks a dtype carries it in another, and options put channels first or make a
tensor an integer. The artifact then has a `dtypes.json`, and a session undoes exactly that.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

DTYPES_FILE = "dtypes.json"


def numpy_dtype(name: Any) -> Any:
    """Looks a dtype up in NumPy. Only JAX's own, such as bfloat16, need ml_dtypes."""
    import numpy as np

    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))


def carried(array: NDArray[Any], carrier: Any) -> NDArray[Any]:
    """Converts an array to the dtype that carries it.

    In floats, a complex array gains a last axis of two. So does uint32: its high and low 16 bits.
    """
    import numpy as np

    carrier = numpy_dtype(carrier)
    if array.dtype == np.uint32 and carrier.kind == "f":
        array = np.stack(np.divmod(array, 2**16), -1)
    if array.dtype.kind == "c" and carrier.kind == "f":
        array = np.stack([array.real, array.imag], -1)
    return array.astype(carrier, copy=False)


def restored(array: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """The inverse of `carried`.

    Raises:
        ValueError: The array holds values that `dtype` has not, so a cast would hide an error.
    """
    import numpy as np

    real = numpy_dtype(dtype)
    if real.kind == "c" and array.dtype.kind == "f":
        pairs = np.ascontiguousarray(array).view(np.result_type(array.dtype, np.complex64))
        return pairs.reshape(array.shape[:-1]).astype(real)
    if real == np.uint32 and array.dtype.kind == "f":
        array = np.asarray(array[..., 0].astype(np.float64) * 2**16 + array[..., 1])
    with np.errstate(all="ignore"):
        result: NDArray[Any] = array.astype(real)
    if not np.array_equal(result.astype(array.dtype), array, equal_nan=True):
        raise ValueError(f"This {array.dtype} array holds values that are not {real}.")
    return result


@dataclass(frozen=True)
class Dtypes:
    """The real dtypes of a model's inputs and outputs, and those that carry them in `target`.

    Attributes:
        first_inputs: The indices of the inputs whose last axis is their second in the file.
        first_outputs: The indices of such outputs.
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
        return bool(self.carriers) or self.is_rearranged

    @property
    def is_rearranged(self) -> bool:
        """Whether any tensor has its channels first, or holds integer levels."""
        return bool(
            self.first_inputs or self.first_outputs or self.input_grids or self.output_grids
        )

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
        """Reads the record from an artifact. With no dtypes.json, nothing differs."""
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
        """The outputs as the model gives them. An undeclared dtype is left to mismatch."""
        if not self.differ or len(outputs) != len(self.outputs):
            return list(outputs)
        import numpy as np

        outputs = list(outputs)
        for index, scale, zero, dtype in self.output_grids:
            if outputs[index].dtype == dtype:
                outputs[index] = np.asarray((outputs[index] - np.float32(zero)) * np.float32(scale))
        arrays = [
            restored(y, real) if y.dtype.name == self.carriers.get(real) else y
            for y, real in zip(outputs, self.outputs)
        ]
        return [
            np.moveaxis(y, 1, -1) if i in self.first_outputs else y for i, y in enumerate(arrays)
        ]
