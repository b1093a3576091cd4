"""An artifact's entry points and state: the initial values, and how the tensors are paired."""

from __future__ import annotations

import base64
import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .dtypes import Dtypes, numpy_dtype

if TYPE_CHECKING:
    from numpy.typing import NDArray

LAYOUT_FILE = "state.json"
FORMAT_VERSION = 1
SIGNATURE = "serving_default"  # The one entry point of a plain model.
# For each of an entry point's own inputs, and then each of its outputs, an axis or None.
StreamAxes = tuple[Sequence["int | None"], Sequence["int | None"]]  # Quoted for Python 3.9.


@dataclass(frozen=True)
class Leaf:
    """An array of the state.

    Attributes:
        dtype: The dtype in the file. `real_dtype` is the model's.
        initial: The initial value's little-endian bytes in base64, or those of one element that
            fills it.
    """

    name: str
    shape: Sequence[int]
    dtype: str
    real_dtype: str
    initial: str

    @staticmethod
    def of(name: str, array: NDArray[Any], real_dtype: str) -> Leaf:
        """Describes a leaf from its initial value, given as the file has it."""
        whole, first = array.tobytes(), array.reshape(-1)[:1].tobytes()
        text = base64.b64encode(first if whole == first * array.size else whole).decode()
        return Leaf(name, list(array.shape), array.dtype.name, real_dtype, text)

    def array(self) -> NDArray[Any]:
        """A new array with the initial value."""
        import numpy as np

        values = np.frombuffer(base64.b64decode(self.initial), numpy_dtype(self.dtype))
        return (
            np.full(self.shape, values[0]) if values.size == 1 else values.reshape(self.shape)
        ).copy()


@dataclass(frozen=True)
class EntryLayout:
    """An entry point, whose tensors are its own and then those of the state that it uses.

    Attributes:
        inputs: The tensors' names, as are `outputs`. Empty for a plain model, whose file has them.
        reads: The indices of the leaves that the last inputs take.
        writes: The indices of the leaves that the last outputs replace.
        in_place: The leaves whose input and output may be one buffer.
        varying: The outputs that have a symbolic size.
        dtypes: The fields of `Dtypes`, for the entry point's own tensors.
        stream_axes: If the file takes one element of a stream a call, the axes of the stream.
    """

    inputs: Sequence[str]
    outputs: Sequence[str]
    reads: Sequence[int]
    writes: Sequence[int]
    in_place: Sequence[int]
    varying: Sequence[str]
    dtypes: Mapping[str, Any]
    stream_axes: StreamAxes | None = None

    @property
    def own_inputs(self) -> Sequence[str]:
        """The names of the inputs that the caller gives."""
        return self.inputs[: len(self.inputs) - len(self.reads)]

    @property
    def own_outputs(self) -> Sequence[str]:
        """The names of the outputs that the caller gets."""
        return self.outputs[: len(self.outputs) - len(self.writes)]

    @property
    def read_tensors(self) -> dict[int, str]:
        """The name of the input that takes each leaf in `reads`."""
        return dict(zip(self.reads, self.inputs[len(self.own_inputs) :]))

    @property
    def written_tensors(self) -> dict[int, str]:
        """The name of the output that replaces each leaf in `writes`."""
        return dict(zip(self.writes, self.outputs[len(self.own_outputs) :]))


@dataclass(frozen=True)
class Layout:
    """The content of `state.json`. A plain model has no such file: see `read`.

    Attributes:
        max_length: For a language model, the most tokens in one text. Each entry point then takes
            tokens first, and the last leaf of the state counts them.
    """

    state: Sequence[Leaf]
    entries: Mapping[str, EntryLayout]
    is_plain: bool = False
    max_length: int | None = None

    def to_json(self) -> str:
        """The text of `state.json`."""
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        del fields["is_plain"]
        return json.dumps(fields, separators=(",", ":"))

    @staticmethod
    def read(folder: Path) -> Layout:
        """Reads an artifact's layout. A plain model's is one entry point with an empty state."""
        if not (folder / LAYOUT_FILE).exists():
            dtypes = dataclasses.asdict(Dtypes.read(folder))
            return Layout((), {SIGNATURE: EntryLayout((), (), (), (), (), (), dtypes)}, True)
        fields = json.loads((folder / LAYOUT_FILE).read_text())
        if fields.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise ValueError(f"A later jaxcross wrote {folder / LAYOUT_FILE}. Upgrade jaxcross.")
        entries = {name: EntryLayout(**entry) for name, entry in fields["entries"].items()}
        leaves = [Leaf(**leaf) for leaf in fields["state"]]
        return Layout(leaves, entries, max_length=fields.get("max_length"))

    def files(self, plain: str, pattern: str) -> dict[str, str]:
        """Each entry point's file: `plain` for a plain model, or else `pattern` with its name."""
        return {name: plain if self.is_plain else pattern.format(name) for name in self.entries}


def by_steps(
    step: Callable[[list[Any]], Sequence[Any]], inputs: Sequence[Any], axes: StreamAxes
) -> list[Any]:
    """Calls `step` on each element of a stream, and joins its outputs.

    An input with no axis goes to every step, and an output with none is the last step's.
    """
    import numpy as np

    pairs = list(zip(inputs, axes[0]))
    lengths = {x.shape[axis] for x, axis in pairs if axis is not None}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"The inputs must have one length above 0, and have {sorted(lengths)}.")
    results = [
        step([x if axis is None else np.take(x, [index], axis) for x, axis in pairs])
        for index in range(lengths.pop())
    ]
    outputs = zip(zip(*results), axes[1])
    return [ys[-1] if axis is None else np.concatenate(ys, axis) for ys, axis in outputs]
