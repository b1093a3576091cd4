"""What a stateful artifact says of itself: its initial state, and how its tensors are paired."""

from __future__ import annotations

import base64
import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

LAYOUT_FILE = "state.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Leaf:
    """One array of the state.

    Attributes:
        dtype: In the file. `real_dtype` is the model's.
        initial: Its little-endian bytes in base64, or those of one element that fills it.
    """

    name: str
    shape: Sequence[int]
    dtype: str
    real_dtype: str
    initial: str

    @staticmethod
    def of(name: str, array: NDArray[Any], real_dtype: str) -> Leaf:
        """From its initial value, as the file has it."""
        whole, first = array.tobytes(), array.reshape(-1)[:1].tobytes()
        text = base64.b64encode(first if whole == first * array.size else whole).decode()
        return Leaf(name, list(array.shape), array.dtype.name, real_dtype, text)

    def array(self) -> NDArray[Any]:
        """A new array with the initial value."""
        import ml_dtypes  # noqa: F401 (gives NumPy the names of JAX's dtypes)
        import numpy as np

        values = np.frombuffer(base64.b64decode(self.initial), self.dtype)
        return (
            np.full(self.shape, values[0]) if values.size == 1 else values.reshape(self.shape)
        ).copy()


@dataclass(frozen=True)
class EntryLayout:
    """One entry point. Its tensors are its own, and then those of the state that it uses.

    Attributes:
        reads: The leaves that its last inputs take, by their places. `writes` likewise.
        in_place: The leaves whose input and output may be one buffer.
        varying: The outputs that have a symbolic size.
        dtypes: The fields of `Dtypes`, for its own tensors.
    """

    inputs: Sequence[str]
    outputs: Sequence[str]
    reads: Sequence[int]
    writes: Sequence[int]
    in_place: Sequence[int]
    varying: Sequence[str]
    dtypes: Mapping[str, Any]

    @property
    def own_inputs(self) -> Sequence[str]:
        """Those that the caller gives."""
        return self.inputs[: len(self.inputs) - len(self.reads)]

    @property
    def own_outputs(self) -> Sequence[str]:
        """Those that the caller gets."""
        return self.outputs[: len(self.outputs) - len(self.writes)]


@dataclass(frozen=True)
class Layout:
    """The content of `state.json`."""

    state: Sequence[Leaf]
    entries: Mapping[str, EntryLayout]

    def to_json(self) -> str:
        """As text."""
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        return json.dumps(fields, separators=(",", ":"))

    @staticmethod
    def read(folder: Path) -> Layout:
        """That of an artifact."""
        fields = json.loads((folder / LAYOUT_FILE).read_text())
        entries = {name: EntryLayout(**entry) for name, entry in fields["entries"].items()}
        return Layout([Leaf(**leaf) for leaf in fields["state"]], entries)
